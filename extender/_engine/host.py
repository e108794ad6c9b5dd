"""Hosts one plugin: shows it the nodes that its rule selects, and contains its exceptions.

A failure costs only this rule's verdicts, on the nodes whose counts it may have spoilt.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from msgspec.structs import replace

from extender._cache.cluster import ClusterCache
from extender._cache.listener import Listener
from extender._engine.arrays.domains import Domains
from extender._engine.arrays.slots import NodeSlots
from extender._engine.groups import Groups
from extender._framework.feeds import build_with_feeds
from extender._framework.plugin import Gauge, Handle, Plugin, overrides
from extender._framework.policy import Match, RuleSpec
from extender._model.frozen import Amounts, FrozenMap
from extender._model.node import Node
from extender._model.pod import Pod
from extender._telemetry import metrics
from extender._telemetry.logs import Logger, LogThrottle, describe

T = TypeVar("T")

PluginEvent = Callable[[Pod | Node, str, str], None]  # with a warning's reason and message


class Failed:
    """Stands for a verdict that the plugin could not give."""


FAILED = Failed()


@dataclass(frozen=True)
class Surroundings:
    """What the engine lends to each of its rules."""

    cache: ClusterCache
    slots: NodeSlots
    now: Callable[[], float]
    log: Logger
    on_failure: Callable[[BaseException], None]
    on_event: PluginEvent


class PluginHost(Listener):
    def __init__(self, spec: RuleSpec, surroundings: Surroundings) -> None:
        self.name = spec.entry.name
        self.plugin: Plugin[Any]
        self.plugin, self.feeds = build_with_feeds(spec.build_plugin)
        self.handle = self.plugin._handle = Handle(
            surroundings.now, self.matches, self._warn, self._actual_pod
        )
        self.domains = Domains(surroundings.slots)
        self.labels = {"rule": self.name, "plugin": spec.entry.plugin}
        self.failed_nodes: dict[str, str] = {}  # with what `domain` or `node_added` raised
        self.on_failed_node: Callable[[Node, str], None] = lambda node, error: None
        self._match = spec.entry.match or Match()
        self._surroundings, self._cache = surroundings, surroundings.cache
        self._excluded = set(filter(self._excludes, self._cache.namespaces))
        self._scopes: dict[str, Hashable] = {}  # by node: whose counts its pods are part of
        self._uncounted: dict[Hashable, set[str]] = {}  # by scope: the pods that the plugin missed
        self._failures = LogThrottle(interval=60)
        self._events = LogThrottle(interval=3600)
        self._grouped = overrides(spec.plugin, "group")
        self._groups = Groups(self.group, self._counted)
        self._what_ifs = 0  # how many are under way
        self._lifted: dict[str, Pod] = {}  # by UID: the pods that those have taken out
        for feed in self.feeds.values():
            feed._subscribe(self._feed_changed)

    def matches(self, pod: Pod) -> bool:
        selector = self._match.pod_selector
        return pod.namespace not in self._excluded and (
            selector is None or selector.matches(pod.labels)
        )

    def governs(self, node: Node) -> bool:
        return node.name in self._scopes

    def governs_all(self, nodes: Sized) -> bool:
        return len(self._scopes) == len(nodes)

    def filter(self, pod: Pod, node: Node) -> str | Failed | None:
        if (self._uncounted or self.failed_nodes) and self._damage(node):
            return FAILED
        try:
            reason = self.plugin.filter(pod, node)
            if reason is None or (isinstance(reason, str) and reason):
                return reason
            raise TypeError(f"filter must return a reason or None, not {reason!r}")
        except BaseException as error:
            self.report("filter", error, pod, node)
            return FAILED

    def score(self, pod: Pod, node: Node) -> float:
        if node.name in self.failed_nodes:
            return 0
        try:
            if 0 <= (score := self.plugin.score(pod, node)) <= 100:
                return float(score)
            if not math.isfinite(score):
                raise ValueError(f"score must return a number, not {score}")
            return 0 if score < 0 else 100
        except BaseException as error:
            self.report("score", error, pod, node)
            return 0

    def picks_node(self, pod: Pod) -> bool:
        try:
            return bool(self.plugin.picks_node(pod))
        except BaseException as error:
            self.report("picks_node", error, pod)
            return False

    def figures(self, pod: Pod, node: Node) -> str | None:
        if cause := self._stale_feed() or self._damage(node):
            return cause
        try:
            self.plugin.filter(pod, node)  # if that raises, its exception is the explanation
            figures = self.plugin.figures(pod, node)
            return None if figures is None else str(figures)
        except BaseException as error:
            return describe(error)

    def allocate(self, pod: Pod, node: Node) -> Mapping[str, str] | Failed:
        try:
            annotations = dict(self.plugin.allocate(pod, node))
            if all(isinstance(text, str) for item in annotations.items() for text in item):
                return annotations
            raise TypeError(f"allocate must return text for text, not {annotations!r}")
        except BaseException as error:
            self.report("allocate", error, pod, node)
            return FAILED

    def needs_allocation(self, pod: Pod) -> bool:
        try:
            return bool(self.plugin.needs_allocation(pod))
        except BaseException as error:
            self.report("needs_allocation", error, pod)
            return False

    def filter_unallocated(self, pod: Pod, node: Node) -> str | None:
        try:
            reason = self.plugin.filter_unallocated(pod, node)
            return str(reason) if reason else None
        except BaseException as error:  # a failure never affects what the rule does not match
            self.report("filter_unallocated", error, pod, node)
            return None

    def shape(self, pod: Pod) -> Hashable | None:
        """It includes the pod's group."""
        if self.feeds and self._stale_feed():
            return ()  # the plugin is not asked, so all pods fare alike
        try:
            hash(shape := self.plugin.shape(pod))
            return (shape, self.group(pod)) if self._grouped and shape is not None else shape
        except BaseException as error:
            self.report("shape", error, pod)
            return None

    def group(self, pod: Pod) -> Hashable | None:
        if not self._grouped:
            return None
        try:
            hash(group := self.plugin.group(pod))
            return group
        except BaseException as error:
            self.report("group", error, pod)
            return None

    def group_pods(self, pod: Pod) -> list[Pod]:
        """The others that count in the pod's group, on any node, reservations and holds too."""
        if (group := self.group(pod)) is None:
            return []
        return [each for each in self._groups.members(group) if each.uid != pod.uid]

    def group_generation(self, pod: Pod) -> int:
        return 0 if (group := self.group(pod)) is None else self._groups.generation(group)

    def victim_cost(self, pod: Pod) -> float:
        """Finite, and never below 0."""
        try:
            if 0 <= (cost := self.plugin.victim_cost(pod)) < math.inf:
                return float(cost)
            raise ValueError(f"victim_cost must return a finite number from 0, not {cost}")
        except BaseException as error:
            self.report("victim_cost", error, pod)
            return 0

    def fresh_node(self, node: Node) -> Node:
        if not overrides(type(self.plugin), "fresh_node"):
            return node
        try:
            fresh = self.plugin.fresh_node(node)
            annotations, allocatable = FrozenMap(fresh.annotations), Amounts(fresh.allocatable)
            return replace(node, annotations=annotations, allocatable=allocatable)
        except BaseException as error:
            self.report("fresh_node", error, node=node)
            return node

    def expires(self, node: Node) -> float:
        try:
            return float(self.plugin.expires(node))
        except BaseException as error:
            self.report("expires", error, node=node)
            return -math.inf

    def rows(self) -> list[dict[str, str | float]]:
        return self._listed("report", _plain_row)

    def group_rows(self) -> list[dict[str, str | float]]:
        return self._listed("report_groups", _plain_row)

    def usage(self) -> Iterator[tuple[str, str, float, float]]:
        """Node, resource, use and capacity."""
        nodes = self._cache.nodes.values() if overrides(type(self.plugin), "usage") else ()
        for node in (each for each in nodes if self.governs(each) and not self._damage(each)):
            try:
                items = self.plugin.usage(node).items()
                found = [(node.name, str(k), float(used), float(of)) for k, (used, of) in items]
            except BaseException as error:
                self.report("usage", error, node=node)
            else:
                yield from found

    def gauges(self) -> list[Gauge]:
        return self._listed("gauges", _plain_gauge)

    def failed_on(self, node_name: str) -> bool:
        return node_name in self.failed_nodes

    def begin_what_if(self) -> None:
        self._what_ifs += 1
        self.domains.checkpoint()
        self._groups.checkpoint()

    def end_what_if(self) -> None:
        """Its changes have been undone."""
        self._what_ifs -= 1
        if not self._what_ifs:
            self._lifted.clear()
        self.domains.roll_back()
        self._groups.roll_back()

    def node_added(self, node: Node) -> None:
        if self._match.node_selector and not self._match.node_selector.matches(node.labels):
            return
        domain: Hashable = object()
        try:
            hash(declared := self.plugin.domain(node))
            domain = declared
            self.plugin.node_added(node)
        except BaseException as error:
            self.report("node_added", error, node=node)
            self.failed_nodes[node.name] = describe(error)
            self.on_failed_node(node, describe(error))
        self._scopes[node.name] = object() if node.draining else domain
        self.domains.enter(node, domain, apart=bool(node.draining) or self.failed_on(node.name))

    def node_removed(self, node: Node) -> None:
        if self.governs(node):
            self.domains.leave(node)
            del self._scopes[node.name]
            if self.failed_nodes.pop(node.name, None) is None:
                try:
                    self.plugin.node_removed(node)
                except BaseException as error:
                    self._report_hook("node_removed", error, None, node)

    def pod_added(self, pod: Pod, node: Node) -> None:
        if self._grouped:
            self._groups.add(pod)
        if node.name not in self._scopes:
            self._tell_of_outsider("outside_pod_added", pod, node)
            return
        self.domains.touch(node.name)
        if node.name not in self.failed_nodes:
            try:
                self.plugin.pod_added(pod, node)
                return
            except BaseException as error:
                self._report_hook("pod_added", error, pod, node)
        elif not self.matches(pod):
            return
        self._uncounted.setdefault(self._scopes[node.name], set()).add(pod.uid)

    def pod_removed(self, pod: Pod, node: Node) -> None:
        if self._what_ifs:
            self._lifted[pod.uid] = pod
        if self._grouped:
            self._groups.remove(pod)
        if node.name not in self._scopes:
            self._tell_of_outsider("outside_pod_removed", pod, node)
            return
        self.domains.touch(node.name)
        if pod.uid in (uncounted := self._uncounted.get(self._scopes[node.name], set())):
            uncounted.remove(pod.uid)
            if not uncounted:
                del self._uncounted[self._scopes[node.name]]
        elif node.name not in self.failed_nodes:
            try:
                self.plugin.pod_removed(pod, node)
            except BaseException as error:
                self._report_hook("pod_removed", error, pod, node)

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

    def report(
        self, method: str, error: BaseException, pod: Pod | None = None, node: Node | None = None
    ) -> None:
        """Even sys.exit() in a plugin is only that plugin's failure."""
        if isinstance(error, KeyboardInterrupt):
            raise error
        self._surroundings.on_failure(error)
        metrics.PLUGIN_ERRORS.labels(**self.labels).inc()
        if self._failures.should_log((method, type(error).__name__)):
            self._surroundings.log.error(
                "Plugin failed",
                **self.labels,
                method=method,
                pod=pod.key if pod else None,
                node=node.name if node else None,
                err=describe(error),
                exc_info=error,
            )

    def _report_hook(self, method: str, error: BaseException, pod: Pod | None, node: Node) -> None:
        self.domains.abandon_checkpoints()  # a what-if may now leave a trace after all
        self._groups.abandon_checkpoints()
        self.report(method, error, pod, node)

    def _tell_of_outsider(self, hook: str, pod: Pod, node: Node) -> None:
        if self._grouped:
            try:
                getattr(self.plugin, hook)(pod, node)
            except BaseException as error:
                self._report_hook(hook, error, pod, node)

    def _actual_pod(self, key: str, node: Node) -> Pod | None:
        cache = self._cache
        for pod in (*node.pods, *self._lifted.values()):
            if pod.key == key and cache.is_bound(pod.uid):
                return bound if (bound := cache.placed[pod.uid]).node_name == node.name else None
        return next((pod for pod in cache.pending.values() if pod.key == key), None)

    def _counted(self) -> Iterator[Pod]:
        return (pod for node in self._cache.nodes.values() for pod in node.pods)

    def _feed_changed(self) -> None:
        self.domains.touch_all()
        self._groups.regroup()

    def _warn(self, subject: Pod | Node, reason: str, message: str) -> None:
        """Hooks run again at each update of a node, and for what never happens."""
        if not self._what_ifs and self._events.should_log((subject.uid, reason, message)):
            self._surroundings.on_event(subject, reason, f"Rule {self.name}: {message}")

    def _stale_feed(self) -> str | None:
        for name, feed in self.feeds.items():
            if reason := feed._status().not_ready_reason:
                return f"feed {name}: {reason}"
        return None

    def _damage(self, node: Node) -> str | None:
        if self._scopes[node.name] in self._uncounted and node.name not in self.failed_nodes:
            return "a hook raised, so a pod there is not counted; see the log"
        return self.failed_nodes.get(node.name)

    def _excludes(self, name: str) -> bool:
        """A namespace that we have not seen yet is taken to match, so no pod slips past a cap."""
        selector, namespace = self._match.namespace_selector, self._cache.namespaces.get(name)
        return bool(selector and namespace and not selector.matches(namespace.labels))

    def _listed(self, method: str, plain: Callable[[Any], T]) -> list[T]:
        try:
            items: Iterable[Any] = getattr(self.plugin, method)()
            return list(map(plain, items))
        except BaseException as error:
            self.report(method, error)
            return []


def _plain_row(row: Mapping[str, object]) -> dict[str, str | float]:
    return {str(k): v if isinstance(v, int | float) else str(v) for k, v in row.items()}


def _plain_gauge(gauge: Gauge) -> Gauge:
    name, meaning, value, labels, foreign = gauge
    _check_names(name, *labels)
    if type(labels) is not dict or set(map(type, labels.values())) - {str}:
        labels = {key: str(text) for key, text in labels.items()}
    return Gauge(name, str(meaning), float(value), labels.copy(), bool(foreign))


@lru_cache(maxsize=256)  # a plugin may have the same gauges for thousands of devices
def _check_names(*names: str) -> None:
    if not all(name.isascii() and name.isidentifier() for name in names):
        raise ValueError(f"{names[0]!r} and its labels must be named with letters, digits and _")
