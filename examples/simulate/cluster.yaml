# A made-up cluster, in the form of: kubectl get namespaces,nodes,pods -A -o yaml
apiVersion: v1
items:
- apiVersion: v1
  kind: Namespace
  metadata: {name: kafka}
- apiVersion: v1
  kind: Namespace
  metadata: {name: kube-system}
- apiVersion: v1
  kind: Namespace
  metadata: {name: shop}
- apiVersion: v1
  kind: Node
  metadata:
    labels: {kubernetes.io/hostname: worker-a1, topology.kubernetes.io/zone: zone-a}
    name: worker-a1
  spec: {}
  status:
    allocatable: {cpu: '4', memory: 16Gi, pods: '110'}
    conditions:
    - {status: 'True', type: Ready}
- apiVersion: v1
  kind: Node
  metadata:
    labels: {kubernetes.io/hostname: worker-a2, topology.kubernetes.io/zone: zone-a}
    name: worker-a2
  spec: {}
  status:
    allocatable: {cpu: '4', memory: 16Gi, pods: '110'}
    conditions:
    - {status: 'True', type: Ready}
- apiVersion: v1
  kind: Node
  metadata:
    labels: {kubernetes.io/hostname: worker-b1, topology.kubernetes.io/zone: zone-b}
    name: worker-b1
  spec: {}
  status:
    allocatable: {cpu: '4', memory: 16Gi, pods: '110'}
    conditions:
    - {status: 'True', type: Ready}
- apiVersion: v1
  kind: Node
  metadata:
    labels: {kubernetes.io/hostname: worker-b2, topology.kubernetes.io/zone: zone-b}
    name: worker-b2
  spec: {}
  status:
    allocatable: {cpu: '4', memory: 16Gi, pods: '110'}
    conditions:
    - {status: 'True', type: Ready}
- apiVersion: v1
  kind: Node
  metadata:
    labels: {kubernetes.io/hostname: worker-c1, topology.kubernetes.io/zone: zone-c}
    name: worker-c1
  spec: {}
  status:
    allocatable: {cpu: '4', memory: 16Gi, pods: '110'}
    conditions:
    - {status: 'True', type: Ready}
- apiVersion: v1
  kind: Node
  metadata:
    labels: {kubernetes.io/hostname: worker-c2, topology.kubernetes.io/zone: zone-c}
    name: worker-c2
  spec:
    taints:
    - {effect: NoSchedule, key: dedicated, value: batch}
  status:
    allocatable: {cpu: '4', memory: 16Gi, pods: '110'}
    conditions:
    - {status: 'True', type: Ready}
- apiVersion: v1
  kind: Pod
  metadata:
    labels: {app: web, pod-template-hash: 5d8f7c6b9}
    name: web-5d8f7c6b9-2xk8p
    namespace: shop
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: ReplicaSet, name: web-5d8f7c6b9, uid: web-5d8f7c6b9}
  spec:
    containers:
    - image: registry.example.com/web:1
      name: main
      resources:
        requests: {cpu: '1', memory: 2Gi}
    nodeName: worker-a1
  status:
    conditions:
    - {status: 'True', type: Ready}
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    labels: {app: web, pod-template-hash: 5d8f7c6b9}
    name: web-5d8f7c6b9-7mwq4
    namespace: shop
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: ReplicaSet, name: web-5d8f7c6b9, uid: web-5d8f7c6b9}
  spec:
    containers:
    - image: registry.example.com/web:1
      name: main
      resources:
        requests: {cpu: '1', memory: 2Gi}
    nodeName: worker-a2
  status:
    conditions:
    - {status: 'True', type: Ready}
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    labels: {app: web, pod-template-hash: 5d8f7c6b9}
    name: web-5d8f7c6b9-b9zrt
    namespace: shop
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: ReplicaSet, name: web-5d8f7c6b9, uid: web-5d8f7c6b9}
  spec:
    containers:
    - image: registry.example.com/web:1
      name: main
      resources:
        requests: {cpu: '1', memory: 2Gi}
    nodeName: worker-b1
  status:
    conditions:
    - {status: 'True', type: Ready}
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    labels: {app: web, pod-template-hash: 5d8f7c6b9}
    name: web-5d8f7c6b9-hn5lc
    namespace: shop
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: ReplicaSet, name: web-5d8f7c6b9, uid: web-5d8f7c6b9}
  spec:
    containers:
    - image: registry.example.com/web:1
      name: main
      resources:
        requests: {cpu: '1', memory: 2Gi}
    nodeName: worker-b2
  status:
    conditions:
    - {status: 'True', type: Ready}
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    labels: {app: web, pod-template-hash: 5d8f7c6b9}
    name: web-5d8f7c6b9-v6sdj
    namespace: shop
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: ReplicaSet, name: web-5d8f7c6b9, uid: web-5d8f7c6b9}
  spec:
    containers:
    - image: registry.example.com/web:1
      name: main
      resources:
        requests: {cpu: '1', memory: 2Gi}
    nodeName: worker-c1
  status:
    conditions:
    - {status: 'True', type: Ready}
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    labels: {cluster: orders, role: broker}
    name: orders-0
    namespace: kafka
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: StatefulSet, name: orders, uid: orders}
  spec:
    containers:
    - image: registry.example.com/orders:1
      name: main
      resources:
        requests: {cpu: '1', memory: 4Gi}
    nodeName: worker-a1
  status:
    conditions:
    - {status: 'True', type: Ready}
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    labels: {cluster: orders, role: broker}
    name: orders-1
    namespace: kafka
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: StatefulSet, name: orders, uid: orders}
  spec:
    containers:
    - image: registry.example.com/orders:1
      name: main
      resources:
        requests: {cpu: '1', memory: 4Gi}
    nodeName: worker-b1
  status:
    conditions:
    - {status: 'True', type: Ready}
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    labels: {cluster: orders, role: broker}
    name: orders-2
    namespace: kafka
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: StatefulSet, name: orders, uid: orders}
  spec:
    containers:
    - image: registry.example.com/orders:1
      name: main
      resources:
        requests: {cpu: '1', memory: 4Gi}
    nodeName: worker-c1
  status:
    conditions:
    - {status: 'True', type: Ready}
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    labels: {job-name: report}
    name: report-4tq7w
    namespace: shop
    ownerReferences:
    - {apiVersion: batch/v1, controller: true, kind: Job, name: report, uid: report}
  spec:
    containers:
    - image: registry.example.com/report:1
      name: main
      resources:
        requests: {cpu: '2', memory: 4Gi}
    nodeName: worker-c2
  status:
    conditions:
    - {status: 'False', type: Ready}
    phase: Succeeded
kind: List
