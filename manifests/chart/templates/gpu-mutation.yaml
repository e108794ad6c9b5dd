{{- $version := include "kube-extender.mutationVersion" . -}}
{{- if and (include "kube-extender.sharesGpus" .) .Values.gpuShare.mutatePods $version -}}
{{- $name := printf "%s-gpu" (include "kube-extender.fullname" .) -}}
{{- $gpu := include "kube-extender.gpuResources" . | fromJson -}}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
spec:
  # Only GPU pods get past the conditions, and the default scheduler would give them no card.
  failurePolicy: Fail
  # A webhook may add a container.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    namespaceSelector:
      {{- include "kube-extender.notIgnoredByHami" . | nindent 6 }}
    objectSelector:
      {{- include "kube-extender.notIgnoredByHami" . | nindent 6 }}
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [pods]
      operations: [CREATE]
  matchConditions:
  - name: is-ours-to-place
    expression: >-
      object.spec.schedulerName in ["default-scheduler", {{ .Values.schedulerName | quote }}]
      && object.spec.?nodeName.orValue("") == ""
  - name: asks-for-a-gpu
    expression: >-
      {{- include "kube-extender.asksForGpu" . | nindent 6 }}
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        [JSONPatch{op: "replace", path: "/spec/schedulerName", value: {{ .Values.schedulerName | quote }}}]
  # The kubelet calls the device plugin only for a container that has a count.
  {{- range $list := list "initContainers" "containers" }}
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        object.spec.?{{ $list }}.orValue([]).transformList(index, container,
          !container.?resources.?limits[?{{ quote $gpu.count }}].hasValue()
          && {{ toJson $gpu.fractions }}.exists(name,
            string(container.?resources.?limits[?name].orValue("0")) != "0"),
          JSONPatch{
            op: "add",
            path: "/spec/{{ $list }}/" + string(index) + "/resources/limits/{{ replace "/" "~1" $gpu.count }}",
            value: "1"
          })
  {{- end }}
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
