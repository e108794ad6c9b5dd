apiVersion: v1
kind: ConfigMap
metadata:
  name: kube-extender-policy
  namespace: kube-system
data:
  # These rules govern every pod in the cluster that their `match` does not leave out.
  policy.yaml: |
    apiVersion: kube-extender/v1
    kind: SchedulingPolicy
    rules:
    - name: fit
      plugin: ResourceFit
