{{- if .Values.flowSchema.enabled -}}
# Outside kube-system, a service account's requests share one priority level with every other's.
# A renewal that waits there loses its Lease, and scheduling stops when the cluster is busiest.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "kube-extender.fullname" . }}-leases
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
spec:
  # The level and the precedence that Kubernetes gives to leader election in kube-system.
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 200
  distinguisherMethod:
    type: ByUser
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: {{ include "kube-extender.serviceAccountName" . }}
        namespace: {{ .Release.Namespace | quote }}
    resourceRules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [get, create, update]
      namespaces: [{{ .Release.Namespace | quote }}]
    # A leader whose gate is closed looks for a ready peer before it gives way.
    - apiGroups: [""]
      resources: [pods]
      verbs: [list]
      namespaces: [{{ .Release.Namespace | quote }}]
{{- end }}
