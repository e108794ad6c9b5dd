apiVersion: v1
kind: Pod
metadata: {name: worker, namespace: shop}
spec:
  schedulerName: extender-scheduler
  containers:
  - name: worker
    image: registry.example.com/worker:1
    resources: {requests: {cpu: 1500m, memory: 2Gi}}
