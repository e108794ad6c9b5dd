# For GPUShare, whose node lock is an annotation. Also give scheduler-config.yaml the
# `profiles` and the `percentageOfNodesToScore` that
# `extender scheduler-config --scheduler-name default-scheduler --policy FILE` prints.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-extender-static-gpu-share
rules:
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, patch]
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-extender-static-gpu-share
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kube-extender-static-gpu-share
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: system:kube-scheduler
