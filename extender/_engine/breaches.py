"""Finds where the pods that are already placed break a policy, for any plugin.

Each pod is lifted out, and the rule is asked about the node that it came from. The pod breaks the
rule if the rule objects and the pod is part of the cause: the plugin's figures differ with and
without it, or there are none. So a node that is merely full, or closed by others, is not reported.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from extender._cache.cluster import ClusterCache
from extender._engine.engine import Engine
from extender._engine.host import FAILED
from extender._engine.rule import Rule
from extender._model.node import Node
from extender._model.pod import Pod
from extender._model.reasons import plugin_text


@dataclass
class Breach:
    """Pods that break a rule together, such as one group in one zone."""

    reason: str
    figures: str | None  # those that the first pod would meet if it arrived now
    pods: list[Pod] = field(default_factory=list)


@dataclass
class Findings:
    rule: Rule
    judged: int = 0
    breaches: list[Breach] = field(default_factory=list)


def find_breaches(engine: Engine) -> list[Findings]:
    """Draining nodes and exempt pods are left out: no rule holds them to account."""
    cache = engine.cache
    pods = [pod for node in cache.nodes.values() if not node.draining for pod in node.pods]
    pods = [pod for pod in pods if not pod.decode_error and not engine.exemption(pod)]
    pods.sort(key=lambda pod: (-pod.created, pod.key))  # the newest is the one that overfilled
    findings = {rule: Findings(rule) for rule in engine.rules}
    groups = {rule: _Groups(rule, cache) for rule in engine.rules}
    for pod in pods:
        node = cache.nodes[pod.node_name]
        rules = [r for r in engine.rules if r.applies_to(pod) and r.host.governs(node)]
        for rule in rules:
            findings[rule].judged += 1
        for rule, reason, figures in _broken_by(pod, node, rules, cache):
            if not (breach := groups[rule].find(pod, reason, figures)).pods:
                findings[rule].breaches.append(breach)
            breach.pods.append(pod)
    for each in findings.values():
        each.breaches.sort(key=lambda breach: (-len(breach.pods), breach.pods[0].node_name))
    return list(findings.values())


def _broken_by(
    pod: Pod, node: Node, rules: list[Rule], cache: ClusterCache
) -> Iterator[tuple[Rule, str, str | None]]:
    with cache.without([pod.uid] if rules else []):
        objections = [
            (rule, plugin_text(objection), rule.host.figures(pod, node))
            for rule in rules
            if (objection := rule.objection(pod, node))
        ]
    for rule, reason, figures in objections:
        if reason == FAILED or figures is None or figures != rule.host.figures(pod, node):
            yield rule, reason, figures


class _Groups:
    """Pods are of one group if they are judged alike, or one shows in a neighbour's figures."""

    def __init__(self, rule: Rule, cache: ClusterCache) -> None:
        self._host, self._cache = rule.host, cache
        self._alike: dict[Hashable, Breach] = {}
        # By node and reason: the breaches whose first pod is there, with its figures in place.
        self._begun: dict[tuple[str, str], list[tuple[Breach, str | None]]] = defaultdict(list)

    def find(self, pod: Pod, reason: str, figures: str | None) -> Breach:
        """The pod's breach, which is empty if it is new."""
        if figures is None or reason == FAILED:
            kind: Hashable = None  # nothing tells groups apart
        elif (kind := self._host.shape(pod)) is None:
            kind = pod.uid
        key = self._host.domains.by_node[pod.node_name], reason, kind
        if key not in self._alike:
            self._alike[key] = self._join(pod, reason) or self._begin(pod, reason, figures)
        return self._alike[key]

    def _join(self, pod: Pod, reason: str) -> Breach | None:
        with self._cache.without([pod.uid]):
            for breach, figures in self._begun[pod.node_name, reason]:
                if self._figures(breach.pods[0]) != figures:
                    return breach
        return None

    def _begin(self, pod: Pod, reason: str, figures: str | None) -> Breach:
        breach = Breach(reason, figures)
        self._begun[pod.node_name, reason].append((breach, self._figures(pod)))
        return breach

    def _figures(self, pod: Pod) -> str | None:
        return self._host.figures(pod, self._cache.nodes[pod.node_name])
