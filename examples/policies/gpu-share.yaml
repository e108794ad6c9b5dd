# yaml-language-server: $schema=../policy.schema.json
# Shares GPUs through HAMi's device plugin: see docs/gpu.md.
apiVersion: kube-extender/v1
kind: SchedulingPolicy
rules:
- name: gpu
  plugin: GPUShare
