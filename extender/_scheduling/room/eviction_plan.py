"""Finds the cheapest eviction that lets a pod onto a node that kube-scheduler accepts for it."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

from extender._engine.allowances import Allowances
from extender._engine.engine import Engine
from extender._engine.holds import promised_victims
from extender._engine.rule import Rule
from extender._engine.steps import Steps
from extender._engine.victims import (
    Cost,
    choose_victims,
    may_evict,
    neighbours,
    passes_without,
    pods_in_the_way,
)
from extender._model.filters import Answer
from extender._model.node import Node
from extender._model.pod import Pod
from extender._scheduling.pending.evictions import evicting_of, is_leaving

_BATCH = 25  # the nodes that are judged between two pauses
_SOON = 6.0


class Plan(NamedTuple):
    node: str
    rules: list[Rule]
    victims: list[Pod]  # those that are terminating already included
    cost: Cost

    @property
    def evictions(self) -> list[Pod]:
        return [each for each in self.victims if not each.terminating]


class Place(NamedTuple):
    least_priority: float  # that its victims could have
    node: str
    rules: list[Rule]


class Planner:
    """For one pod. The cluster may change at each pause, so a plan must be confirmed."""

    def __init__(self, engine: Engine, pod: Pod, why_spared: Callable[[Pod], str | None]) -> None:
        self.refusal: str | None = None  # of a pod that it would otherwise have considered
        self._engine, self._cache, self._pod = engine, engine.cache, pod
        self._why_spared, self._filters = why_spared, engine.filters(pod)
        self._promised = set(promised_victims(engine.cache, pod))
        evicting = evicting_of(pod)
        self._earlier = set(evicting.victims if evicting else ())

    def places(self, names: Sequence[str], offered: Collection[str]) -> Steps[list[Place]]:
        """One node for each set of full domains, the most promising first.

        Of a node that kube-scheduler has not offered, the model must be sure.
        """
        engine, pod, nodes = self._engine, self._pod, self._cache.nodes
        # The pod is held on the tightest node of a zone, as a larger pod may need the others.
        known = filter(nodes.__contains__, names)
        names = sorted(known, key=lambda name: (name not in offered, _room(nodes[name])))
        seen: set[Hashable] = set()
        places = []
        for start in range(0, len(names), _BATCH):
            with engine.what_if(without=self._promised), engine.as_candidate(pod):
                filters = engine.filters(pod)  # which, unlike kube-scheduler, counts the holds
                batch = filter(None, map(nodes.get, names[start : start + _BATCH]))
                open_ = [
                    node for node in batch if is_open(filters.answer(node), node.name in offered)
                ]
                refused = [(node, self._evicting_rules(node.name)) for node in open_]
            for node, rules in refused:
                key = tuple((rule, rule.host.domains.by_node.get(node.name)) for rule in rules)
                if rules and key not in seen:
                    seen.add(key)
                    if (least := self._least_priority(node, rules)) < pod.priority:
                        places.append(Place(least, node.name, rules))
            yield
        return sorted(places, key=lambda place: place.least_priority)

    def cheapest(self, places: Sequence[Place], allowances: Allowances) -> Steps[Plan | None]:
        best: Plan | None = None
        for place in places:
            if best and best.cost[:2] <= (place.least_priority, 1):
                break
            plan = yield from self._plan(place, allowances, best)
            if plan and (best is None or plan.cost < best.cost):
                best = plan
        return best

    def confirm(self, plan: Plan) -> Answer:
        """Whether the pod would land under this plan, as the cluster is now."""
        engine, pod, placed = self._engine, self._pod, self._cache.placed
        promised, node = promised_victims(self._cache, pod), self._cache.nodes.get(plan.node)
        if node is None or any(p.uid in promised or p.uid not in placed for p in plan.victims):
            return Answer.NO
        if self._is_about_to_change(node):
            return Answer.NO
        with engine.what_if(without=promised):
            if not self._evicting_rules(plan.node):
                return Answer.NO
            with engine.what_if(without=[each.uid for each in plan.victims]):
                if engine.check(pod, plan.node):
                    return Answer.NO
                with engine.as_candidate(pod, plan.node):
                    return engine.filters(pod).answer(node)

    def _is_about_to_change(self, node: Node) -> bool:
        """As when a node's lock has just been taken, and may be about to prove stuck."""
        now, rules = self._engine.now(), self._engine.rules_for(self._pod)
        ends = (r.host.expires(node) for r in rules if r.allocates and r.host.governs(node))
        return any(now < end <= now + _SOON for end in ends)

    def _plan(self, place: Place, allowances: Allowances, best: Plan | None) -> Steps[Plan | None]:
        engine, pod, name = self._engine, self._pod, place.node
        if (node := self._cache.nodes.get(name)) is None:
            return None
        highest = best.cost.highest_priority if best else math.inf

        def may_go(other: Pod) -> bool:
            is_cheap = other.terminating or other.priority <= highest
            return is_cheap and self._may_count_on(node, other)

        pool = yield from pods_in_the_way(engine, pod, name, place.rules, may_go)
        pool.sort(key=lambda each: each.uid not in self._earlier)
        fits = passes_without(engine, pod, name, self._promised_near(name))
        victims = yield from choose_victims(engine, pool, fits, allowances)
        return Plan(name, place.rules, victims, Cost.of(engine, victims)) if victims else None

    def _evicting_rules(self, name: str) -> list[Rule]:
        """Those that refuse the node, if all of them may evict."""
        rules = self._engine.refusing_rules(self._pod, name)
        return rules if all(rule.spec.entry.preempt for rule in rules) else []

    def _least_priority(self, node: Node, rules: list[Rule]) -> float:
        pods = list(node.pods)
        for rule in rules:
            pods += filter(rule.host.matches, neighbours(rule, self._pod, node.name))
        pods.sort(key=_price)
        return next((_price(each) for each in pods if self._may_count_on(node, each)), math.inf)

    def _promised_near(self, name: str) -> list[str]:
        """Lifting out every promised victim would slow each trial, as more of them terminate."""
        pod, placed = self._pod, self._cache.placed
        hosts = [rule.host for rule in self._engine.rules_for(pod)]
        if any(host.shape(pod) is None or host.group(pod) is not None for host in hosts):
            return list(self._promised)
        domains = [host.domains.by_node for host in hosts if name in host.domains.by_node]
        homes = ((uid, placed[uid].node_name) for uid in self._promised if uid in placed)
        return [uid for uid, home in homes if any(d.get(home) == d[name] for d in domains)]

    def _may_count_on(self, node: Node, other: Pod) -> bool:
        if other.uid in self._promised:
            return False
        if other.terminating:
            # One that is stuck is taken to stay, unless it is ours: a slot costs one eviction.
            return is_leaving(other, self._engine.now()) or other.uid in self._earlier
        if not may_evict(self._engine, self._pod, other) or self._filters.relies_on(node, other):
            return False
        refusal = self._why_spared(other)
        self.refusal = self.refusal or refusal
        return refusal is None


def is_open(answer: Answer, was_offered: bool) -> bool:
    return answer is Answer.YES or (was_offered and answer is Answer.UNKNOWN)


def _price(pod: Pod) -> float:
    return -math.inf if pod.terminating else pod.priority


def _room(node: Node) -> int:
    return node.allocatable["cpu"] - node.requests["cpu"]
