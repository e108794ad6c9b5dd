{{- if .Values.podDisruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "kube-extender.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # A replica whose gate is closed schedules nothing, so it should not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "kube-extender.selectorLabels" . | nindent 6 }}
{{- end }}
