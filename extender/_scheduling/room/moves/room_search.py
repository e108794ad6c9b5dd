"""Finds the fewest moves that make room for a waiting pod.

Nodes are tried in the order of the least that they could cost. When a pod in the way turns out to
have nowhere to go, it is barred, and its node is searched again without it.
"""

import heapq
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate, count
from typing import NamedTuple

from extender._engine.engine import Engine
from extender._engine.holds import promised_victims
from extender._engine.rule import Rule
from extender._engine.steps import Steps
from extender._engine.victims import Cost, choose_victims, pods_in_the_way
from extender._model.filters import Answer, short_of, suits
from extender._model.node import Node
from extender._model.pod import Pod
from extender._scheduling.pending.evictions import is_leaving
from extender._scheduling.room.moves.destination import destination_for
from extender._scheduling.room.moves.movable import Movable
from extender._scheduling.room.moves.proposal import (
    Proposal,
    Route,
    gone_before,
    holds_of,
    standing,
    successor_of,
)

MAX_MOVES = 8
NOWHERE = "a pod has nowhere to go"
_TOO_MANY = f"more than {MAX_MOVES} pods would have to move"
_MAX_DEAD_ENDS = 1000
_MAX_LIFTED = 48  # in one step
_DEAD_ENDS_OF_A_WORKLOAD = 3  # after which its other pods are taken to have nowhere to go either


class _Lead(NamedTuple):
    moves: int  # this and the next are only the least possible, until the victims are known
    loss: float
    is_unsearched: bool
    serial: int
    node: str
    victims: Sequence[Pod] = ()


class RoomSearch:
    """`run` ends early with None while `movable.unread` lists pods, and goes on when run again."""

    def __init__(self, engine: Engine, pod: Pod, rules: Sequence[Rule], movable: Movable) -> None:
        """`rules` are those that govern the pod and have `move`."""
        self._engine, self._nodes = engine, engine.cache.nodes
        self._pod, self._rules, self._movable = pod, rules, movable
        self._filters, self._ignored = engine.filters(pod), engine.unadvertised_resources
        self._taken = set(promised_victims(engine.cache, pod))
        self._leads: list[_Lead] | None = None
        self._serial = count()
        self._dead_ends: Counter[str] = Counter()  # by workload
        self._emptiest: list[Node] = []
        self._has_gap: dict[Mapping[str, int], bool] = {}  # by requests

    def run(self) -> Steps[Proposal | None]:
        if self._leads is None:
            self._leads = yield from self._first_leads()
        while self._leads and self._dead_ends.total() < _MAX_DEAD_ENDS:
            yield
            lead = heapq.heappop(self._leads)
            if lead.is_unsearched:
                yield from self._search(lead.node)
                continue
            movers = [each for each in lead.victims if not each.terminating]
            if unread := [each for each in movers if not self._movable.with_spec(each)]:
                self._movable.unread += unread
                heapq.heappush(self._leads, lead)
                return None
            if not all(map(self._may_move, movers)):  # as their specs have shown
                yield from self._search(lead.node)
            elif proposal := (yield from self._route(lead, movers)):
                return proposal
        return None

    def _first_leads(self) -> Steps[list[_Lead]]:
        self._emptiest = sorted(self._nodes.values(), key=lambda node: -_free(node, "cpu"))
        leads = []
        for node in self._emptiest:
            yield
            is_open = suits(self._pod, node) and self._rule_on(node)
            if is_open and (least := self._least_moves(node)) <= MAX_MOVES:
                leads.append(_Lead(int(least), least, True, next(self._serial), node.name))
        return sorted(leads)

    def _least_moves(self, node: Node) -> float:
        """By resources alone. It is 0 where pods that are terminating might do."""
        pod, least = self._pod, 0 if any(each.terminating for each in node.pods) else 1
        for name in short_of(pod, node, self._ignored):
            pods = [each for each in node.pods if self._may_go(node, each, is_by_rule=False)]
            sizes = {p.uid: 1 if name == "pods" else p.requests[name] for p in pods}
            lacking = (1 if name == "pods" else pod.requests[name]) - _free(node, name)
            lacking -= sum(sizes.pop(each.uid) for each in pods if each.terminating)
            freed = [0, *accumulate(sorted(sizes.values(), reverse=True))]
            if freed[-1] < lacking:
                return math.inf
            least = max(least, next(n for n, total in enumerate(freed) if total >= lacking))
        if least > MAX_MOVES:
            self._movable.reasons.add(_TOO_MANY)
        return least

    def _search(self, name: str) -> Steps[None]:
        engine, pod = self._engine, self._pod
        if (node := self._nodes.get(name)) is None:
            return
        rules = engine.refusing_rules(pod, name)
        is_passing = any(rule.spec.plugin.transient for rule in rules)
        if is_passing or (not rules and engine.check(pod, name)):
            return  # that passes by itself, or does not depend on the pods there

        def fits(victims: Sequence[Pod]) -> bool:
            with engine.what_if(without=[each.uid for each in victims]):
                return standing(engine, pod, name) is Answer.YES

        is_by_rule = any(rule.allocates for rule in rules)
        pool = yield from pods_in_the_way(
            engine, pod, name, rules, lambda each: self._may_go(node, each, is_by_rule=is_by_rule)
        )
        victims: list[Pod] | None = self._sole_blockers(name, pool) if is_by_rule else []
        if not (victims and fits(victims)):
            victims = yield from choose_victims(engine, pool, fits, None, fewest=True)
        if victims:
            if (cost := Cost.of(engine, victims)).pods > MAX_MOVES:
                self._movable.reasons.add(_TOO_MANY)
            elif self._leads is not None:
                lead = _Lead(cost.pods, cost.loss, False, next(self._serial), name, victims)
                heapq.heappush(self._leads, lead)

    def _sole_blockers(self, name: str, pool: Sequence[Pod]) -> list[Pod]:
        """Each is enough for a rule to refuse the pod, so where they suffice, no fewer can.

        Resources say little of what a rule hands out, so every node has to be searched. This
        settles most of them, as for a pod that needs all the cards, by lifting each pod only twice.
        """
        engine, counted = self._engine, self._engine.cache.registry.pods
        if len(pool) > _MAX_LIFTED:
            return []

        def blocks(*others: Pod) -> bool:
            with engine.what_if(pods=others):
                return engine.check(self._pod, name) is not None

        pods = [counted[each.uid] for each in pool if each.uid in counted]
        with engine.what_if(without=[each.uid for each in pods]):
            return [] if blocks() else list(filter(blocks, pods))

    def _route(self, lead: _Lead, movers: list[Pod]) -> Steps[Proposal | None]:
        """The largest go first, while the gaps are largest."""
        engine, node = self._engine, self._nodes.get(lead.node)
        if not (rule := node and self._rule_on(node)):
            return None
        routes: list[Route] = []
        proposal = Proposal("room", rule.name, routes, self._pod, lead.node, lead.victims)
        movers.sort(key=lambda p: (Cost.of(engine, [p]).loss, p.requests["cpu"]), reverse=True)
        for mover in movers:
            yield
            holds, whole = holds_of(engine, proposal), self._movable.with_spec(mover)
            if holds is None or whole is None:
                return None
            gone = [each.uid for each in gone_before(mover, routes)]
            with engine.what_if(without=gone, pods=[each.pod for each in holds]):
                found = destination_for(engine, successor_of(whole, engine.now()), pack=True)
            if found is None:
                self._movable.bar(mover, NOWHERE)
                self._dead_ends[self._movable.census.workload_of(mover)] += 1
                yield from self._search(lead.node)
                return None
            routes.append(Route(whole, found))
        yield
        return proposal if holds_of(engine, proposal) else None

    def _may_go(self, node: Node, other: Pod, *, is_by_rule: bool) -> bool:
        if other.uid in self._taken:
            return False
        if other.terminating:
            return is_leaving(other, self._engine.now())
        if not self._may_move(other) or self._filters.relies_on(node, other):
            return False
        # A pod that is in the way by its cards may be able to stay on its node.
        dead_ends = self._dead_ends[self._movable.census.workload_of(other)]
        if dead_ends < _DEAD_ENDS_OF_A_WORKLOAD and (is_by_rule or self._fits_a_gap(other)):
            return True
        self._movable.reasons.add(NOWHERE)
        return False

    def _may_move(self, other: Pod) -> bool:
        return other.priority <= self._pod.priority and self._movable.allows(other)

    def _fits_a_gap(self, pod: Pod) -> bool:
        """A quick look by resources, which spares a full cluster the whole search."""
        if (known := self._has_gap.get(pod.requests)) is None:
            known = False
            for node in self._emptiest:
                if known or _free(node, "cpu") < pod.requests["cpu"]:
                    break
                known = not any(short_of(pod, node, self._ignored))
            self._has_gap[pod.requests] = known
        return known

    def _rule_on(self, node: Node) -> Rule | None:
        return next((rule for rule in self._rules if rule.host.governs(node)), None)


def _free(node: Node, resource: str) -> int:
    taken = len(node.pods) if resource == "pods" else node.requests[resource]
    return node.allocatable[resource] - taken
