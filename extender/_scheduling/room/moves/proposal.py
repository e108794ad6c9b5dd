"""A set of moves that a search has found, and the holds that it would take."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from extender._cache.placements import Hold
from extender._engine.engine import Engine
from extender._engine.holds import hold_for, stand_in_for
from extender._model.filters import Answer
from extender._model.pod import Pod
from extender._model.workload import workload_of

Purpose = Literal["room", "repair", "rollout"]


class Route(NamedTuple):
    pod: Pod  # with its whole spec
    node: str  # for its successor


class Proposal(NamedTuple):
    purpose: Purpose
    rule: str
    routes: Sequence[Route]
    waiting: Pod | None = None
    node: str = ""  # for the waiting pod
    victims: Sequence[Pod] = ()  # that it waits for: the routes' pods, and any that are terminating


def successor_of(pod: Pod, now: float) -> Pod:
    """As a candidate. It is new, so no rule's `maxWait` is over for it."""
    return replace(stand_in_for(pod), node_name="", nominated_node="", created=now, scheduled=None)


def standing(engine: Engine, pod: Pod, node_name: str) -> Answer:
    """Whether the rules and kube-scheduler accept the pod there. Unknown if that may yet change."""
    if engine.check(pod, node_name):
        rules = engine.refusing_rules(pod, node_name)
        is_passing = rules and all(rule.spec.plugin.transient for rule in rules)
        return Answer.UNKNOWN if is_passing else Answer.NO
    with engine.as_candidate(pod, node_name):
        return engine.filters(pod).answer(engine.cache.nodes[node_name])


def gone_before(pod: Pod, earlier: Iterable[Route]) -> list[Pod]:
    """Those that will have left when its successor lands. Other workloads keep their own pace."""
    workload = workload_of(pod)
    return [pod, *(each.pod for each in earlier if workload_of(each.pod) == workload)]


def holds_of(engine: Engine, proposal: Proposal) -> list[Hold] | None:
    """The waiting pod's, and then one for each route. None unless all can be had right now."""
    holds: list[Hold] = []
    waiting, victims = proposal.waiting, [each.uid for each in proposal.victims]
    if waiting:
        own = hold_for(engine, waiting, proposal.node, "move", math.inf, proposal.victims)
        if own is None:
            return None
        holds.append(own)
    # In a rollout, the waiting pod is itself the successor.
    routes = () if proposal.purpose == "rollout" else proposal.routes
    for index, (pod, node) in enumerate(routes):
        successor, gone = successor_of(pod, engine.now()), gone_before(pod, routes[:index])
        with engine.what_if(without=[p.uid for p in gone], pods=[each.pod for each in holds]):
            if standing(engine, successor, node) is not Answer.YES:
                return None
            if not (hold := hold_for(engine, successor, node, "successor", math.inf, gone)):
                return None
        holds.append(hold)
    with engine.what_if(without=victims, pods=[each.pod for each in holds[1:]]):
        is_good = waiting is None or standing(engine, waiting, proposal.node) is Answer.YES
    return holds if is_good else None
