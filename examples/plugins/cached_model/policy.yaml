apiVersion: kube-extender/v1
kind: SchedulingPolicy
rules:
- name: cached-model
  plugin: CachedModel
  mode: prefer
  args: {annotation: example.com/model}
