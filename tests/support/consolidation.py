"""A stand-in for the half of cluster-autoscaler that removes nodes. It knows of no extender."""

import json
from collections import Counter

from extender._model.node import decode_node
from extender._model.pod import decode_pod

KEEP = "cluster-autoscaler.kubernetes.io/safe-to-evict"
THRESHOLD = 0.5


def unneeded(nodes, pods):
    """The lightly used nodes that can all go at once, by CPU and node selector, tried in order."""
    cpu, on = Counter(), {each.name: [] for each in nodes}
    for pod in (each for each in pods if each.node_name in on):
        cpu[pod.node_name] += pod.requests["cpu"]
        on[pod.node_name].append(pod)
    light = [each for each in nodes if cpu[each.name] < THRESHOLD * each.allocatable["cpu"]]
    gone = []
    for node in light:
        leaving = [pod for pod in on[node.name] if not pod.daemon]
        if any(pod.annotations.get(KEEP) == "false" for pod in leaving):
            continue
        rest = [each for each in nodes if each is not node and each.name not in gone]
        trial, moves = cpu.copy(), []
        for pod in leaving:
            for other in rest:
                fits = trial[other.name] + pod.requests["cpu"] <= other.allocatable["cpu"]
                if fits and pod.spec.node_selector.items() <= other.labels.items():
                    trial[other.name] += pod.requests["cpu"]
                    moves.append((pod, other.name))
                    break
        if rest and len(moves) == len(leaving):
            gone.append(node.name)
            cpu = trial
            for pod, name in moves:
                on[name].append(pod)
    return gone


def scale_down(api):
    """One round: taints the unneeded nodes, drains and deletes them, and returns their names."""
    nodes = [decode_node(json.dumps(each).encode()) for each in api.list("Node")]
    pods = [
        decode_pod(json.dumps(p).encode(), lambda _: ["node_selector"]) for p in api.list("Pod")
    ]
    gone = unneeded(nodes, pods)
    taint = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
    for name in gone:
        api.patch("Node", name, {"spec": {"taints": [taint]}})
    for pod in (each for each in pods if each.node_name in gone):
        api.delete("Pod", pod.name, pod.namespace)
    for name in gone:
        api.delete("Node", name)
    return gone
