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

# The policy: a file's text (--set-file policy=policy.yaml), or values as below, which is the
# default. A change applies without a restart.
policy:
#  rules:
#  - name: fit
#    plugin: ResourceFit

ruleObjects:
  # Adds a rule for each SchedulingRule object. Its CRD is in crds/, which Helm applies only at
  # the first install.
  enabled: false

preempt:
  # Grants the right to evict pods. If unset, it is granted while a rule in `policy` has `preempt`,
  # `move` or `repair`. Set it for such a rule in a SchedulingRule.
  enabled:

scaleUp:
  # Grants the right to create placeholder pods in one namespace. If unset, it is granted while a
  # rule in `policy` has `scaleUp`.
  enabled:
  # Defaults to the release's. Another must exist already.
  namespace: ""
  # Which autoscaler the placeholders are written for: cluster-autoscaler or karpenter.
  form: cluster-autoscaler
  # Marks the pods that an autoscaler would strand, under any enforced rule, so that it leaves them.
  scaleDownProtection: true

gpuShare:
  # Grants the rights to lock nodes and read quotas, and has kube-scheduler leave GPU fractions to
  # the extender. A GPUShare rule in `policy` turns this on by itself. Set it for a SchedulingRule.
  enabled: false
  # Routes GPU pods to this scheduler and adds a missing count, where the cluster serves
  # MutatingAdmissionPolicy.
  mutatePods: true
  # Refuses a GPU pod with a nodeName, and keeps tenants from writing the annotations that say which
  # card a pod has. From Kubernetes 1.30.
  validatePods: true
  # For a SchedulingRule with these arguments. Those of a rule in `policy` take their place.
  resourceCountName: nvidia.com/gpu
  resourceMemoryName: nvidia.com/gpumem
  resourceMemoryPercentageName: nvidia.com/gpumem-percentage
  resourceCoreName: nvidia.com/gpucores
  resourcePriorityName: nvidia.com/priority

# Plugin files by module name: --set-file plugins.scratch=scratch.py. A change rolls the pods.
plugins: {}

extender:
  # More flags for `extender serve`, such as --log-format=json or --max-moves=10.
  extraArgs: []
  env: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}

scheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    # Defaults to the cluster's version. It must not be newer than that, or over one minor older.
    # Without a cluster, `helm template` needs this or --kube-version.
    tag: ""
    pullPolicy: IfNotPresent
  # How much the extender's scores count beside kube-scheduler's own, whose weights are 1 to 3.
  extenderWeight: 5
  # Do not ask the extender for scores, which saves a call for each pod. If it is unset, they are
  # skipped unless a rule in `policy` scores, or ruleObjects is enabled.
  skipScores: null
  # Fields of kube-scheduler's profile, such as plugins and pluginConfig.
  profile: {}
  # kube-scheduler's rate of requests to the API server. Its defaults are {qps: 50, burst: 100}.
  clientConnection: {}
  # More flags for kube-scheduler, such as --v=4.
  extraArgs: []
  # No memory limit: kube-scheduler caches whole pods, so its size follows the cluster's.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}

# Set runAsUser and runAsGroup to null where the cluster assigns them, as OpenShift does.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

serviceAccount:
  create: true
  # Defaults to the release's full name.
  name: ""

rbac:
  create: true
  # Cluster-wide rules for what your own plugins read.
  extraRules: []

namespaceRouting:
  # Sends new pods to this scheduler in namespaces labelled kube-extender/scheduler=<schedulerName>.
  # The cluster must serve MutatingAdmissionPolicy.
  enabled: false

flowSchema:
  # Keeps the renewals of both Leases out of the queue that all other service accounts share.
  enabled: true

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
  # KubeExtenderPodWaitingTooLong fires when rules have kept a pod waiting for this long.
  longWaitSeconds: 900
  # Where you keep docs/debugging.md. Each alert then links to its section.
  runbookUrl: ""

dashboard:
  # Puts the Grafana dashboard in a ConfigMap, with the labels that Grafana's sidecar looks for.
  enabled: false
  labels: {grafana_dashboard: "1"}

# Defaults to a class of the chart's own, which only Kubernetes' two system classes outrank.
priorityClassName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
