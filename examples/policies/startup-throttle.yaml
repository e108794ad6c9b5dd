# yaml-language-server: $schema=../policy.schema.json
# At most three pods start on a node at once. None waits for more than about ten minutes.
apiVersion: kube-extender/v1
kind: SchedulingPolicy
rules:
- name: gentle-start
  plugin: StartupThrottle
  maxWait: 10m
  args: {max: 3, maxStartupTime: 5m}
