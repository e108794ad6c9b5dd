# extender serve --plugin ports.py --policy policy.yaml. The plugin needs the right to patch nodes.
apiVersion: kube-extender/v1
kind: SchedulingPolicy
rules:
- name: ports
  plugin: Ports
  args: {first: 7000, last: 7004}
