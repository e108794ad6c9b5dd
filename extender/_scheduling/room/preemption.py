"""The preempt verb: on each node, add the victims that the rules need, or drop the node.

kube-scheduler deletes the victims with no further check, and one that it does not know on that
node fails the whole attempt. So only pods that are bound there are added, and none past a budget.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from extender._clock import Clock
from extender._engine.engine import Engine
from extender._engine.holds import promised_victims
from extender._engine.victims import Allowances, choose_victims, may_evict
from extender._model.budget import Budget
from extender._model.pod import Pod
from extender._scheduling.pending.evictions import is_leaving
from extender._scheduling.pending.nominations import Nominations
from extender._scheduling.pending.queue import WaitingPods
from extender._scheduling.room.budgets import BudgetReader
from extender._telemetry.logs import LogThrottle, log

_SEARCH_SECONDS = 0.1  # after which the nodes found so far must do


class Victims(NamedTuple):
    uids: list[str]
    budget_violations: int = 0


@dataclass
class Preemption:
    engine: Engine
    budgets: BudgetReader
    nominations: Nominations
    waiting: WaitingPods
    clock: Clock

    def __post_init__(self) -> None:
        self._lines = LogThrottle(interval=60)

    async def budgets_for(self, pod: Pod, proposed: Mapping[str, Victims]) -> list[Budget] | None:
        """They are read only if the proposed victims are not enough somewhere."""
        with self.engine.what_if(without=promised_victims(self.engine.cache, pod)):
            short = self._still_refused(pod, proposed)
        return await self.budgets.read() if short else None

    def review(
        self, pod: Pod, proposed: Mapping[str, Victims], budgets: list[Budget] | None
    ) -> dict[str, Victims]:
        hold, waiter = self.engine.cache.holds.get(pod.uid), self.waiting.by_uid.get(pod.uid)
        if (hold and hold.kind == "eviction") or (
            waiter and waiter.is_about_to_fit(self.clock.time())
        ):
            return {}  # room is on its way
        with self.engine.what_if(without=promised_victims(self.engine.cache, pod)):
            short = self._still_refused(pod, proposed)
            kept = {node: victims for node, victims in proposed.items() if node not in short}
            if short and budgets is not None:
                kept |= self._add_victims(pod, short, budgets, have_any=bool(kept))
        if kept:
            self.nominations.promise(pod.uid, {node: each.uids for node, each in kept.items()})
            if waiter:
                waiter.vetoed = {}
        elif proposed:
            self.waiting.veto(pod, {node: each.uids for node, each in proposed.items()})
        added = sum(len(each.uids) > len(proposed[node].uids) for node, each in kept.items())
        if kept or self._lines.should_log(pod.uid):
            nodes = f"{len(kept)} of {len(proposed)}"
            log.info("Reviewed preemption", pod=pod.key, nodes=nodes, addedVictimsOn=added or None)
        return kept

    def _still_refused(self, pod: Pod, proposed: Mapping[str, Victims]) -> dict[str, Victims]:
        """The nodes that the rules would refuse even without their victims."""
        short = {}
        for node, victims in proposed.items():
            with self.engine.what_if(without=victims.uids):
                if self.engine.check(pod, node):
                    short[node] = victims
        return short

    def _add_victims(
        self, pod: Pod, short: Mapping[str, Victims], budgets: list[Budget], *, have_any: bool
    ) -> dict[str, Victims]:
        placed, now = self.engine.cache.placed, self.clock.time()
        leaving = {
            uid for uid, each in placed.items() if each.terminating and is_leaving(each, now)
        }
        with self.engine.what_if(without=leaving):
            lasting = self._still_refused(pod, short) if leaving else short
        allowances = Allowances(self.engine, budgets, self.nominations.doomed())
        deadline = self.clock.monotonic() + _SEARCH_SECONDS
        enlarged: dict[str, Victims] = {}
        for node, victims in short.items():
            if (have_any or enlarged) and self.clock.monotonic() > deadline:
                break
            with self.engine.what_if(without=victims.uids):
                more = self._add_victims_on(pod, node, victims, allowances)
            # Where pods that are leaving anyway would do, no running one is added.
            if more and (node in lasting or leaving.issuperset(set(more.uids) - set(victims.uids))):
                enlarged[node] = more
        return enlarged

    def _add_victims_on(
        self, pod: Pod, node: str, victims: Victims, allowances: Allowances
    ) -> Victims | None:
        placed = self.engine.cache.placed
        given = [placed[uid] for uid in victims.uids if uid in placed]
        pool = self._pool(pod, node, victims)
        added = pool and choose_victims(self.engine, pod, node, pool, allowances, given)
        if not added:
            return None
        # kube-scheduler takes the first for the one of highest priority.
        priorities = {each.uid: each.priority for each in (*given, *added)}
        uids = sorted([*victims.uids, *(p.uid for p in added)], key=lambda u: -priorities.get(u, 0))
        return victims._replace(uids=uids)

    def _pool(self, pod: Pod, node: str, victims: Victims) -> list[Pod]:
        """The pods that could be added, the youngest first."""
        rules = self.engine.refusing_rules(pod, node)
        if not rules or any(rule.spec.plugin.transient for rule in rules) or not pod.may_preempt:
            return []
        if not victims.uids and not all(rule.spec.entry.preempt for rule in rules):
            return []  # kube-scheduler would have evicted nobody here
        pods = (
            p for p in self.engine.cache.nodes[node].pods if may_evict(self.engine, pod, node, p)
        )
        return sorted(pods, key=lambda each: -(each.scheduled or each.created))
