# Rendered from the chart by `make manifests`. Do not edit.
---
# Source: kube-extender/templates/priorityclass.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: kube-extender
  labels:
    app.kubernetes.io/name: kube-extender
    app.kubernetes.io/instance: "kube-extender"
    app.kubernetes.io/version: "0.1.0"
# The highest that Kubernetes allows. Its own two classes are higher, but need a quota on some clusters.
value: 1000000000
description: Keeps the scheduler from being preempted by the pods that it places.
---
# Source: kube-extender/templates/poddisruptionbudget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kube-extender
  namespace: "kube-extender"
  labels:
    app.kubernetes.io/name: kube-extender
    app.kubernetes.io/instance: "kube-extender"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  # A replica whose gate is closed schedules nothing, so it should not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: kube-extender
      app.kubernetes.io/instance: "kube-extender"
---
# Source: kube-extender/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kube-extender
  namespace: "kube-extender"
  labels:
    app.kubernetes.io/name: kube-extender
    app.kubernetes.io/instance: "kube-extender"
    app.kubernetes.io/version: "0.1.0"
---
# Source: kube-extender/templates/configmaps.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: kube-extender-policy
  namespace: "kube-extender"
  labels:
    app.kubernetes.io/name: kube-extender
    app.kubernetes.io/instance: "kube-extender"
    app.kubernetes.io/version: "0.1.0"
data:
  policy.yaml: |
    apiVersion: kube-extender/v1
    kind: SchedulingPolicy
    rules:
    - name: fit
      plugin: ResourceFit
---
# Source: kube-extender/templates/configmaps.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: kube-extender-scheduler
  namespace: "kube-extender"
  labels:
    app.kubernetes.io/name: kube-extender
    app.kubernetes.io/instance: "kube-extender"
    app.kubernetes.io/version: "0.1.0"
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    enableProfiling: false
    leaderElection:
      leaderElect: true
      resourceNamespace: "kube-extender"
      resourceName: kube-extender-scheduler
      # Half the default, so that a standby usually asks before a leader that gave way has restarted.
      retryPeriod: 1s
    podInitialBackoffSeconds: 5
    podMaxBackoffSeconds: 25
    profiles:
    - schedulerName: extender-scheduler
    extenders:
    - urlPrefix: http://127.0.0.1:8888
      filterVerb: filter
      prioritizeVerb: prioritize
      bindVerb: bind
      preemptVerb: preempt
      weight: 5
      nodeCacheCapable: true
      ignorable: false
      httpTimeout: 50s
---
# Source: kube-extender/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-extender
  labels:
    app.kubernetes.io/name: kube-extender
    app.kubernetes.io/instance: "kube-extender"
    app.kubernetes.io/version: "0.1.0"
rules:
# Patching an annotation wakes a refused pod, or fences off a Binding that may be in flight.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, patch]
- apiGroups: [""]
  resources: [pods/binding, events]
  verbs: [create]
- apiGroups: [""]
  resources: [nodes, namespaces]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [list, watch]
# A pod is exempt only if the DaemonSet that it names exists.
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [list, watch]
# These show where a pod's volumes and devices pin it, and who may be preempted.
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csinodes]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
# For LoadAware. It is always granted, because a rule can arrive without Helm.
- apiGroups: [metrics.k8s.io]
  resources: [nodes]
  verbs: [list]
---
# Source: kube-extender/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-extender
  labels:
    app.kubernetes.io/name: kube-extender
    app.kubernetes.io/instance: "kube-extender"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kube-extender
subjects:
- kind: ServiceAccount
  name: kube-extender
  namespace: "kube-extender"
---
# Source: kube-extender/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-extender-scheduler
  labels:
    app.kubernetes.io/name: kube-extender
    app.kubernetes.io/instance: "kube-extender"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:kube-scheduler
subjects:
- kind: ServiceAccount
  name: kube-extender
  namespace: "kube-extender"
---
# Source: kube-extender/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-extender-volume-scheduler
  labels:
    app.kubernetes.io/name: kube-extender
    app.kubernetes.io/instance: "kube-extender"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:volume-scheduler
subjects:
- kind: ServiceAccount
  name: kube-extender
  namespace: "kube-extender"
---
# Source: kube-extender/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-extender
  namespace: "kube-extender"
  labels:
    app.kubernetes.io/name: kube-extender
    app.kubernetes.io/instance: "kube-extender"
    app.kubernetes.io/version: "0.1.0"
rules:
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [kube-extender-policy]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [kube-extender-policy-plan]
  verbs: [get, list, watch, update]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [kube-extender-binder, kube-extender-scheduler]
  verbs: [get, update]
# RBAC cannot limit create by name.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
---
# Source: kube-extender/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-extender
  namespace: "kube-extender"
  labels:
    app.kubernetes.io/name: kube-extender
    app.kubernetes.io/instance: "kube-extender"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kube-extender
subjects:
- kind: ServiceAccount
  name: kube-extender
  namespace: "kube-extender"
---
# Source: kube-extender/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kube-extender
  namespace: "kube-extender"
  labels:
    app.kubernetes.io/name: kube-extender
    app.kubernetes.io/instance: "kube-extender"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  # All new replicas start at once, and an old one leaves only when a new one is ready. Old
  # replicas, which cannot load a plan that names a new plugin, are then gone within seconds.
  strategy:
    rollingUpdate:
      maxSurge: 100%
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: kube-extender
      app.kubernetes.io/instance: "kube-extender"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kube-extender
        app.kubernetes.io/instance: "kube-extender"
        app.kubernetes.io/version: "0.1.0"
      annotations:
        kubectl.kubernetes.io/default-container: extender
        checksum/scheduler-config: "f46ce6d34f07d0559c2febef175fa9f07a0518ba5ea89944f370a66dc211f429"
    spec:
      serviceAccountName: kube-extender
      priorityClassName: "kube-extender"
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: extender
        image: "kube-extender:0.1.0"
        imagePullPolicy: IfNotPresent
        args:
        - serve
        - --listen=127.0.0.1:8888
        - --health-listen=:8081
        - --policy-configmap=kube-extender/kube-extender-policy
        - --binder-lease=kube-extender/kube-extender-binder
        - --scheduler-name=extender-scheduler
        - --peer-selector=app.kubernetes.io/name=kube-extender,app.kubernetes.io/instance=kube-extender
        - --placeholder-namespace=kube-extender
        - --placeholder-form=cluster-autoscaler
        env:
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        ports:
        - name: health
          containerPort: 8081
        readinessProbe:
          httpGet: {path: /readyz, port: 8081}
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /livez, port: 8081}
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 6
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 100m
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
      - name: kube-scheduler
        image: "registry.k8s.io/kube-scheduler:v1.34.3"
        imagePullPolicy: IfNotPresent
        command: [kube-scheduler]
        args:
        - --config=/etc/kube-scheduler/config.yaml
        # Tokens still authenticate a scrape. Client certificates would need a role in kube-system.
        - --authentication-skip-lookup=true
        ports:
        - name: scheduler
          containerPort: 10259
        readinessProbe:
          httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          # This asks the extender. It fails when this kube-scheduler leads while the gate stays
          # closed and a peer is ready. The restart hands the leadership to that peer.
          httpGet: {path: /readyz/leadership, port: 8081}
          initialDelaySeconds: 20
          periodSeconds: 5
          timeoutSeconds: 5
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - name: scheduler-config
          mountPath: /etc/kube-scheduler
          readOnly: true
      volumes:
      - name: scheduler-config
        configMap:
          name: kube-extender-scheduler
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: kube-extender
            app.kubernetes.io/instance: "kube-extender"
---
# Source: kube-extender/templates/flowschema.yaml
# Outside kube-system, a service account's requests share one priority level with every other's.
# A renewal that waits there loses its Lease, and scheduling stops when the cluster is busiest.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: kube-extender-leases
  labels:
    app.kubernetes.io/name: kube-extender
    app.kubernetes.io/instance: "kube-extender"
    app.kubernetes.io/version: "0.1.0"
spec:
  # The level and the precedence that Kubernetes gives to leader election in kube-system.
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 200
  distinguisherMethod:
    type: ByUser
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: kube-extender
        namespace: "kube-extender"
    resourceRules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [get, create, update]
      namespaces: ["kube-extender"]
    # A leader whose gate is closed looks for a ready peer before it gives way.
    - apiGroups: [""]
      resources: [pods]
      verbs: [list]
      namespaces: ["kube-extender"]
