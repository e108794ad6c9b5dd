"""Tries a policy on a copy of a cluster, with the real kube-scheduler and the real extender.

documents → snapshot (or live) → cluster: the copy, restored into a sandbox
documents → workloads → apply → rollout: what is asked for, and which pods stay
controllers, admission, quotas: the pods to place
placement: submits them, and stands in for kubelets, volumes and budgets until nothing moves
run → result
"""
