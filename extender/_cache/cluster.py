"""The cluster as the verbs see it. The order of events never changes the result.

A pod is placed if it is bound and unfinished, or reserved. A placed pod counts on its node if that
node is registered; if it is bound and its node is not, it is parked as an orphan.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from extender._cache.listener import Listener, RegistrationError
from extender._cache.nodes import NodeRegistry
from extender._kube.events import EventRecorder, Subject
from extender._model.metadata import Metadata
from extender._model.node import Node
from extender._model.pod import Pod
from extender._telemetry.logs import log


@dataclass(eq=False)
class Reservation:
    pod: Pod  # as if bound; its resourceVersion is the Binding's precondition
    since: float = field(default_factory=time.monotonic)


class ClusterCache:
    def __init__(self, events: EventRecorder) -> None:
        self._registry = NodeRegistry()
        self.nodes: Mapping[str, Node] = self._registry.nodes
        self.slots = self._registry.slots
        self.rejected: dict[str, str] = {}  # node name to why its registration failed
        self.placed: dict[str, Pod] = {}  # this and the next three are keyed by UID
        self.pending: dict[str, Pod] = {}
        self.reservations: dict[str, Reservation] = {}
        self.orphans: dict[str, float] = {}  # when it was parked
        self.namespaces: dict[str, Metadata] = {}
        self.priority_classes: dict[str, Metadata] = {}
        self.started = False
        self._known_nodes: dict[str, Node] = {}
        self._events = events

    def start(self) -> Iterator[None]:
        """Register all nodes once the first lists are in. Events may arrive at each yield."""
        for name in list(self._known_nodes):
            if name in self._known_nodes and name not in self.nodes:
                self._register(self._known_nodes[name])
            yield
        for name in self._known_nodes.keys() - self.nodes.keys() - self.rejected.keys():
            self._register(self._known_nodes[name])
        self.started = True
        for name in sorted(self._registry.residents.keys() - self.nodes.keys()):
            self._review_orphans(name)
        log.info(
            "Registered nodes",
            nodes=len(self.nodes),
            pods=len(self.placed) - len(self.orphans),
            orphans=len(self.orphans),
        )

    def on_node(self, old: Node | None, new: Node | None) -> None:
        if new is not None:
            if old is None or new.name in self.rejected or _differs(old, new):
                self._update_node(new)
        elif old is not None:
            self._delete_node(old)

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and not new.node_name and not new.finished:
            self.pending[new.uid] = new  # this may predate our Binding, so a reservation stays
        elif (pod := new or old) is not None:
            bound = new if new is not None and not new.finished else None
            self.pending.pop(pod.uid, None)
            self.reservations.pop(pod.uid, None)
            self._place(pod.uid, bound)
            if bound is not None:
                self._review_orphan(bound)
            elif self.orphans.pop(pod.uid, None) is not None:
                log.info("Dropped orphan pod", pod=pod.key, node=pod.node_name)

    def on_namespace(self, old: Metadata | None, new: Metadata | None) -> None:
        name = _file(self.namespaces, old, new)
        for listener in self._registry.listeners:
            listener.namespace_changed(name)

    def on_priority_class(self, old: Metadata | None, new: Metadata | None) -> None:
        _file(self.priority_classes, old, new)

    def set_listeners(self, listeners: Sequence[Listener]) -> None:
        retry = list(self.rejected)  # the listener that objected may be among those that go
        for name, error in self._registry.replace_listeners(listeners).items():
            self._reject(self._known_nodes[name], error)
            self._review_orphans(name)
        for name in retry:
            self._update_node(self._known_nodes[name])

    def has_undecodable_pod(self, node: Node) -> bool:
        return self._registry.residents[node.name].undecodable > 0

    def reserve(self, pod: Pod, node_name: str, now: float) -> Reservation:
        assert pod.uid not in self.placed
        assumed = msgspec.structs.replace(pod, node_name=node_name, scheduled=now)
        reservation = self.reservations[pod.uid] = Reservation(assumed)
        self._place(pod.uid, assumed)
        return reservation

    def is_reserved(self, reservation: Reservation) -> bool:
        return self.reservations.get(reservation.pod.uid) is reservation

    def release(self, reservation: Reservation) -> None:
        """Does nothing if the watch has ended the reservation first."""
        if self.is_reserved(reservation):
            del self.reservations[reservation.pod.uid]
            self._place(reservation.pod.uid, None)

    @contextmanager
    def without(self, uids: Iterable[str]) -> Iterator[None]:
        """Pretend that these pods are gone. The body must not await."""
        absent = {uid: self.placed[uid] for uid in uids if uid in self.placed}
        for uid in absent:
            self._place(uid, None)
        try:
            yield
        finally:
            for uid, pod in absent.items():
                self._place(uid, pod)

    def _place(self, uid: str, pod: Pod | None) -> None:
        if (previous := self.placed.pop(uid, None)) is not None:
            self._registry.remove_pod(previous)
        if pod is not None:
            self.placed[pod.uid] = pod
            self._registry.add_pod(pod)

    def _update_node(self, node: Node) -> None:
        self._known_nodes[node.name] = node
        previous = self.nodes.get(node.name)
        if previous is not None:
            self._registry.unregister(node.name)
        elif not self.started and node.name not in self.rejected:
            return  # left to start(), so that the order of the two lists parks nothing
        if self._register(node) and self.started:
            if previous is None:
                log.info("Registered node", node=node.name)
                self._record(node, "Normal", "NodeAccepted", "The extender registered the node")
            elif bool(previous.draining) != bool(node.draining):
                log.info("Node changed", node=node.name, draining=bool(node.draining))
        self._review_orphans(node.name)

    def _delete_node(self, node: Node) -> None:
        del self._known_nodes[node.name]
        self.rejected.pop(node.name, None)
        if node.name in self.nodes:
            self._registry.unregister(node.name)
        if self.started:
            log.info("Removed node", node=node.name)
            self._record(node, "Normal", "NodeDeleted", "The extender removed the node")
            self._review_orphans(node.name)

    def _register(self, node: Node) -> bool:
        try:
            self._registry.register(node)
        except RegistrationError as error:
            self._reject(node, error)
            return False
        self.rejected.pop(node.name, None)
        return True

    def _reject(self, node: Node, error: RegistrationError) -> None:
        if self.rejected.get(node.name) != str(error):
            self.rejected[node.name] = str(error)
            log.error("Rejected node", node=node.name, err=str(error))
            self._record(node, "Warning", "NodeRejected", f"The extender rejected it: {error}")

    def _review_orphans(self, node_name: str) -> None:
        for pod in self._registry.pods_naming(node_name):
            if pod.uid not in self.reservations:
                self._review_orphan(pod)

    def _review_orphan(self, pod: Pod) -> None:
        if pod.node_name in self.nodes:
            if self.orphans.pop(pod.uid, None) is not None:
                log.info("Adopted orphan pod", pod=pod.key, node=pod.node_name)
        elif self.started and pod.uid not in self.orphans:
            self.orphans[pod.uid] = time.monotonic()
            log.info("Parked orphan pod", pod=pod.key, node=pod.node_name)

    def _record(
        self, node: Node, severity: Literal["Normal", "Warning"], reason: str, message: str
    ) -> None:
        self._events.record(Subject("Node", "", node.name, node.uid), severity, reason, message)


def _differs(old: Node, new: Node) -> bool:
    """Most node updates are heartbeats, which change nothing that a plugin can see."""
    return msgspec.structs.replace(old, resource_version=new.resource_version) != new


def _file(objects: dict[str, Metadata], old: Metadata | None, new: Metadata | None) -> str:
    if new is not None:
        objects[new.key] = new
        return new.key
    assert old is not None
    return objects.pop(old.key).key
