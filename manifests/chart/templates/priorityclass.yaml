{{- if not .Values.priorityClassName -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "kube-extender.fullname" . }}
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
# The highest that Kubernetes allows. Its own two classes are higher, but need a quota on some clusters.
value: 1000000000
description: Keeps the scheduler from being preempted by the pods that it places.
{{- end }}
