"""The node that a waiting pod needs, by kube-scheduler's filters, the rules and past lessons."""

import re
from collections.abc import Container, Sequence
from contextlib import ExitStack

from msgspec.structs import replace

from extender._engine.engine import Engine
from extender._engine.new_node import (
    INSTANCE_TYPE,
    ZONE,
    Demands,
    Requirements,
    accepts_when_empty,
    demands_on_first_node,
    demands_on_new_node,
    devices_lacking,
    none_of,
)
from extender._model.filters import Answer, suits
from extender._model.node import Node
from extender._model.pod import Pod
from extender._scheduling.pending.claims import Pin
from extender._scheduling.pending.record import Waiter
from extender._scheduling.room.accounts import Account, Lessons
from extender._scheduling.room.placeholder import Placeholder

_MAX_SLOTS = 10
# Without a count of nodes, the fault is the pod's own, such as a claim that does not exist.
_NODES_REFUSED = re.compile(r"0/\d+ nodes are available: \d")


def needs_node(engine: Engine, waiter: Waiter) -> bool:
    """Whether the rules with `scaleUp` leave it none, and the autoscaler cannot see that."""
    pod, wait = waiter.pod, waiter.wait
    rules = [rule for rule in engine.rules_for(pod) if rule.spec.entry.scale_up]
    if wait.by_scheduler and not _NODES_REFUSED.match(pod.scheduling_message):
        return False
    if wait.offer is not None and not wait.by_scheduler:
        return not engine.accepted(pod, engine.unpack(wait.offer), rules)
    nodes, filters = engine.cache.nodes, engine.filters(pod)
    accepted = engine.accepted(pod, list(nodes), rules)
    return not any(filters.answer(nodes[name]) is Answer.YES for name in accepted)


def slots_coming_free(engine: Engine, waiter: Waiter, leaving: Sequence[str]) -> int:
    """For how many such pods the ones that are terminating will leave room."""
    pod, nodes, slots = waiter.pod, engine.cache.nodes, 0
    with engine.what_if(without=leaving), ExitStack() as trials:
        while slots < min(len(leaving), _MAX_SLOTS):
            filters = engine.filters(pod)
            accepted = engine.accepted(pod, list(nodes))
            name = next((n for n in accepted if filters.answer(nodes[n]) is Answer.YES), None)
            if name is None or (placed := engine.assume(pod, name)) is None:
                break
            slots += 1
            trials.enter_context(engine.what_if(pods=[replace(placed, uid=f"{pod.uid}/{slots}")]))
    return slots


def placeholder_for(
    engine: Engine, waiter: Waiter, pin: Pin, account: Account | None
) -> Placeholder | None:
    """None if no new node would help."""
    pod, lessons = waiter.pod, account.lessons if account else Lessons()
    known = _usable(engine, waiter)
    # One that is still being judged must not change what it is judged by.
    unjudged = account.arrivals if account else ()
    like = [node for node in known if node.name not in unjudged]
    demands = demands_on_new_node(engine, pod, like) if like else demands_on_first_node(engine, pod)
    if demands is None or pin.node:
        return None
    labels = [*demands.labels, *engine.filters(pod).open_domains()]
    labels += _still_avoided(engine, pod, lessons, like)
    if not pin.settled:
        labels += _closed_to_claims(engine, waiter, known, unjudged)
    requests = dict(demands.requests)
    requests |= {name: max(size, requests.get(name, 0)) for name, size in lessons.requests.items()}
    return Placeholder.of(pod, Demands(labels, requests), pin.terms, engine.unadvertised_resources)


def _usable(engine: Engine, waiter: Waiter) -> list[Node]:
    """The nodes that kube-scheduler offered, or might if they were empty."""
    pod, wait, nodes = waiter.pod, waiter.wait, engine.cache.nodes
    if wait.offer is not None and not wait.by_scheduler:
        return list(filter(None, map(nodes.get, engine.unpack(wait.offer))))
    return [n for n in nodes.values() if suits(pod, n) and not devices_lacking(engine, pod, n)]


def _still_avoided(engine: Engine, pod: Pod, lessons: Lessons, like: list[Node]) -> Requirements:
    """A node that is here and would do outweighs the memory of one like it that did not."""
    found = []
    for key, values in sorted(lessons.avoid.items()):
        present = {node.labels[key]: node for node in like if node.labels.get(key) in values}
        cleared = {value for value, n in present.items() if accepts_when_empty(engine, pod, n)}
        found += none_of(key, set(values) - cleared)
    return found


def _closed_to_claims(
    engine: Engine, waiter: Waiter, offered: list[Node], unjudged: Container[str]
) -> Requirements:
    """Where a claim can be met, only kube-scheduler knows. It shows in the nodes that it omits."""
    pod, wait, filters = waiter.pod, waiter.wait, engine.filters(waiter.pod)
    if wait.offer is None or wait.by_scheduler or wait.is_sample:
        return []
    key = INSTANCE_TYPE if pod.spec.resource_claims else ZONE
    passed = {node.labels.get(key) for node in offered}
    omitted = (
        node.labels.get(key, "")
        for node in engine.cache.nodes.values()
        if node.labels.get(key) not in passed and node.created + 1 < wait.refused_at
        if node.name not in unjudged and filters.answer(node) is not Answer.NO
    )
    return none_of(key, omitted)
