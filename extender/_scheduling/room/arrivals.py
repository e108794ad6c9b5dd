"""Judges the nodes that join after one was asked for: of use, in vain, or too early to tell.

Autoscalers do not say whom a node is for, and it need not be what they expected. So every new node
counts until a pod runs on it.
"""

from functools import cached_property
from itertools import chain

from extender._engine.engine import Engine
from extender._engine.new_node import (
    INSTANCE_TYPE,
    ZONE,
    accepts_when_empty,
    demands_on_new_node,
    devices_lacking,
    expects_devices,
)
from extender._model.filters import HOSTNAME, Answer, Filters, required_terms, selects
from extender._model.node import Node
from extender._model.pod import Pod
from extender._scheduling.pending.record import Waiter
from extender._scheduling.room.accounts import LIFETIME, Account, Arrival
from extender._scheduling.room.placeholder import Placeholder, is_passing
from extender._telemetry.logs import log

_PATIENCE = 60.0  # with a node that seems useless, as its devices may register late


class Arrivals:
    """As one waiting pod sees them, at one moment."""

    def __init__(self, engine: Engine, waiter: Waiter, placeholder: Placeholder | None) -> None:
        self._engine, self._placeholder, self._now = engine, placeholder, engine.now()
        self._pod, self._wait = waiter.pod, waiter.wait

    def settle(self, account: Account, *, has_open_claim: bool) -> None:
        nodes = self._engine.cache.nodes
        for name, arrival in list(account.arrivals.items()):
            node = nodes.get(name)
            if node is None or node.created != arrival.created:
                self._write_off(account, name, "it has gone")
            elif any(map(self._is_alike, self._residents(node))):
                account.since, account.seen, account.arrivals = None, [], {}
                return
            elif self._serves_others(node):
                del account.arrivals[name]
            elif reason := self._why_in_vain(account, arrival, node, has_open_claim):
                self._write_off(account, name, reason)

    def awaited(self, account: Account | None) -> str | None:
        """A new node that must be used, or given up, before another is asked for."""
        nodes = self._engine.cache.nodes
        asked_for = (nodes[name] for name in account.arrivals) if account else ()
        unused = filter(self._is_unused, self._young())
        found = next(filter(self.may_be_ours, chain(asked_for, unused)), None)
        return found.name if found else None

    def last_filled(self) -> float:
        """When a pod last landed on a new node that has room for more."""
        roomy = filter(self.may_be_ours, filter(self._has_room, self._young()))
        return max((each.scheduled or each.created for n in roomy for each in n.pods), default=0)

    def may_be_ours(self, node: Node) -> bool:
        """Whether it could be the one that was asked for, be it still without its devices."""
        engine, pod = self._engine, self._pod
        if not (self._placeholder and self._placeholder.suits(engine, node)):
            return False
        if not devices_lacking(engine, pod, node) or expects_devices(engine, pod, node):
            return True
        kind = _kind(node)
        old = (n for n in engine.cache.nodes.values() if self._now - n.created >= LIFETIME)
        return not any(_kind(n) == kind and devices_lacking(engine, pod, n) for n in old)

    def _serves_others(self, node: Node) -> bool:
        """Whether it is none of ours and in use, or was filled by pods that waited for it too."""
        if not selects(self._pod.spec.node_selector, required_terms(self._pod), node):
            return True  # it is of another pool, which no autoscaler grows for this pod
        if not (residents := self._residents(node)):
            return False
        if not self.may_be_ours(node):
            return True
        return self._is_filled(node) and any(each.created <= node.created for each in residents)

    def _why_in_vain(
        self, account: Account, arrival: Arrival, node: Node, has_open_claim: bool
    ) -> str | None:
        engine, pod = self._engine, self._pod
        if node.leaving:
            return "it is being removed"
        if self._now - node.created >= LIFETIME:
            return "it has not been used"
        if self._is_booting(node) or not self.may_be_ours(node):
            arrival.useless_since, arrival.avoid = 0.0, {}
            return None
        if self._is_filled(node):
            return "later pods have filled it"
        if accepts_when_empty(engine, pod, node):
            # The model cannot tell where a volume that is not bound yet may be created.
            is_passed_over = self._wait.refused_at > node.created and not self._wait.is_sample
            blamed = ZONE if has_open_claim and is_passed_over else None
        elif (demands := demands_on_new_node(engine, pod, [node])) is None:
            blamed = INSTANCE_TYPE
        else:
            least = account.learn(self._now).requests
            least |= {k: max(size, least.get(k, 0)) for k, size in demands.requests.items()}
            return "the rules refuse the pod there"
        arrival.useless_since = (arrival.useless_since or self._now) if blamed else 0.0
        arrival.avoid = {blamed: node.labels[blamed]} if blamed and blamed in node.labels else {}
        is_over = blamed and self._now - arrival.useless_since >= _PATIENCE
        return "the pod cannot use it" if is_over else None

    def _write_off(self, account: Account, name: str, reason: str) -> None:
        if account.arrivals[name].created >= self._pod.created:
            log.warning("Node came in vain", node=name, pod=self._pod.key, reason=reason)
        account.write_off(name, self._now)

    def _young(self) -> list[Node]:
        """Whoever asked for them. There can be thousands, so callers make the cheap tests first."""
        engine, pod = self._engine, self._pod
        return [
            node
            for node in engine.cache.nodes.values()
            if self._now - node.created < LIFETIME and not node.draining
            if not devices_lacking(engine, pod, node) or expects_devices(engine, pod, node)
        ]

    def _is_unused(self, node: Node) -> bool:
        engine = self._engine
        if self._is_booting(node) or all(map(engine.exemption, node.pods)):
            return True
        if not self._has_room(node):
            return False
        rules = [rule for rule in engine.rules_for(self._pod) if rule.spec.entry.scale_up]
        return not any(rule.host.matches(each) for rule in rules for each in self._residents(node))

    def _is_booting(self, node: Node) -> bool:
        is_tainted = any(is_passing(t) and t.effect != "PreferNoSchedule" for t in node.taints)
        return is_tainted or bool(devices_lacking(self._engine, self._pod, node))

    def _is_filled(self, node: Node) -> bool:
        if not self._residents(node) or self._is_booting(node) or self._has_room(node):
            return False
        return accepts_when_empty(self._engine, self._pod, node)

    def _has_room(self, node: Node) -> bool:
        if node.unreachable or node.name not in self._accepted:
            return False
        return self._filters.answer(node) is not Answer.NO

    @cached_property
    def _accepted(self) -> set[str]:
        return set(self._engine.accepted(self._pod, list(self._engine.cache.nodes)))

    @cached_property
    def _filters(self) -> Filters:
        return self._engine.filters(self._pod)

    def _residents(self, node: Node) -> list[Pod]:
        return [each for each in node.pods if not self._engine.exemption(each)]

    def _is_alike(self, other: Pod) -> bool:
        """A placed pod has dropped most of its spec, so this goes by what is left."""
        engine, pod = self._engine, self._pod
        mine, theirs = ((p.namespace, p.requests, p.limits, p.owner) for p in (pod, other))
        is_sibling = mine == theirs and (pod.owner or pod.labels == other.labels)
        return bool(is_sibling) and all(r.host.matches(other) for r in engine.rules_for(pod))


def _kind(node: Node) -> object:
    return node.labels.get(INSTANCE_TYPE) or {**node.labels, HOSTNAME: ""}
