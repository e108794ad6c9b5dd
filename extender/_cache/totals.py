"""Cluster totals. Draining nodes are left out, so that a pod and its replacement count once."""

from collections import Counter
from dataclasses import dataclass, field

from extender._cache.cluster import ClusterCache
from extender._model.node import Node


@dataclass
class Totals:
    nodes: int = 0
    pods: int = 0
    allocatable: Counter[str] = field(default_factory=Counter)
    requests: Counter[str] = field(default_factory=Counter)
    limits: Counter[str] = field(default_factory=Counter)
    draining: list[Node] = field(default_factory=list)

    @classmethod
    def of(cls, cache: ClusterCache) -> "Totals":
        totals = cls()
        for node in cache.nodes.values():
            if node.draining:
                totals.draining.append(node)
                continue
            totals.nodes += 1
            totals.pods += len(node.pods)
            totals.allocatable.update(node.allocatable)
            totals.requests.update(node.requests)
            totals.limits.update(node.limits)
        for uid, hold in cache.holds.items():  # no pod is there yet
            held_on = cache.nodes.get(hold.pod.node_name)
            if held_on and not held_on.draining and uid not in cache.placed:
                totals.pods -= 1
                totals.requests.subtract(hold.pod.requests)
                totals.limits.subtract(hold.pod.limits)
        totals.requests["pods"] = totals.pods
        return totals
