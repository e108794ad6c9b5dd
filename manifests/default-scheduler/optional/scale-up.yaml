# For rules with `scaleUp: true`. Also add --placeholder-namespace=kube-system to the static pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-extender-static-scale-up
  namespace: kube-system
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [create, delete]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-extender-static-scale-up
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kube-extender-static-scale-up
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: system:kube-scheduler
