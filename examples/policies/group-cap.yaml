# yaml-language-server: $schema=../policy.schema.json
# At most two brokers of each Kafka cluster in a zone. Another namespace has its own clusters.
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
    groupBy: [metadata.namespace, cluster]
