# For SchedulingRules. Also apply ../../chart/crds, and add --rule-objects to the static pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-extender-static-rule-objects
rules:
- apiGroups: [kube-extender.dev]
  resources: [schedulingrules]
  verbs: [list, watch]
- apiGroups: [kube-extender.dev]
  resources: [schedulingrules/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-extender-static-rule-objects
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kube-extender-static-rule-objects
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: system:kube-scheduler
