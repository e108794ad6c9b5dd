"""Builders of the smallest useful nodes and pods. The results are plain dicts, free to edit."""

from collections.abc import Mapping
from typing import Any

Manifest = dict[str, Any]

SCHEDULER_NAME = "extender-scheduler"


def node(
    name: str,
    *,
    cpu: str | int = 8,
    memory: str | int = "32Gi",
    pods: int = 110,
    resources: Mapping[str, str | int] | None = None,
    zone: str | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    **spec: object,
) -> Manifest:
    """A Ready node. Other keywords are fields of its spec, such as `taints`."""
    amounts = {"cpu": cpu, "memory": memory, "pods": pods, **(resources or {})}
    allocatable = {resource: str(amount) for resource, amount in amounts.items()}
    topology = {"topology.kubernetes.io/zone": zone} if zone else {}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, **topology, **(labels or {})},
            "annotations": dict(annotations or {}),
        },
        "spec": spec,
        "status": {
            "capacity": dict(allocatable),
            "allocatable": allocatable,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def pod(
    name: str,
    *,
    namespace: str = "default",
    node: str | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    requests: Mapping[str, str | int] | None = None,
    limits: Mapping[str, str | int] | None = None,
    scheduler: str = SCHEDULER_NAME,
    **spec: object,
) -> Manifest:
    """A pod of one container, already bound if `node` is given.

    Other keywords are fields of its spec, such as `priorityClassName` or `initContainers`.
    """
    container: dict[str, Any] = {
        "name": "main",
        "image": "registry.k8s.io/pause:3.10",
        "resources": {"requests": dict(requests or {}), "limits": dict(limits or {})},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": dict(labels or {}),
            "annotations": dict(annotations or {}),
        },
        "spec": {
            "schedulerName": scheduler,
            "containers": [container],
            # With no kubelet to confirm its end, an evicted pod would stay Terminating.
            "terminationGracePeriodSeconds": 0,
            **({"nodeName": node} if node else {}),
            **spec,
        },
    }
