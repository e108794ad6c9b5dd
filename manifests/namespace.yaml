apiVersion: v1
kind: Namespace
metadata:
  name: kube-extender
  labels:
    pod-security.kubernetes.io/enforce: restricted
