{{- /*
The replicas create the plan and the Leases, so Helm does not know them, and a later install would
inherit them. Helm deletes any object that has a hook's name, creates the hook, and deletes that too.
*/}}
{{- $name := include "kube-extender.fullname" . }}
{{- range $suffix, $kind := dict "policy-plan" "ConfigMap" "binder" "Lease" "scheduler" "Lease" }}
---
apiVersion: {{ eq $kind "Lease" | ternary "coordination.k8s.io/v1" "v1" }}
kind: {{ $kind }}
metadata:
  name: {{ $name }}-{{ $suffix }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "kube-extender.postDelete" $ | nindent 2 }}
{{- end }}
{{- /*
The replicas lose their rights before they stop, so a Job takes back their marks and placeholders.
Without rbac.create, it needs a service account that outlives the release.
*/}}
{{- $scalesUp := include "kube-extender.scalesUp" . }}
{{- $placeholders := include "kube-extender.placeholderNamespace" . }}
{{- if and (or .Values.scaleUp.scaleDownProtection $scalesUp) (or .Values.rbac.create (not .Values.serviceAccount.create)) }}
{{- if .Values.rbac.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-uninstall
  namespace: {{ .Release.Namespace | quote }}
  {{- include "kube-extender.postDelete" . | nindent 2 }}
{{- range $kind, $verbs := dict "ClusterRole" "get, list, patch" "Role" "delete" }}
{{- if or (eq $kind "ClusterRole") $scalesUp }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}-uninstall
  {{- if eq $kind "Role" }}
  namespace: {{ $placeholders | quote }}
  {{- end }}
  {{- include "kube-extender.postDelete" $ | nindent 2 }}
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [{{ $verbs }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}-uninstall
  {{- if eq $kind "Role" }}
  namespace: {{ $placeholders | quote }}
  {{- end }}
  {{- include "kube-extender.postDelete" $ | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}-uninstall
subjects:
- kind: ServiceAccount
  name: {{ $name }}-uninstall
  namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-uninstall
  namespace: {{ .Release.Namespace | quote }}
  {{- include "kube-extender.postDelete" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  # Within Helm's five minutes. A Job that has failed stays for a while, for its logs.
  activeDeadlineSeconds: 240
  backoffLimit: 3
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      # These may be what admits the pod, or keeps out a sidecar that would never end.
      labels: {{ toJson .Values.podLabels }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ ternary (print $name "-uninstall") (include "kube-extender.serviceAccountName" .) .Values.rbac.create }}
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
      - name: extender
        image: {{ include "kube-extender.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args:
        - unprotect
        {{- if $scalesUp }}
        - --placeholders={{ $placeholders }}/{{ $name }}-binder
        {{- end }}
        env: {{ toJson .Values.extender.env }}
        resources:
          {{- toYaml .Values.extender.resources | nindent 10 }}
        securityContext:
          {{- toYaml .Values.extender.securityContext | nindent 10 }}
      {{- range $key, $value := pick .Values "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
