# Pods opt in by naming this in spec.schedulerName.
schedulerName: extender-scheduler

# One replica schedules; the others keep a warm cache and take over.
replicas: 2

image:
  # Required. No image is published: build the Dockerfile and push it to your registry.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The policy file's text: --set-file policy=policy.yaml. A change applies without a restart.
policy: |
  apiVersion: kube-extender/v1
  kind: SchedulingPolicy
  rules:
  - name: fit
    plugin: ResourceFit

# Plugin files by module name: --set-file plugins.scratch=scratch.py. A change rolls the pods.
plugins: {}

extender:
  # More flags for `extender serve`, such as --log-format=json.
  extraArgs: []
  env: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

scheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    # Defaults to the cluster's version. It must not be newer than that, or over one minor older.
    tag: ""
    pullPolicy: IfNotPresent
  # How much the extender's scores count beside kube-scheduler's own, whose weights are 1 to 3.
  extenderWeight: 5
  # More flags for kube-scheduler, such as --v=4.
  extraArgs: []
  # No memory limit: kube-scheduler caches whole pods, so its size follows the cluster's.
  resources:
    requests: {cpu: 100m, memory: 128Mi}

serviceAccount:
  create: true
  # Defaults to the release's full name.
  name: ""

rbac:
  create: true
  # Cluster-wide rules for what plugins read. LoadAware on metrics-server, for example, needs
  # {apiGroups: [metrics.k8s.io], resources: [nodes], verbs: [list]}.
  extraRules: []

namespaceRouting:
  # Sends new pods to this scheduler in namespaces labelled kube-extender/scheduler=<schedulerName>.
  # The cluster must serve MutatingAdmissionPolicy.
  enabled: false

podDisruptionBudget:
  enabled: true

# Both need the Prometheus Operator. Set the labels that your Prometheus selects them by.
podMonitor:
  enabled: false
  labels: {}
prometheusRule:
  # The alerts select the series that the PodMonitor scrapes.
  enabled: false
  labels: {}

# system-cluster-critical suits a scheduler, where the namespace's quota allows it.
priorityClassName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
