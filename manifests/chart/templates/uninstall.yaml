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
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
