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

{{- define "kube-extender.image" -}}
{{ required "image.repository is required: build the Dockerfile, push the image and name it here" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "kube-extender.postDelete" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{/*
Without a cluster, Helm reports the version of its own Kubernetes library, always as a .0 release,
and knows no kinds. A kube-scheduler of that version may be newer than the API server.
Managed clusters report versions such as v1.33.4-eks-113cf36, which is no image's tag.
*/}}
{{- define "kube-extender.schedulerTag" -}}
{{- $cluster := semver .Capabilities.KubeVersion.Version -}}
{{- $minor := printf "v%d.%d" $cluster.Major $cluster.Minor -}}
{{- $library := (toJson .Capabilities.HelmVersion | fromJson).kube_client_version | default $minor -}}
{{- $guessed := and (eq $cluster.Patch 0) (eq $minor $library) (not (.Capabilities.APIVersions.Has "apps/v1/Deployment")) -}}
{{- if .Values.scheduler.image.tag -}}
{{- .Values.scheduler.image.tag -}}
{{- else if $guessed -}}
{{- fail (printf "the cluster's version is unknown, and kube-scheduler %s.0 may be too new for it: set scheduler.image.tag, or pass --kube-version with the patch number" $minor) -}}
{{- else -}}
{{- printf "%s.%d" $minor $cluster.Patch -}}
{{- end -}}
{{- end }}

{{- define "kube-extender.policy" -}}
{{- if kindIs "string" .Values.policy -}}
{{- .Values.policy -}}
{{- else if .Values.policy -}}
{{- merge (deepCopy .Values.policy) (dict "apiVersion" "kube-extender/v1" "kind" "SchedulingPolicy") | toYaml }}
{{ else -}}
apiVersion: kube-extender/v1
kind: SchedulingPolicy
rules:
- name: fit
  plugin: ResourceFit
{{ end -}}
{{- end }}

{{/*
The policy is searched and not parsed, so that an edit with broken YAML, which leaves the last plan
in force, does not take away what that plan needs. This gives the value of each field whose name
matches a pattern, one to a line.
*/}}
{{- define "kube-extender.policyValues" -}}
{{- $uncommented := regexReplaceAll "(?m)(^|\\s)#.*$" (include "kube-extender.policy" .root) "" -}}
{{- $field := printf "(?:^|[\\s{,])[\"']?(?:%s)[\"']?\\s*:\\s*(?:&\\S+\\s+)?([\"']?[\\w./-]+)" .field -}}
{{- range regexFindAll $field $uncommented -1 }}
{{ regexReplaceAll $field . "${1}" }}
{{- end -}}
{{- end }}

{{/* Not empty if a switch is on, or if it is unset and a rule has one of these fields. */}}
{{- define "kube-extender.isAsked" -}}
{{- $byRule := regexMatch "(?mi)^(true|yes|on)$" (include "kube-extender.policyValues" .) -}}
{{- if ternary .enabled $byRule (kindIs "bool" .enabled) }}true{{ end -}}
{{- end }}

{{- define "kube-extender.evicts" -}}
{{- include "kube-extender.isAsked" (dict "root" . "enabled" .Values.preempt.enabled "field" "preempt|move|repair") -}}
{{- end }}

{{- define "kube-extender.scalesUp" -}}
{{- include "kube-extender.isAsked" (dict "root" . "enabled" .Values.scaleUp.enabled "field" "scaleUp") -}}
{{- end }}

{{- define "kube-extender.sharesGpus" -}}
{{- $plugins := include "kube-extender.policyValues" (dict "root" . "field" "plugin") -}}
{{- if or .Values.gpuShare.enabled (regexMatch "(?m)^[\"']?GPUShare$" $plugins) }}true{{ end -}}
{{- end }}

{{/* Unless it is set, only if no rule can score. A SchedulingRule could start to at any time. */}}
{{- define "kube-extender.skipsScores" -}}
{{- $plugins := include "kube-extender.policyValues" (dict "root" . "field" "plugin") -}}
{{- $others := regexReplaceAll "(?m)^[\"']?(GroupCap|StartupThrottle|LimitsOvercommit|ResourceFit)$" $plugins "" | trim -}}
{{- $asked := include "kube-extender.policyValues" (dict "root" . "field" "weight|shortlist|strategy") -}}
{{- $prefers := contains "prefer" (include "kube-extender.policyValues" (dict "root" . "field" "mode")) -}}
{{- $mayScore := or $others $asked $prefers .Values.ruleObjects.enabled .Values.gpuShare.enabled -}}
{{- $set := .Values.scheduler.skipScores -}}
{{- if ternary $set (not $mayScore) (kindIs "bool" $set) }}true{{ end -}}
{{- end }}

{{/* As JSON: the resource that counts cards, those that ask for a part of each, and those that no node lists. */}}
{{- define "kube-extender.gpuResources" -}}
{{- $names := list -}}
{{- range $field := list "resourceCountName" "resourceMemoryName" "resourceMemoryPercentageName" "resourceCoreName" "resourcePriorityName" -}}
{{- $inPolicy := include "kube-extender.policyValues" (dict "root" $ "field" $field) | regexFind "[\\w./-]+" -}}
{{- $names = append $names ($inPolicy | default (get $.Values.gpuShare $field)) -}}
{{- end -}}
{{- toJson (dict "count" (first $names) "fractions" (slice $names 1 4) "unadvertised" (rest $names)) -}}
{{- end }}

{{/* In CEL. An extended resource always has a limit, and charts often write a limit of 0. */}}
{{- define "kube-extender.asksForGpu" -}}
{{- $gpu := include "kube-extender.gpuResources" . | fromJson -}}
(dyn(object.spec).?initContainers.orValue([]) + dyn(object.spec).?containers.orValue([])).exists(container,
  {{ toJson (prepend $gpu.fractions $gpu.count) }}.exists(name,
    string(container.?resources.?limits[?name].orValue("0")) != "0"))
{{- end }}

{{/* The label with which users have kept HAMi's webhook away. */}}
{{- define "kube-extender.notIgnoredByHami" -}}
matchExpressions:
- {key: hami.io/webhook, operator: NotIn, values: [ignore]}
{{- end }}

{{/* The version of MutatingAdmissionPolicy that the cluster serves, if it is known to serve one. */}}
{{- define "kube-extender.mutationVersion" -}}
{{- $served := .Capabilities.APIVersions -}}
{{- if or (semverCompare ">=1.36-0" .Capabilities.KubeVersion.Version) ($served.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy") -}}
v1
{{- else if $served.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
v1beta1
{{- end -}}
{{- end }}

{{- define "kube-extender.placeholderNamespace" -}}
{{- .Values.scaleUp.namespace | default .Release.Namespace -}}
{{- end }}

{{/* The user's profile, with the resources that no node lists added to NodeResourcesFit's arguments. */}}
{{- define "kube-extender.profile" -}}
{{- $profile := merge (dict "schedulerName" .Values.schedulerName) (deepCopy .Values.scheduler.profile) -}}
{{- if include "kube-extender.sharesGpus" . -}}
{{- $others := list -}}
{{- $args := dict -}}
{{- range $profile.pluginConfig -}}
{{- if eq .name "NodeResourcesFit" }}{{ $args = .args | default dict }}{{ else }}{{ $others = append $others . }}{{ end -}}
{{- end -}}
{{- $unadvertised := (include "kube-extender.gpuResources" . | fromJson).unadvertised | sortAlpha -}}
{{- $_ := set $args "ignoredResources" (concat ($args.ignoredResources | default list) $unadvertised | uniq) -}}
{{- $_ = set $profile "pluginConfig" (append $others (dict "name" "NodeResourcesFit" "args" $args)) -}}
{{- end -}}
{{- toYaml (list $profile) -}}
{{- end }}

{{/* What `extender scheduler-config` prints, with this release's Lease. */}}
{{- define "kube-extender.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
enableProfiling: false
{{- with .Values.scheduler.clientConnection }}
clientConnection:
  {{- toYaml . | nindent 2 }}
{{- end }}
leaderElection:
  leaderElect: true
  resourceNamespace: {{ .Release.Namespace | quote }}
  resourceName: {{ include "kube-extender.fullname" . }}-scheduler
  # Half the default, so that a standby usually asks before a leader that gave way has restarted.
  retryPeriod: 1s
{{- if or (include "kube-extender.sharesGpus" .) (include "kube-extender.policyValues" (dict "root" . "field" "shortlist")) }}
percentageOfNodesToScore: 100
{{- end }}
podInitialBackoffSeconds: 5
podMaxBackoffSeconds: {{ if regexMatch "^v?1\\.(29|3[012])\\b" (include "kube-extender.schedulerTag" .) }}10{{ else }}25{{ end }}
profiles:
{{ include "kube-extender.profile" . }}
extenders:
- urlPrefix: http://127.0.0.1:8888
  filterVerb: filter
  prioritizeVerb: {{ if include "kube-extender.skipsScores" . }}""{{ else }}prioritize{{ end }}
  bindVerb: bind
  preemptVerb: preempt
  weight: {{ .Values.scheduler.extenderWeight }}
  nodeCacheCapable: true
  ignorable: false
  httpTimeout: 50s
{{- end }}
