"""Turns what a running extender would survive or never notice into a failed test."""

from collections.abc import Sequence

from extender._cache.cluster import ClusterCache
from extender._cache.listener import Listener
from extender._engine.engine import Engine
from extender._engine.host import PluginHost
from extender._engine.rule import Rule
from extender._kube.events import EventRecorder
from extender._model.node import Node
from extender._model.pod import Pod


class BrokenPromiseError(AssertionError):
    """A remembered verdict differs from a fresh one."""


class WitnessCache(ClusterCache):
    """Collects the exceptions that its listeners contain, from their first hook on."""

    def __init__(self, events: EventRecorder) -> None:
        super().__init__(events)
        self.failures: list[Exception] = []

    def set_listeners(self, listeners: Sequence[Listener]) -> None:
        for host in listeners:
            if isinstance(host, PluginHost):
                host.on_failure = lambda error: self.failures.append(error)
        super().set_listeners(listeners)


def check_verdicts(engine: Engine, pod: Pod) -> None:
    """Ask each rule about each node twice: through its memory, and afresh."""
    cache = engine.cache
    with cache.without([pod.uid]):
        for rule in engine.rules:
            if rule.applies_to(pod):
                nodes = [node for node in cache.nodes.values() if rule.host.governs(node)]
                _check_rule(rule, pod, nodes)


def _check_rule(rule: Rule, pod: Pod, nodes: list[Node]) -> None:
    slots = rule.host.domains.slots.of([node.name for node in nodes])
    for node, code in zip(nodes, rule.refusals(pod, slots).tolist(), strict=True):
        _compare(rule, "filter", pod, node, rule.reasons[code] or None, rule.refusal(pod, node))
    if rule.scores_nodes:
        for node, score in zip(nodes, rule.scores(pod, slots).tolist(), strict=True):
            _compare(rule, "score", pod, node, score, rule.score(pod, node))


def _compare(rule: Rule, verdict: str, pod: Pod, node: Node, kept: object, fresh: object) -> None:
    if kept != fresh:
        raise BrokenPromiseError(
            f"{rule.spec.entry.plugin}.{verdict} gives {fresh!r} for pod {pod.key} on node"
            f" {node.name}, but {kept!r} was remembered: it depends on something that its"
            " shape(), domain() and expires() leave out"
        )
