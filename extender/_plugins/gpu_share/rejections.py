"""Nodes whose kubelet fails GPU pods at admission, as when its device plugin is broken.

Such a node looks empty, so every replacement would go there too. But a pod can be rejected for a
fault of its own. So the node is closed only to the workload that has failed there, and is the last
choice of the others.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from extender import Pod
from extender._plugins.gpu_share import hami

REJECTED = "the node's kubelet has rejected this workload's last GPU pods"

_TO_AVOID, _TO_CLOSE = 2, 3  # rejections
_REMEMBERED, _CLOSED_FOR = 600, 60  # seconds
_MAX_PER_NODE = 32

Workload = tuple[str, str]  # its namespace, and the UID of its controller if it has one


class _Owner(msgspec.Struct):
    uid: str = ""
    controller: bool = False


class _Metadata(msgspec.Struct, rename="camel"):
    uid: str
    namespace: str
    annotations: dict[str, str] = {}
    owner_references: tuple[_Owner, ...] = ()


class _Spec(msgspec.Struct, rename="camel"):
    node_name: str = ""


class _Status(msgspec.Struct, rename="camel"):
    reason: str = ""
    container_statuses: tuple[Any, ...] = ()


class FailedPod(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status

    def __post_init__(self) -> None:
        """A cluster may keep thousands of them."""
        notes = self.metadata.annotations
        kept = notes.keys() & {hami.BIND_TIME, hami.BIND_PHASE}
        self.metadata.annotations = {key: notes[key] for key in kept}
        self.status.container_statuses = (None,) * len(self.status.container_statuses)

    @property
    def was_rejected(self) -> bool:
        served = self.metadata.annotations.get(hami.BIND_PHASE) == "success"
        never_ran = not (served or self.status.reason or self.status.container_statuses)
        return never_ran or self.status.reason == "UnexpectedAdmissionError"


class _Rejection(NamedTuple):
    time: float  # of the bind, which every replica reads alike, even one that starts later
    workload: Workload


class Rejections:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._by_node: dict[str, dict[str, _Rejection]] = {}  # and by the pod's UID
        self._avoided: dict[str, float] = {}  # by node, until when
        self._closed: dict[Workload, dict[str, float]] = {}  # likewise

    def is_avoided(self, node: str) -> bool:
        return node in self._avoided and self._now() < self._avoided[node]

    def closes(self, node: str, pod: Pod) -> bool:
        return node in self._avoided and node in self.closed_to(pod)

    def closed_to(self, pod: Pod) -> frozenset[str]:
        nodes = self._closed.get((pod.namespace, pod.owner.uid if pod.owner else ""), {})
        return frozenset(node for node, until in nodes.items() if self._now() < until)

    def expires(self, node: str) -> float:
        """When it is no longer avoided."""
        return self._avoided[node] if self.is_avoided(node) else math.inf

    def on_change(self, old: FailedPod | None, new: FailedPod | None) -> None:
        """A rejection is remembered after its pod is deleted."""
        if new is None or not new.was_rejected:
            return
        meta, now = new.metadata, self._now()
        stamp = meta.annotations.get(hami.BIND_TIME, "")
        if stamp.isdecimal() and abs(now - float(stamp)) < _REMEMBERED:
            owner = next((each.uid for each in meta.owner_references if each.controller), "")
            rejection = _Rejection(min(float(stamp), now), (meta.namespace, owner))
            self._by_node.setdefault(new.spec.node_name, {}).setdefault(meta.uid, rejection)
            self._review(since=now - _REMEMBERED)

    def _review(self, since: float) -> None:
        known, self._by_node, self._avoided, self._closed = self._by_node, {}, {}, {}
        for node, rejections in known.items():
            recent = sorted((each, uid) for uid, each in rejections.items() if each.time > since)
            if recent := recent[-_MAX_PER_NODE:]:
                self._by_node[node] = {uid: each for each, uid in recent}
            if len(recent) >= _TO_AVOID:
                self._avoided[node] = recent[-_TO_AVOID][0].time + _REMEMBERED
            times = defaultdict(list)
            for each, _ in recent:
                times[each.workload].append(each.time)
            for workload, own in times.items():
                if len(own) >= _TO_CLOSE:
                    self._closed.setdefault(workload, {})[node] = own[-1] + _CLOSED_FOR
