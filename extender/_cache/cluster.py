"""The cluster as the verbs see it. The order of events never changes the result.

A pod is placed if it is bound and unfinished, or reserved. A placed pod counts on its node if that
node is registered; if it is bound and its node is not, it is parked as an orphan.
"""

import math
from collections.abc import Callable, Iterator, Mapping

import msgspec

from extender._cache.nodes import NodeRegistry
from extender._cache.placements import Hold, Reservation
from extender._model.metadata import Metadata
from extender._model.node import Node
from extender._model.pod import Pod
from extender._telemetry.logs import Logger

NodeEvent = Callable[[Node, str, str], None]  # with an Event's reason and message


class ClusterCache:
    def __init__(self, now: Callable[[], float], log: Logger, on_node_event: NodeEvent) -> None:
        self.registry = NodeRegistry()
        self.nodes: Mapping[str, Node] = self.registry.nodes
        self.undecodable_nodes: dict[str, str] = {}  # with the error
        self.placed: dict[str, Pod] = {}  # this and the next five are keyed by UID
        self.pending: dict[str, Pod] = {}
        self.nominated: dict[str, Pod] = {}  # those of the pending that name a node
        self.reservations: dict[str, Reservation] = {}
        self.holds: dict[str, Hold] = {}
        self.orphans: dict[str, float] = {}  # when it was parked
        # By node and UID: pods past their grace period on an unreachable node. Nothing will confirm
        # their end, so they count only when that very node is judged.
        self.dead: dict[str, dict[str, Pod]] = {}
        self.namespaces: dict[str, Metadata] = {}
        self.priority_classes: dict[str, Metadata] = {}
        self.has_daemon_set: Callable[[Pod], bool] = lambda pod: True  # the one that it names
        self.started = False
        self.on_pending: Callable[[Pod], None] = lambda pod: None
        self.on_settled: Callable[[str], None] = lambda uid: None  # it is bound, or gone
        self.on_departed: Callable[[Pod], None] = lambda pod: None  # it was bound, and is gone
        self._known_nodes: dict[str, Node] = {}
        self._unreachable: set[str] = set()
        self._next_death = math.inf  # or earlier
        self._now, self._log, self._on_node_event = now, log, on_node_event

    def start(self) -> Iterator[None]:
        """Register all nodes once the first lists are in. Events may arrive at each yield."""
        for name in list(self._known_nodes):
            if name in self._known_nodes and name not in self.nodes:
                self._register(self._known_nodes[name])
            yield
        for name in self._known_nodes.keys() - self.nodes.keys():
            self._register(self._known_nodes[name])
        self.started = True
        for name in sorted(self.registry.residents.keys() - self.nodes.keys()):
            self._review_orphans(name)
        orphans = len(self.orphans)
        pods = len(self.placed) - orphans
        self._log.info("Registered nodes", nodes=len(self.nodes), pods=pods, orphans=orphans)

    def on_node(self, old: Node | None, new: Node | None) -> None:
        if new is not None:
            retry = any(listener.failed_on(new.name) for listener in self.registry.listeners)
            if old is None or retry or _differs(old, new):
                self._update_node(new)
        elif old is not None:
            self._delete_node(old)

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and not new.node_name and not new.finished:
            self.pending[new.uid] = new  # this may predate our Binding, so a reservation stays
            self.nominated.pop(new.uid, None)
            if new.nominated_node:
                self.nominated[new.uid] = new
            if self.is_bound(new.uid):  # storage has gone back to before its bind
                self.orphans.pop(new.uid, None)
                self._place(new.uid, None)
            self.on_pending(new)
        elif (pod := new or old) is not None:
            bound = new if new is not None and not new.finished else None
            self.pending.pop(pod.uid, None)
            self.nominated.pop(pod.uid, None)
            self.holds.pop(pod.uid, None)
            if reservation := self.reservations.pop(pod.uid, None):
                reservation.confirmed = reservation.pod.node_name == pod.node_name
            departed = self.placed.get(pod.uid) if bound is None and pod.node_name else None
            self._place(pod.uid, bound)
            self.on_settled(pod.uid)
            if departed is not None:
                self.on_departed(departed)
            if bound is not None:
                self._review_orphan(bound)
            elif self.orphans.pop(pod.uid, None) is not None:
                self._log.info("Dropped orphan pod", pod=pod.key, node=pod.node_name)

    def on_namespace(self, old: Metadata | None, new: Metadata | None) -> None:
        name = _file(self.namespaces, old, new)
        for listener in self.registry.listeners:
            listener.namespace_changed(name)

    def on_priority_class(self, old: Metadata | None, new: Metadata | None) -> None:
        _file(self.priority_classes, old, new)

    def follow_clock(self) -> None:
        """Apply what time alone changes: pods on unreachable nodes are given up."""
        if self._now() < self._next_death:
            return
        self._next_death = math.inf
        for name in self._unreachable:
            for pod in self.registry.pods_naming(name):
                if self._is_dead(pod) and pod.uid in self.placed:
                    self._place(pod.uid, pod)
                    self._log.info(
                        "Stopped counting pod on unreachable node", pod=pod.key, node=name
                    )

    def reserve(self, pod: Pod) -> Reservation:
        """`pod` is as it will be once bound."""
        assert pod.uid not in self.placed
        reservation = self.reservations[pod.uid] = Reservation(pod, self._now())
        self._place(pod.uid, pod)
        return reservation

    def is_reserved(self, reservation: Reservation) -> bool:
        return self.reservations.get(reservation.pod.uid) is reservation

    def release(self, reservation: Reservation) -> None:
        """Does nothing if the watch has ended the reservation first."""
        if self.is_reserved(reservation):
            del self.reservations[reservation.pod.uid]
            self._place(reservation.pod.uid, None)

    def set_hold(self, uid: str, hold: Hold | None) -> None:
        """For the keeper of holds alone."""
        self.holds.pop(uid, None)
        if hold is not None:
            self.holds[uid] = hold
        if uid not in self.placed:
            self._place(uid, None)

    def is_bound(self, uid: str) -> bool:
        return uid in self.placed and uid not in self.reservations

    def _place(self, uid: str, pod: Pod | None) -> None:
        previous = self.placed.pop(uid, None)
        if previous is not None and (dead := self.dead.get(previous.node_name)):
            dead.pop(uid, None)
            if not dead:
                del self.dead[previous.node_name]
        if pod is None:
            self.registry.put(uid, self.holds[uid].pod if uid in self.holds else None)
            return
        self.placed[uid] = pod
        if is_dead := self._is_dead(pod):
            self.dead.setdefault(pod.node_name, {})[uid] = pod
        self.registry.put(uid, None if is_dead else pod)

    def _is_dead(self, pod: Pod) -> bool:
        """If it is only dying, this notes when to look again."""
        if pod.deletion_deadline is None or pod.node_name not in self._unreachable:
            return False
        if pod.deletion_deadline > self._now():
            self._next_death = min(self._next_death, pod.deletion_deadline)
            return False
        return True

    def _update_node(self, node: Node) -> None:
        self._known_nodes[node.name] = node
        if (previous := self.nodes.get(node.name)) is not None:
            self._unregister(node.name)
        elif not self.started:
            return  # left to start(), so that the order of the two lists parks nothing
        if self._register(node) and self.started:
            if previous is None:
                self._log.info("Registered node", node=node.name)
                self._on_node_event(node, "NodeAccepted", "The extender registered the node")
            elif bool(previous.draining) != bool(node.draining):
                self._log.info("Node changed", node=node.name, draining=bool(node.draining))
        self._review_orphans(node.name)

    def _delete_node(self, node: Node) -> None:
        del self._known_nodes[node.name]
        self.undecodable_nodes.pop(node.name, None)
        if node.name in self.nodes:
            self._unregister(node.name)
        if self.started:
            self._log.info("Removed node", node=node.name)
            self._on_node_event(node, "NodeDeleted", "The extender removed the node")
            self._review_orphans(node.name)

    def _register(self, node: Node) -> bool:
        previous_error = self.undecodable_nodes.pop(node.name, None)
        if node.decode_error:
            error = self.undecodable_nodes[node.name] = f"it cannot be decoded: {node.decode_error}"
            if error != previous_error:
                self._log.error("Rejected node", node=node.name, err=error)
                self._on_node_event(node, "NodeRejected", f"The extender rejected it: {error}")
            return False
        if node.unreachable:
            self._unreachable.add(node.name)
            for pod in filter(self._is_dead, self.registry.pods_naming(node.name)):
                self._place(pod.uid, self.placed.get(pod.uid))
        self.registry.register(node)
        return True

    def _unregister(self, name: str) -> None:
        self.registry.unregister(name)
        self._unreachable.discard(name)
        for pod in list(self.dead.get(name, {}).values()):
            self._place(pod.uid, pod)

    def _review_orphans(self, node_name: str) -> None:
        for pod in (*self.registry.pods_naming(node_name), *self.dead.get(node_name, {}).values()):
            if self.is_bound(pod.uid):
                self._review_orphan(pod)

    def _review_orphan(self, pod: Pod) -> None:
        if pod.node_name in self.nodes:
            if self.orphans.pop(pod.uid, None) is not None:
                self._log.info("Adopted orphan pod", pod=pod.key, node=pod.node_name)
        elif self.started and pod.uid not in self.orphans:
            self.orphans[pod.uid] = self._now()
            self._log.info("Parked orphan pod", pod=pod.key, node=pod.node_name)


def _differs(old: Node, new: Node) -> bool:
    """Most node updates are heartbeats, which change nothing that a plugin can see."""
    return msgspec.structs.replace(old, resource_version=new.resource_version) != new


def _file(objects: dict[str, Metadata], old: Metadata | None, new: Metadata | None) -> str:
    if new is not None:
        objects[new.key] = new
        return new.key
    assert old is not None
    return objects.pop(old.key).key
