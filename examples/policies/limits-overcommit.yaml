# yaml-language-server: $schema=../policy.schema.json
# Memory limits may add up to 125% of a node. CPU limits should stay under four times its cores.
apiVersion: kube-extender/v1
kind: SchedulingPolicy
rules:
- name: memory-limits
  plugin: LimitsOvercommit
  args: {ratios: {memory: 1.25}, missingLimit: request}
- name: cpu-limits
  plugin: LimitsOvercommit
  mode: prefer
  weight: 2
  args: {ratios: {cpu: 4}}
