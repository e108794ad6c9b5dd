# yaml-language-server: $schema=../policy.schema.json
# Pack nodes tightly, but keep a tenth of their memory and half a core unrequested.
apiVersion: kube-extender/v1
kind: SchedulingPolicy
rules:
- name: fit
  plugin: ResourceFit
  args:
    strategy: MostAllocated
    headroom: {memory: 10%, cpu: 500m}
