{{- if and (include "kube-extender.sharesGpus" .) .Values.gpuShare.validatePods (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) -}}
{{- $name := include "kube-extender.fullname" . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-gpu-node-name
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # Not the pod's own label: such a pod can take the cards that were meant for another.
    namespaceSelector:
      {{- include "kube-extender.notIgnoredByHami" . | nindent 6 }}
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [pods]
      operations: [CREATE]
  matchConditions:
  - name: names-a-node
    expression: object.spec.?nodeName.orValue("") != ""
  # A static pod runs already, and refusing its mirror would only hide it.
  - name: is-no-mirror
    expression: '!("system:nodes" in request.userInfo.groups)'
  validations:
  - expression: >-
      !({{ include "kube-extender.asksForGpu" . | nindent 6 | trim }})
    message: >-
      a pod with a nodeName is not scheduled, so it would get no GPU;
      use a nodeSelector for kubernetes.io/hostname instead
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-gpu-annotations
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      # A write to the status can change annotations too.
      resources: [pods, pods/status]
      operations: [CREATE, UPDATE]
  matchConditions:
  - name: changes-the-assignment
    expression: >-
      ["vgpu-devices-allocated", "vgpu-devices-to-allocate", "vgpu-node", "vgpu-time", "bind-phase", "bind-time"]
      .map(name, "hami.io/" + name).exists(key,
        object.metadata.?annotations[?key]
        != (oldObject == null ? optional.none() : oldObject.metadata.?annotations[?key]))
  validations:
  # The device plugin has this right under any name, and whoever has it can rewrite a node's cards.
  - expression: authorizer.group("").resource("nodes").check("patch").allowed()
    reason: Forbidden
    message: >-
      the annotations hami.io/vgpu-* and hami.io/bind-* say which GPU a pod has,
      and only those who may patch nodes may set, change or remove them
{{- range list "gpu-node-name" "gpu-annotations" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-{{ . }}
  labels:
    {{- include "kube-extender.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}-{{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
