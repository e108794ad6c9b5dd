# yaml-language-server: $schema=../policy.schema.json
# Sends pods to the nodes that are least busy by measurement, and none to a node that is overloaded.
# It reads metrics-server.
apiVersion: kube-extender/v1
kind: SchedulingPolicy
rules:
- name: load
  plugin: LoadAware
  maxWait: 5m  # autoscalers add no node for a pod that only an extender refuses
  args:
    max: {cpu: 80%, memory: 90%}
