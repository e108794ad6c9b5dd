{{- if .Values.prometheusRule.enabled -}}
{{- $name := include "kube-extender.fullname" . -}}
{{- /* The Prometheus Operator names a PodMonitor's job after its namespace and name. */ -}}
{{- $job := printf "{job=\"%s/%s\"}" .Release.Namespace $name -}}
{{- $kubectl := printf "kubectl -n %s" .Release.Namespace -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
  - name: kube-extender
    rules:
    - alert: KubeExtenderDown
      expr: absent(up{{ $job }} == 1)
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: No replica can be scraped, so pods may not be getting scheduled.
        description: Run `{{ $kubectl }} describe deployment {{ $name }}`.
    - alert: KubeExtenderGateClosed
      expr: extender_gate_open{{ $job }} == 0
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: A replica cannot vouch for its view of the cluster, and answers no request.
        description: Run `{{ $kubectl }} exec {{ "{{ $labels.pod }}" }} -- extender status`.
    - alert: KubeExtenderNoBinder
      expr: >-
        max by (job, namespace) (extender_waiting_pods{{ $job }}) > 0
        and max by (job, namespace) (extender_binder{{ $job }}) == 0
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: Pods are waiting, and no replica may bind them.
        description: Run `{{ $kubectl }} describe lease {{ $name }}-binder`.
    - alert: KubeExtenderPlansDiffer
      expr: >-
        max by (job, namespace) (extender_plan_version{{ $job }})
        != min by (job, namespace) (extender_plan_version{{ $job }})
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: The replicas hold different versions of the plan.
        description: Run `extender status` in each replica.
    - alert: KubeExtenderPolicyRejected
      expr: max by (job, namespace) (extender_policy_rejected{{ $job }}) == 1
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: The last edit of the policy was rejected, and is not in force.
        description: Run `{{ $kubectl }} describe configmap {{ $name }}-policy`.
{{- end }}
