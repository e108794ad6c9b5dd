"""Hosts one plugin: shows it the nodes that its rule selects, and contains its exceptions."""

import math
from collections.abc import Callable, Hashable
from typing import Any

from extender._cache.cluster import ClusterCache
from extender._cache.listener import RegistrationError
from extender._engine.arrays.memo import Domains
from extender._framework.plugin import Handle, Plugin, overrides
from extender._framework.policy import Match, RuleSpec
from extender._model.node import Node
from extender._model.pod import Pod
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle, describe, log

FAILED = "its plugin failed"


class PluginHost:
    """A listener of the cache."""

    def __init__(self, spec: RuleSpec, cache: ClusterCache, now: Callable[[], float]) -> None:
        self.plugin: Plugin[Any] = spec.build_plugin()
        self.plugin._handle = Handle(now, self.matches)
        self.domains = Domains(cache.slots)
        self.on_failure: Callable[[Exception], None] = lambda error: None
        self._labels = {"rule": spec.entry.name, "plugin": spec.entry.plugin}
        self._match = spec.entry.match or Match()
        self._cache = cache
        self._can_expire = overrides(spec.plugin, "expires")
        self._excluded = set(filter(self._excludes, cache.namespaces))
        self._uncounted: dict[int, set[str]] = {}  # by domain, the pods that pod_added raised on
        self._failures = LogThrottle(interval=60)

    def matches(self, pod: Pod) -> bool:
        selector = self._match.pod_selector
        return pod.namespace not in self._excluded and (
            selector is None or selector.matches(pod.labels)
        )

    def governs(self, node: Node) -> bool:
        return node.name in self.domains.by_node

    def filter(self, pod: Pod, node: Node) -> str | None:
        if self._uncounted and self.domains.by_node[node.name] in self._uncounted:
            return FAILED
        try:
            reason = self.plugin.filter(pod, node)
            if reason is None or (isinstance(reason, str) and reason):
                return reason
            raise TypeError(f"filter must return a reason or None, not {reason!r}")
        except Exception as error:
            self._report("filter", error, pod, node)
            return FAILED

    def score(self, pod: Pod, node: Node) -> int:
        try:
            score = round(self.plugin.score(pod, node))
            return 0 if score < 0 else 100 if score > 100 else score
        except Exception as error:
            self._report("score", error, pod, node)
            return 0

    def figures(self, pod: Pod, node: Node) -> str | None:
        if self._uncounted and self.domains.by_node[node.name] in self._uncounted:
            return "pod_added raised on a pod there; see the log"
        try:
            self.plugin.filter(pod, node)  # if that raises, its exception is the explanation
            figures = self.plugin.figures(pod, node)
            return None if figures is None else str(figures)
        except Exception as error:
            return describe(error)

    def shape(self, pod: Pod) -> Hashable | None:
        try:
            hash(shape := self.plugin.shape(pod))
            return shape
        except Exception as error:
            self._report("shape", error, pod)
            return None

    def expires(self, node: Node) -> float:
        if node.draining:  # it is judged apart from its domain, whose changes we would miss
            return -math.inf
        try:
            return float(self.plugin.expires(node)) if self._can_expire else math.inf
        except Exception as error:
            self._report("expires", error, node=node)
            return -math.inf

    def node_added(self, node: Node) -> None:
        if self._match.node_selector and not self._match.node_selector.matches(node.labels):
            return
        try:
            hash(domain := object() if node.draining else self.plugin.domain(node))
            self.plugin.node_added(node)
        except Exception as error:
            self._report("node_added", error, node=node)
            raise RegistrationError(f"rule {self._labels['rule']}: {describe(error)}") from error
        self.domains.enter(node, domain)

    def node_removed(self, node: Node) -> None:
        if self.governs(node):
            self.domains.leave(node)
            try:
                self.plugin.node_removed(node)
            except Exception as error:
                self._report("node_removed", error, node=node)

    def pod_added(self, pod: Pod, node: Node) -> None:
        if domain := self.domains.by_node.get(node.name):
            self.domains.generations[domain] += 1
            try:
                self.plugin.pod_added(pod, node)
            except Exception as error:
                self._uncounted.setdefault(domain, set()).add(pod.uid)
                self._report("pod_added", error, pod, node)

    def pod_removed(self, pod: Pod, node: Node) -> None:
        if domain := self.domains.by_node.get(node.name):
            self.domains.generations[domain] += 1
            if pod.uid in self._uncounted.get(domain, ()):
                self._uncounted[domain].remove(pod.uid)
                if not self._uncounted[domain]:
                    del self._uncounted[domain]
                return
            try:
                self.plugin.pod_removed(pod, node)
            except Exception as error:
                self._report("pod_removed", error, pod, node)

    def namespace_changed(self, name: str) -> None:
        if self._excludes(name) == (name in self._excluded):
            return
        nodes = self._cache.nodes.values()
        affected = [(pod, node) for node in nodes for pod in node.pods if pod.namespace == name]
        for pod, node in affected:
            self.pod_removed(pod, node)
        self._excluded ^= {name}
        for pod, node in affected:
            self.pod_added(pod, node)

    def _excludes(self, name: str) -> bool:
        """A namespace that we have not seen yet is taken to match, so no pod slips past a cap."""
        selector, namespace = self._match.namespace_selector, self._cache.namespaces.get(name)
        return bool(selector and namespace and not selector.matches(namespace.labels))

    def _report(
        self, method: str, error: Exception, pod: Pod | None = None, node: Node | None = None
    ) -> None:
        self.on_failure(error)
        metrics.PLUGIN_ERRORS.labels(**self._labels).inc()
        if self._failures.should_log((method, type(error).__name__)):
            log.error(
                "Plugin failed",
                **self._labels,
                method=method,
                pod=pod.key if pod else None,
                node=node.name if node else None,
                err=describe(error),
                exc_info=error,
            )
