"""Finds the cheapest eviction that lets a pod onto one of the nodes offered for it."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from extender._engine.engine import Engine
from extender._engine.holds import promised_victims
from extender._engine.rule import Rule
from extender._engine.victims import Allowances, choose_victims, may_evict
from extender._model.affinity import has_resources_for
from extender._model.pod import Pod
from extender._scheduling.pending.evictions import is_leaving, record_of

_MAX_POOL = 500


class Plan(NamedTuple):
    node: str
    rules: list[Rule]
    victims: list[Pod]  # those that are terminating already included

    @property
    def evictions(self) -> list[Pod]:
        return [each for each in self.victims if not each.terminating]

    @property
    def cost(self) -> tuple[float, int, int]:
        priorities = [each.priority for each in self.evictions]
        return max(priorities, default=-math.inf), len(priorities), sum(priorities)


class Planner:
    """For one pod. The cluster may change between its calls."""

    def __init__(self, engine: Engine, pod: Pod, spared: Mapping[str, str]) -> None:
        """`spared` gives, by UID, why an eviction was refused a moment ago."""
        self.refusal: str | None = None  # of a pod that it would otherwise have considered
        self._engine, self._cache, self._pod, self._spared = engine, engine.cache, pod, spared
        record = record_of(pod)
        self._earlier = set(record.victims) if record else set()

    def places(self, nodes: Sequence[str]) -> Iterator[tuple[float, str] | None]:
        """One node for each set of full domains, with the least priority that it could cost.

        It also yields None, at each point where the caller may pause.
        """
        seen = set()
        for name in nodes:
            yield None
            rules = self._evicting_rules(name)
            domains = tuple((rule, rule.host.domains.by_node[name]) for rule in rules)
            if rules and domains not in seen:
                seen.add(domains)
                if pool := self._pool(name, rules):
                    yield min(-math.inf if p.terminating else p.priority for p in pool), name

    def plan(self, node: str, allowances: Allowances) -> Plan | None:
        with self._engine.what_if(without=self.promised()):
            if not (rules := self._evicting_rules(node)):
                return None
            victims = choose_victims(
                self._engine, self._pod, node, self._pool(node, rules), allowances
            )
        return Plan(node, rules, victims) if victims else None

    def promised(self) -> list[str]:
        return promised_victims(self._cache, self._pod)

    def _evicting_rules(self, name: str) -> list[Rule]:
        """Those that refuse the node, if all of them may evict and nothing else is in the way."""
        rules = self._engine.refusing_rules(self._pod, name)
        if not rules or not all(rule.spec.entry.preempt for rule in rules):
            return []
        with self._engine.as_candidate(self._pod, name):
            return rules if has_resources_for(self._pod, self._cache.nodes[name]) else []

    def _pool(self, name: str, rules: list[Rule]) -> list[Pod]:
        pod, pool = self._pod, {p.uid: p for p in self._cache.nodes[name].pods}
        for rule in rules:
            domains = rule.host.domains
            for node in domains.members[domains.by_node[name]].values():
                for each in node.pods:
                    could_go = each.priority < pod.priority or each.terminating
                    if could_go and rule.host.matches(each):
                        pool[each.uid] = each

        def in_common(each: Pod) -> int:
            return len(each.labels.items() & pod.labels.items())

        def rank(each: Pod) -> tuple[float, ...]:
            since = each.scheduled or each.created
            return each.uid not in self._earlier, -since, -in_common(each)

        def likelihood(each: Pod) -> tuple[float, ...]:
            return each.node_name != name, -in_common(each), each.priority

        candidates = (each for each in pool.values() if self._may_count_on(name, each))
        return sorted(heapq.nsmallest(_MAX_POOL, candidates, key=likelihood), key=rank)

    def _may_count_on(self, name: str, other: Pod) -> bool:
        if other.deletion_deadline is None:
            if not may_evict(self._engine, self._pod, name, other):
                return False
            refusal = self._spared.get(other.uid)
            self.refusal = self.refusal or refusal
            return refusal is None
        # One that is stuck is taken to stay, unless it is ours: nobody is evicted twice for a slot.
        return is_leaving(other, self._engine.now()) or other.uid in self._earlier
