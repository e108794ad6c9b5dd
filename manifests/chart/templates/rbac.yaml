{{- if .Values.rbac.create -}}
{{- $name := include "kube-extender.fullname" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
rules:
# Patching an annotation wakes a refused pod, or fences off a Binding that may be in flight.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, patch]
- apiGroups: [""]
  resources: [pods/binding, events]
  verbs: [create]
- apiGroups: [""]
  resources: [nodes, namespaces]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [list, watch]
# A pod is exempt only if the DaemonSet that it names exists.
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [list, watch]
# These show where a pod's volumes and devices pin it, and who may be preempted.
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csinodes]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
# For LoadAware. It is always granted, because a rule can arrive without Helm.
- apiGroups: [metrics.k8s.io]
  resources: [nodes]
  verbs: [list]
{{- if .Values.ruleObjects.enabled }}
- apiGroups: [kube-extender.dev]
  resources: [schedulingrules]
  verbs: [list, watch]
- apiGroups: [kube-extender.dev]
  resources: [schedulingrules/status]
  verbs: [patch]
{{- end }}
{{- if include "kube-extender.evicts" . }}
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
# Nobody is evicted for a rollout that is paused.
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get]
{{- end }}
{{- if include "kube-extender.sharesGpus" . }}
# GPUShare's node lock is an annotation.
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, patch]
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list, watch]
{{- end }}
{{- with .Values.rbac.extraRules }}
{{ toYaml . }}
{{- end }}
{{- /* The built-in roles follow what each Kubernetes version's kube-scheduler needs. */}}
{{- range $binding, $role := dict $name $name (print $name "-scheduler") "system:kube-scheduler" (print $name "-volume-scheduler") "system:volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $binding }}
  labels:
    {{- include "kube-extender.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role }}
subjects:
- kind: ServiceAccount
  name: {{ include "kube-extender.serviceAccountName" $ }}
  namespace: {{ $.Release.Namespace | quote }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
rules:
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ $name }}-policy]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ $name }}-policy-plan]
  verbs: [get, list, watch, update]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ $name }}-binder, {{ $name }}-scheduler]
  verbs: [get, update]
# RBAC cannot limit create by name.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
- kind: ServiceAccount
  name: {{ include "kube-extender.serviceAccountName" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- if include "kube-extender.scalesUp" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-placeholders
  namespace: {{ include "kube-extender.placeholderNamespace" . | quote }}
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [create, delete]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-placeholders
  namespace: {{ include "kube-extender.placeholderNamespace" . | quote }}
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-placeholders
subjects:
- kind: ServiceAccount
  name: {{ include "kube-extender.serviceAccountName" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}
{{- end }}
