"""Combines the rules in force into one verdict. Nothing here awaits, so each sees one state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from extender._cache.cluster import ClusterCache
from extender._cache.slots import Indexes
from extender._engine.rule import Rule
from extender._framework.policy import Mode, Policy
from extender._model.node import Node
from extender._model.pod import Pod
from extender._model.reasons import DRAINING_NODE, UNDECODABLE_POD, UNKNOWN_NODE

T = TypeVar("T")
N = TypeVar("N", int, NDArray[np.int32])

_CRITICAL = ("system-node-critical", "system-cluster-critical")


class Refusals(NamedTuple):
    """The nodes that one rule refused, as positions among those offered."""

    rule: Rule
    positions: Indexes
    codes: NDArray[np.uint8]


@dataclass
class Filtered:
    slots: Indexes
    feasible: NDArray[np.bool_]
    barred: dict[int, str] = field(default_factory=dict)  # by position; no eviction would help
    refused: list[Refusals] = field(default_factory=list)
    audited: list[Refusals] = field(default_factory=list)

    def select(self, offered: Sequence[T]) -> Sequence[T]:
        return offered if self.feasible.all() else list(compress(offered, self.feasible.tolist()))

    def failed_nodes(self, names: Sequence[str]) -> dict[str, str]:
        failed: dict[str, str] = {}
        for rule, positions, codes in self.refused:
            reasons = map(rule.reasons.__getitem__, codes.tolist())
            failed.update(zip(map(names.__getitem__, positions.tolist()), reasons, strict=True))
        return failed

    def unresolvable_nodes(self, names: Sequence[str]) -> dict[str, str]:
        return {names[position]: reason for position, reason in self.barred.items()}


class Engine:
    """Callers lift the candidate itself out of the cache first, with `ClusterCache.without`."""

    def __init__(self, cache: ClusterCache, now: Callable[[], float]) -> None:
        self.cache = cache
        self.now = now
        self.rules: list[Rule] = []

    def apply(self, policy: Policy) -> None:
        """Switch to a policy in one step. A rule that has not changed keeps its state and feeds."""
        current = {rule.name: rule for rule in self.rules}
        self.rules = [
            kept
            if (kept := current.get(spec.entry.name)) and kept.spec == spec
            else Rule(spec, self.cache, self.now)
            for spec in policy
        ]
        self.cache.set_listeners([rule.host for rule in self.rules])

    def exemption(self, pod: Pod) -> str | None:
        if pod.owner is not None and pod.owner.kind == "DaemonSet":
            return "it belongs to a DaemonSet"
        name = pod.priority_class_name
        known = self.cache.priority_classes.get(name)
        if name in _CRITICAL or (known and known.annotations.get("kube-extender/exempt") == "true"):
            return f"its PriorityClass {name} is exempt"
        return None

    def rules_for(self, pod: Pod, mode: Mode) -> list[Rule]:
        """The rules of this mode that the pod is subject to."""
        if self.exemption(pod):
            return []
        return [rule for rule in self.rules if rule.mode == mode and rule.applies_to(pod)]

    def bar(self, pod: Pod, node: Node | None) -> str | None:
        """Why the node is out of the question, before any rule is asked."""
        if node is None:
            return UNKNOWN_NODE
        if self.cache.has_undecodable_pod(node):
            return UNDECODABLE_POD
        tolerated = all(any(t.tolerates(taint) for t in pod.tolerations) for taint in node.draining)
        return None if tolerated or self.exemption(pod) else DRAINING_NODE

    def check(self, pod: Pod, node_name: str) -> str | None:
        """Why the pod may not go on one node, computed afresh."""
        node = self.cache.nodes.get(node_name)
        if (reason := self.bar(pod, node)) or node is None:
            return reason
        refusals = (rule.refusal(pod, node) for rule in self.rules_for(pod, "enforce"))
        return next(filter(None, refusals), None)

    def filter(self, pod: Pod, slots: Indexes) -> Filtered:
        """What `check` gives for each slot, and what the audit rules would refuse of the rest."""
        result = Filtered(slots, self.cache.slots.ordinary.take(slots))
        for position in (~result.feasible).nonzero()[0].tolist():
            if reason := self.bar(pod, self.cache.slots.nodes.get(slots[position])):
                result.barred[position] = reason
            else:
                result.feasible[position] = True
        positions = result.feasible.nonzero()[0]
        remaining = slots.take(positions)
        for rule in self.rules_for(pod, "enforce"):
            codes = rule.refusals(pod, remaining)
            if len(refused := codes.nonzero()[0]):
                result.refused.append(Refusals(rule, positions[refused], codes[refused]))
                result.feasible[positions[refused]] = False
                positions, remaining = positions[codes == 0], remaining[codes == 0]
        for rule in self.rules_for(pod, "audit"):
            codes = rule.refusals(pod, remaining)
            if len(refused := codes.nonzero()[0]):
                result.audited.append(Refusals(rule, positions[refused], codes[refused]))
        return result

    def score(self, pod: Pod, node: Node) -> int:
        """From 0 to 10: the weighted mean of the rules' scores, computed afresh."""
        rules = self._scoring(pod)
        total = sum(rule.weight * rule.score(pod, node) for rule in rules)
        return _tenths(total, rules)

    def scores(self, pod: Pod, slots: Indexes) -> NDArray[np.int32]:
        """What `score` gives for each slot, and 0 for a node that is not known."""
        rules = self._scoring(pod)
        total = np.zeros(len(slots), np.int32)
        for rule in rules:
            total += rule.scores(pod, slots) * np.int32(rule.weight)
        total[slots == 0] = 0
        return _tenths(total, rules)

    def _scoring(self, pod: Pod) -> list[Rule]:
        return [rule for rule in self.rules if rule.scores_nodes and rule.applies_to(pod)]


def _tenths(total: N, rules: list[Rule]) -> N:
    weights = sum(rule.weight for rule in rules) or 1
    return (total + 5 * weights) // (10 * weights)
