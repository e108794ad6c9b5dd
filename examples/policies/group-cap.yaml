# yaml-language-server: $schema=../policy.schema.json
# At most two brokers of each Kafka cluster in a zone, whatever their namespaces.
apiVersion: kube-extender/v1
kind: SchedulingPolicy
rules:
- name: spread-brokers
  plugin: GroupCap
  match:
    podSelector: {matchLabels: {role: broker}}
  args:
    max: 2
    topologyKey: topology.kubernetes.io/zone
    groupBy: [cluster]
