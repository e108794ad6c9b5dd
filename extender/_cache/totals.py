"""Cluster totals. Draining nodes are left out, so that a pod and its replacement count once."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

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
    def of(cls, nodes: Iterable[Node]) -> "Totals":
        totals = cls()
        for node in nodes:
            if node.draining:
                totals.draining.append(node)
                continue
            totals.nodes += 1
            totals.pods += len(node.pods)
            totals.allocatable.update(node.allocatable)
            totals.requests.update(node.requests)
            totals.limits.update(node.limits)
        totals.requests["pods"] = totals.pods
        return totals
