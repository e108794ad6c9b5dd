{{/* Short enough that every suffix added to it stays within 63 characters. */}}
{{- define "kube-extender.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- $name | trunc 46 | trimSuffix "-" -}}
{{- end }}

{{- define "kube-extender.selectorLabels" -}}
app.kubernetes.io/name: kube-extender
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kube-extender.labels" -}}
{{ include "kube-extender.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "kube-extender.serviceAccountName" -}}
{{- .Values.serviceAccount.name | default (include "kube-extender.fullname" .) -}}
{{- end }}

{{/* Managed clusters report versions such as v1.33.4-eks-113cf36, which is no image's tag. */}}
{{- define "kube-extender.schedulerTag" -}}
{{- .Values.scheduler.image.tag | default (regexFind "^v[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version) -}}
{{- end }}

{{- define "kube-extender.containerSecurityContext" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}

{{/* What `extender scheduler-config` prints, with this release's Lease. */}}
{{- define "kube-extender.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
enableProfiling: false
leaderElection:
  leaderElect: true
  resourceNamespace: {{ .Release.Namespace | quote }}
  resourceName: {{ include "kube-extender.fullname" . }}-scheduler
  # Half the default, so that a standby usually asks before a leader that gave way has restarted.
  retryPeriod: 1s
percentageOfNodesToScore: 100
profiles:
- schedulerName: {{ .Values.schedulerName | quote }}
extenders:
- urlPrefix: http://127.0.0.1:8888
  filterVerb: filter
  prioritizeVerb: prioritize
  bindVerb: bind
  preemptVerb: preempt
  weight: {{ .Values.scheduler.extenderWeight }}
  nodeCacheCapable: true
  ignorable: false
  httpTimeout: 15s
{{- end }}
