apiVersion: apps/v1
kind: StatefulSet
metadata: {name: payments, namespace: kafka}
spec:
  replicas: 7
  selector: {matchLabels: {cluster: payments}}
  template:
    metadata:
      labels: {role: broker, cluster: payments}
    spec:
      schedulerName: extender-scheduler
      containers:
      - name: broker
        image: registry.example.com/broker:1
        resources: {requests: {cpu: 500m, memory: 2Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout, namespace: shop}
spec:
  replicas: 8
  selector: {matchLabels: {app: checkout}}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      schedulerName: extender-scheduler
      containers:
      - name: checkout
        image: registry.example.com/checkout:1
        resources: {requests: {cpu: 250m, memory: 512Mi}}
