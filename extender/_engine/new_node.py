"""What the rules demand of a new node: the labels that it must not have, and how large it must be.

No plugin declares its domains or its headroom, so they are found by trial: an empty copy of an
existing node is judged, then with each of its labels changed, and with more or less of a resource.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from extender._engine.engine import Engine
from extender._model.filters import HOSTNAME
from extender._model.frozen import Amounts, FrozenMap
from extender._model.node import Node
from extender._model.pod import Pod

ZONE, INSTANCE_TYPE = "topology.kubernetes.io/zone", "node.kubernetes.io/instance-type"
NEW = "kube-extender-new"
_MAX_TEMPLATES, _MAX_VALUES = 30, 100
_MI = 2**20

Requirements = list[dict[str, Any]]  # as in a node selector term


class _Scale(NamedTuple):
    least: int  # no node has less, and a plugin may divide by it
    most: int  # no cloud sells more
    step: int


_BYTES, _DEVICES = _Scale(128 * _MI, 2**45, _MI), _Scale(1, 1024, 1)
_SCALES = {"cpu": _Scale(100, 1_024_000, 10), "memory": _BYTES, "ephemeral-storage": _BYTES}


class Demands(NamedTuple):
    labels: Requirements
    requests: Mapping[str, int]  # where the rules want more room than the pod itself requests


def demands_on_new_node(engine: Engine, pod: Pod, like: Iterable[Node]) -> Demands | None:
    """None if no new node like these would help, however large."""
    # On a cloud, nodes of one instance type differ by some kilobytes of memory.
    kinds = {(n.labels.get(INSTANCE_TYPE, n.allocatable), n.labels.get(ZONE)): n for n in like}
    nodes = list(kinds.values())[:_MAX_TEMPLATES]
    return _demands([_Template(engine, pod, engine.fresh_node(node)) for node in nodes])


def demands_on_first_node(engine: Engine, pod: Pod) -> Demands | None:
    """Where no node shows what the pod's would be like, so nothing is known of its devices."""
    other = next(iter(engine.cache.nodes.values()), Node(name=NEW))
    labels = {key: value for key, value in other.labels.items() if key != INSTANCE_TYPE}
    amounts = Amounts({name: _scale(name).most for name in ("cpu", "memory", *pod.requests)})
    node = Node(name=NEW, labels=FrozenMap(labels), allocatable=amounts)
    if expects_devices(engine, pod, replace(node, labels=FrozenMap())):
        return None  # a plugin refuses it on a node of which it knows nothing, and so on any
    labels |= pod.spec.node_selector
    node = replace(node, labels=FrozenMap(labels), allocatable=Amounts(amounts, pods=110))
    return _demands([_Template(engine, pod, node, has_devices=False)])


def expects_devices(engine: Engine, pod: Pod, node: Node) -> bool:
    """Whether the node is one on which a plugin would have to allocate something to the pod."""
    # Without the devices that it lists: a plugin may refuse it for those of another device plugin.
    native = Amounts({name: n for name, n in node.allocatable.items() if "/" not in name})
    node = replace(node, allocatable=native)
    hosts = (rule.host for rule in engine.rules_for(pod) if rule.allocates)
    return any(host.needs_allocation(pod) and host.filter_unallocated(pod, node) for host in hosts)


def accepts_when_empty(engine: Engine, pod: Pod, node: Node) -> bool:
    return _Template(engine, pod, engine.fresh_node(node)).accepts({}, {})


def devices_lacking(engine: Engine, pod: Pod, node: Node) -> list[str]:
    """The extended resources that the pod needs, and that the node does not list, or not yet."""
    needed = (
        n for n, amount in pod.requests.items() if amount and "/" in n and not node.allocatable[n]
    )
    lacking = [name for name in needed if name not in engine.unadvertised_resources]
    allocatable = engine.fresh_node(node).allocatable if lacking else node.allocatable
    return [name for name in lacking if not allocatable[name]]


def none_of(key: str, values: Iterable[str]) -> Requirements:
    listed = sorted(set(values) - {""})
    return [{"key": key, "operator": "NotIn", "values": listed}] if listed else []


@dataclass
class _Template:
    engine: Engine
    pod: Pod
    node: Node
    has_devices: bool = True

    def __post_init__(self) -> None:
        self.daemons = [
            replace(each, uid=f"{each.uid}/{NEW}", node_name=NEW)
            for each in self.node.pods
            if each.daemon
        ]
        names = sorted({"cpu", "memory", *self.pod.requests, *self.pod.limits})
        self.size = {name: size for name in names if (size := self.node.allocatable[name])}
        self.largest = {name: max(size, _scale(name).most) for name, size in self.size.items()}

    def accepts(self, changes: Mapping[str, str | None], size: Mapping[str, int]) -> bool:
        engine, pod = self.engine, self.pod
        labels = {**self.node.labels, HOSTNAME: NEW, **changes}
        node = replace(
            self.node,
            name=NEW,
            uid="",
            labels=FrozenMap({key: value for key, value in labels.items() if value is not None}),
            allocatable=Amounts({**self.node.allocatable, **size}),
            draining=(),
            leaving=False,
        )
        with engine.what_if(nodes=[node], pods=self.daemons):
            if self.has_devices:
                return engine.check(pod, NEW) is None
            rules = (rule for rule in engine.rules_for(pod) if not rule.allocates)
            return not any(rule.refusal(pod, engine.cache.nodes[NEW]) for rule in rules)

    def opening(self) -> dict[str, str] | None:
        """The label to change, if any, so that the rules accept it and are not merely escaped."""
        if self.accepts({}, {}) or self.accepts({}, self.largest):
            return {}
        labels = self.node.labels
        matches = [rule.spec.entry.match for rule in self.engine.rules_for(self.pod)]
        selectors = [match.node_selector for match in matches if match and match.node_selector]
        for key in labels:
            changed = {**labels, key: NEW}
            escapes = any(each.matches(labels) > each.matches(changed) for each in selectors)
            if not escapes and self.accepts({key: NEW}, self.largest):
                return {key: NEW}
        return None

    def least_requests(self, changes: Mapping[str, str], known: Mapping[str, int]) -> Amounts:
        """No less than is `known`. An autoscaler adds the requests of the daemons by itself."""
        taken = {name: sum(each.requests[name] for each in self.daemons) for name in self.size}
        least = {
            name: max(max(known.get(name, 0), self.pod.requests[name]) + used, _scale(name).least)
            for name, used in taken.items()
        }
        found = dict(known)
        if not self.accepts(changes, least):
            size = dict(self.size if self.accepts(changes, {}) else self.largest)
            for name in size:
                if not self.accepts(changes, size | {name: least[name]}):
                    size[name] = self._least(name, least[name], changes, size)
                    found[name] = size[name] - taken[name]
                else:
                    size[name] = least[name]
        return Amounts(found)

    def _least(
        self, name: str, refused: int, changes: Mapping[str, str], accepted: dict[str, int]
    ) -> int:
        step = _scale(name).step
        sizes = range(refused - refused % step + step, accepted[name], step)
        at = bisect_left(sizes, True, key=lambda n: self.accepts(changes, accepted | {name: n}))
        return sizes[at] if at < len(sizes) else accepted[name]

    def open_domains(self, key: str) -> Requirements:
        nodes = self.engine.cache.nodes.values()
        full = sorted({node.labels[key] for node in nodes if key in node.labels})
        if len(full) <= _MAX_VALUES:  # with more, each node is taken to have its own
            full = [value for value in full if not self.accepts({key: value}, self.largest)]
        needs_label = not self.accepts({key: None}, self.largest)
        return none_of(key, full) + [{"key": key, "operator": "Exists"}] * needs_label


def _demands(templates: Sequence[_Template]) -> Demands | None:
    opened = [(each, changes) for each in templates if (changes := each.opening()) is not None]
    if not opened:
        return None
    # A size that the cluster has is surely on sale, so another is asked for only if none will do.
    large_enough = [(each, changes) for each, changes in opened if each.accepts(changes, {})]
    requests: Mapping[str, int] = {}
    for template, changes in large_enough or opened:
        requests = template.least_requests(changes, requests)
    types = {each.node.labels.get(INSTANCE_TYPE, "") for each in templates}
    useful = {each.node.labels.get(INSTANCE_TYPE, "") for each, _ in large_enough}
    labels = none_of(INSTANCE_TYPE, types - useful)
    by_key = {key: template for template, changes in reversed(opened) for key in changes}
    for key in sorted(by_key):
        labels += by_key[key].open_domains(key)
    return Demands(labels, requests)


def _scale(resource: str) -> _Scale:
    return _SCALES.get(resource, _BYTES if resource.startswith("hugepages-") else _DEVICES)
