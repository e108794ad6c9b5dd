apiVersion: kube-extender/v1
kind: SchedulingPolicy
rules:
- name: two-per-node
  plugin: GroupCap
  match: {podSelector: {matchLabels: {rule: two-per-node}}}
  args: {max: 2, groupBy: [group]}
- name: eight-per-node
  plugin: GroupCap
  match: {podSelector: {matchLabels: {rule: eight-per-node}}}
  args: {max: 8, groupBy: [group]}
- name: two-in-all
  plugin: GroupCap
  match: {podSelector: {matchLabels: {rule: two-in-all}}}
  args: {max: 2, groupBy: [group], topologyKey: kubernetes.io/os}
- name: urgent-first
  plugin: GroupCap
  preempt: true
  match: {podSelector: {matchLabels: {rule: urgent-first}}}
  args: {max: 2, groupBy: [group], topologyKey: kubernetes.io/os}
- name: scratch
  plugin: Scratch
  args: {maxGib: 100}
- name: latch
  plugin: Latch
- name: fit
  plugin: ResourceFit
