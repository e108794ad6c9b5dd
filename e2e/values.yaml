rbac:
  # For the watch in plugins/latch.py, without which no gate opens.
  extraRules:
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
ruleObjects:
  enabled: true
gpuShare:
  enabled: true
namespaceRouting:
  enabled: true
