# The defaults of release 0.1. Installations hold these across upgrades, so never edit this file.
schedulerName: extender-scheduler
replicas: 2
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
policy: |
  apiVersion: kube-extender/v1
  kind: SchedulingPolicy
  rules:
  - name: fit
    plugin: ResourceFit
plugins: {}
extender:
  extraArgs: []
  env: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
scheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: ""
    pullPolicy: IfNotPresent
  extenderWeight: 5
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
serviceAccount:
  create: true
  name: ""
rbac:
  create: true
  extraRules: []
namespaceRouting:
  enabled: false
podDisruptionBudget:
  enabled: true
podMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
