{{- if .Values.namespaceRouting.enabled -}}
{{- $name := include "kube-extender.fullname" . -}}
{{- $version := include "kube-extender.mutationVersion" . | default "v1beta1" -}}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
spec:
  # If the mutation fails, the pod is admitted as it is and the default scheduler places it.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kube-extender/scheduler: {{ .Values.schedulerName | quote }}
      # The scheduler must never wait for itself, whatever is labelled.
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: [kube-system, {{ .Release.Namespace | quote }}]
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [pods]
      operations: [CREATE]
  matchConditions:
  - name: names-no-other-scheduler
    expression: object.spec.schedulerName == "default-scheduler"
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        [JSONPatch{op: "replace", path: "/spec/schedulerName", value: {{ .Values.schedulerName | quote }}}]
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
{{- end }}
