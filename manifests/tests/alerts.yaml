# Cases for `promtool test rules`. Each fault lasts two minutes, clears, and returns for good at 10m.
rule_files: [rules.yaml]
tests:
- name: down
  interval: 1m
  input_series:
  - {series: 'up{job="ops/kube-extender", pod="a"}', values: 0x20}
  - {series: 'up{job="ops/kube-extender", pod="b"}', values: 1 0 0 1x6 0x10}
  - {series: 'up{job="other/kube-extender", pod="c"}', values: 1x20}
  alert_rule_test:
  - {alertname: KubeExtenderDown, eval_time: 2m}
  - {alertname: KubeExtenderDown, eval_time: 9m}
  - alertname: KubeExtenderDown
    eval_time: 16m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No replica can be scraped, so pods may not be getting scheduled.
        description: Run `kubectl -n ops describe deployment kube-extender`.

- name: gate closed
  interval: 1m
  input_series:
  - {series: 'extender_gate_open{job="ops/kube-extender", pod="a"}', values: 1x20}
  - {series: 'extender_gate_open{job="ops/kube-extender", pod="b"}', values: 1 0 0 1x6 0x10}
  - {series: 'extender_gate_open{job="other/kube-extender", pod="c"}', values: 0x20}
  alert_rule_test:
  - {alertname: KubeExtenderGateClosed, eval_time: 2m}
  - {alertname: KubeExtenderGateClosed, eval_time: 9m}
  - alertname: KubeExtenderGateClosed
    eval_time: 16m
    exp_alerts:
    - exp_labels: {severity: warning, job: ops/kube-extender, pod: b}
      exp_annotations:
        summary: A replica cannot vouch for its view of the cluster, and answers no request.
        description: Run `kubectl -n ops exec b -- extender status`.

- name: no binder while pods wait
  interval: 1m
  input_series:
  - {series: 'extender_waiting_pods{job="ops/kube-extender", pod="a"}', values: 0x20}
  - {series: 'extender_waiting_pods{job="ops/kube-extender", pod="b"}', values: 3x20}
  - {series: 'extender_binder{job="ops/kube-extender", pod="a"}', values: 1 0 0 1x6 0x10}
  - {series: 'extender_binder{job="ops/kube-extender", pod="b"}', values: 0x20}
  alert_rule_test:
  - {alertname: KubeExtenderNoBinder, eval_time: 2m}
  - {alertname: KubeExtenderNoBinder, eval_time: 9m}
  - alertname: KubeExtenderNoBinder
    eval_time: 16m
    exp_alerts:
    - exp_labels: {severity: critical, job: ops/kube-extender}
      exp_annotations:
        summary: Pods are waiting, and no replica may bind them.
        description: Run `kubectl -n ops describe lease kube-extender-binder`.

- name: an idle cluster needs no binder
  interval: 1m
  input_series:
  - {series: 'extender_waiting_pods{job="ops/kube-extender", pod="a"}', values: 0x20}
  - {series: 'extender_binder{job="ops/kube-extender", pod="a"}', values: 0x20}
  alert_rule_test:
  - {alertname: KubeExtenderNoBinder, eval_time: 16m}

- name: plans differ
  interval: 1m
  input_series:
  - {series: 'extender_plan_version{job="ops/kube-extender", pod="a"}', values: 1 2x8 3x10}
  - {series: 'extender_plan_version{job="ops/kube-extender", pod="b"}', values: 1 1 1 2x17}
  alert_rule_test:
  - {alertname: KubeExtenderPlansDiffer, eval_time: 2m}
  - {alertname: KubeExtenderPlansDiffer, eval_time: 9m}
  - alertname: KubeExtenderPlansDiffer
    eval_time: 16m
    exp_alerts:
    - exp_labels: {severity: warning, job: ops/kube-extender}
      exp_annotations:
        summary: The replicas hold different versions of the plan.
        description: Run `extender status` in each replica.

- name: policy rejected
  interval: 1m
  input_series:
  - {series: 'extender_policy_rejected{job="ops/kube-extender", pod="a"}', values: 0x20}
  - {series: 'extender_policy_rejected{job="ops/kube-extender", pod="b"}', values: 0 1 1 0x6 1x10}
  alert_rule_test:
  - {alertname: KubeExtenderPolicyRejected, eval_time: 2m}
  - {alertname: KubeExtenderPolicyRejected, eval_time: 9m}
  - alertname: KubeExtenderPolicyRejected
    eval_time: 16m
    exp_alerts:
    - exp_labels: {severity: warning, job: ops/kube-extender}
      exp_annotations:
        summary: The last edit of the policy was rejected, and is not in force.
        description: Run `kubectl -n ops describe configmap kube-extender-policy`.
