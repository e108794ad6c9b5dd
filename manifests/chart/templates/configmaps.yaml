{{- $name := include "kube-extender.fullname" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-policy
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
data:
  {{- dict "policy.yaml" (include "kube-extender.policy" .) | toYaml | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-scheduler
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "kube-extender.schedulerConfig" . | nindent 4 }}
