{{- define "kube-extender.alerts" -}}
{{- $name := include "kube-extender.fullname" . -}}
{{- /* The Prometheus Operator names a PodMonitor's job after its namespace and name. */ -}}
{{- $job := printf "{job=\"%s/%s\"}" .Release.Namespace $name -}}
{{- $kubectl := printf "kubectl -n %s" .Release.Namespace -}}
{{- $pod := "{{ $labels.pod }}" -}}
{{- $longWait := .Values.prometheusRule.longWaitSeconds | int -}}
- alert: KubeExtenderDown
  expr: absent(up{{ $job }} == 1)
  for: 5m
  labels:
    severity: critical
  annotations:
    summary: No replica can be scraped, so pods may not be getting scheduled.
    description: Run `{{ $kubectl }} describe deployment {{ $name }}`.
- alert: KubeExtenderAllGatesClosed
  expr: max by (job, namespace) (extender_gate_open{{ $job }}) == 0
  for: 5m
  labels:
    severity: critical
  annotations:
    summary: Every replica has paused scheduling, so no pod can be bound.
    description: Run `{{ $kubectl }} exec deploy/{{ $name }} -- extender status`.
- alert: KubeExtenderLeaseFailing
  expr: min by (job, namespace) (extender_lease_error{{ $job }}) == 1
  for: 5m
  labels:
    severity: critical
  annotations:
    summary: No replica can read or write the binder Lease, so no pod can be bound.
    description: Run `{{ $kubectl }} exec deploy/{{ $name }} -- extender status`.
- alert: KubeExtenderBindsStalled
  expr: max by (job, namespace) (extender_bind_stalled_seconds{{ $job }}) > 0
  for: 5m
  labels:
    severity: critical
  annotations:
    summary: kube-scheduler has pods to place, and the replica that it calls cannot bind them.
    description: Run `extender status` in each replica.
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
- alert: KubeExtenderGateClosed
  expr: extender_gate_open{{ $job }} == 0
  for: 5m
  labels:
    severity: warning
  annotations:
    summary: A replica has paused scheduling, because its copy of the cluster may be out of date.
    description: Run `{{ $kubectl }} exec {{ $pod }} -- extender status`.
- alert: KubeExtenderKeepsRestarting
  # A process that dies before its first scrape shows only in `up`.
  expr: >-
    changes(process_start_time_seconds{{ $job }}[30m]) >= 3
    or up{{ $job }} == 0
  for: 5m
  labels:
    severity: warning
  annotations:
    summary: A replica keeps restarting, or stays down.
    description: Run `{{ $kubectl }} logs {{ $pod }} --previous`.
- alert: KubeExtenderMissingRights
  expr: max by (job, namespace, verb, resource) (extender_missing_rights{{ $job }}) > 0
  for: 5m
  labels:
    severity: warning
  annotations:
    summary: The extender needs the right to {{ "{{ $labels.verb }}" }} {{ "{{ $labels.resource }}" }}.
    description: Grant it to the service account {{ .Release.Namespace }}/{{ include "kube-extender.serviceAccountName" . }}.
- alert: KubeExtenderFeedNotCurrent
  expr: min by (job, namespace, rule, feed) (extender_feed_current{{ $job }}) == 0
  for: 5m
  labels:
    severity: warning
  annotations:
    summary: The rule {{ "{{ $labels.rule }}" }} has no current data from its feed {{ "{{ $labels.feed }}" }}.
    description: Run `extender status` in each replica.
- alert: KubeExtenderPolicyRejected
  expr: max by (job, namespace) (extender_policy_rejected{{ $job }}) == 1
  for: 5m
  labels:
    severity: warning
  annotations:
    summary: The last edit is not in force, because it is invalid or cannot be published.
    description: Run `{{ $kubectl }} describe configmap {{ $name }}-policy`.
- alert: KubeExtenderRuleRejected
  expr: max by (job, namespace) (extender_rejected_rules{{ $job }}) > 0
  for: 5m
  labels:
    severity: warning
  annotations:
    summary: The last edit of a SchedulingRule was rejected, and is not in force.
    description: Run `kubectl get schedulingrules -o wide`.
- alert: KubeExtenderRuleBroken
  expr: max by (job, namespace, rule) (extender_excess_pods{{ $job }}) > 0
  for: 5m
  labels:
    severity: warning
  annotations:
    summary: Running pods break an enforced rule, and some would have to move.
    description: Run `extender status`, which lists the largest breaches.
- alert: KubeExtenderMoveFailed
  expr: max by (job, namespace) (extender_failed_move_workloads{{ $job }}) > 0
  for: 5m
  labels:
    severity: warning
  annotations:
    summary: A move has failed, so a workload may be short of a pod.
    description: Run `extender status`, which names the workload and the cause.
- alert: KubeExtenderSchedulerMisconfigured
  expr: max by (job, namespace) (extender_configuration_warnings{{ $job }}) > 0
  for: 5m
  labels:
    severity: warning
  annotations:
    summary: kube-scheduler's configuration does not fit the policy, so a rule lacks its full effect.
    description: Run `extender status` in each replica.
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
- alert: KubeExtenderPodWaitingTooLong
  expr: >-
    max by (job, namespace) (extender_oldest_waiting_pod_age_seconds{{ $job }})
    > {{ $longWait }}
  for: 1m
  labels:
    severity: warning
  annotations:
    summary: Rules have kept a pod waiting for more than {{ $longWait }} seconds.
    description: Run `extender status` in each replica, and `extender explain` for the pod that it lists.
- alert: KubeExtenderGPUUnhealthy
  expr: max by (job, namespace, node) (extender_plugin_gpu_unhealthy_cards{{ $job }}) > 0
  for: 5m
  labels:
    severity: warning
  annotations:
    summary: A GPU of node {{ "{{ $labels.node }}" }} has failed.
    description: Run `kubectl describe node {{ "{{ $labels.node }}" }}`, whose Events name the card.
- alert: KubeExtenderGPUVanished
  expr: max by (job, namespace, node) (extender_plugin_gpu_vanished_cards{{ $job }}) > 0
  for: 5m
  labels:
    severity: warning
  annotations:
    summary: Pods hold a GPU that node {{ "{{ $labels.node }}" }} no longer lists.
    description: Run `{{ $kubectl }} exec deploy/{{ $name }} -- extender status`.
- alert: KubeExtenderGPUQuotaAlmostFull
  expr: >-
    max by (job, namespace, pod_namespace, quota, resource)
    (extender_plugin_gpu_quota_used{{ $job }} / extender_plugin_gpu_quota_allowed{{ $job }}) > 0.9
  for: 5m
  labels:
    severity: info
  annotations:
    summary: The namespace {{ "{{ $labels.pod_namespace }}" }} uses over 90% of the GPU {{ "{{ $labels.resource }}" }} that it may.
    description: Run `kubectl -n {{ "{{ $labels.pod_namespace }}" }} describe resourcequota {{ "{{ $labels.quota }}" }}`.
{{- end -}}

{{- if .Values.prometheusRule.enabled -}}
{{- $alerts := include "kube-extender.alerts" . | fromYamlArray -}}
{{- with $url := .Values.prometheusRule.runbookUrl -}}
{{- range $alerts -}}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $url (lower .alert)) -}}
{{- end -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "kube-extender.fullname" . }}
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
    {{- toYaml $alerts | nindent 4 }}
{{- end }}
