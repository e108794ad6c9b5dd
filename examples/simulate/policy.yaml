apiVersion: kube-extender/v1
kind: SchedulingPolicy
rules:
- name: gentle-start
  plugin: StartupThrottle
  args: {max: 2}
- name: spread-brokers
  plugin: GroupCap
  match: {podSelector: {matchLabels: {role: broker}}}
  args: {max: 2, topologyKey: topology.kubernetes.io/zone, groupBy: [metadata.namespace, cluster]}
