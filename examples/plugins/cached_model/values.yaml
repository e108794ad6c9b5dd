# From this directory, with the chart already installed:
#
#   kubectl apply -f crd.yaml
#   helm upgrade kube-extender ../../../manifests/chart -n kube-extender --reuse-values --wait \
#     -f values.yaml --set-file plugins.cached_model=cached_model.py --set-file policy=policy.yaml
rbac:
  extraRules:
  - apiGroups: [example.com]
    resources: [modelcaches]
    verbs: [list, watch]
