apiVersion: kube-extender.dev/v1
kind: SchedulingRule
metadata:
  name: brokers-per-node
spec:
  plugin: GroupCap
  mode: audit
  match:
    podSelector: {matchLabels: {role: broker}}
  args: {max: 2}
