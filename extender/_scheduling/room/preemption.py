"""The preempt verb: on each node, add the victims that the rules need, or drop the node.

kube-scheduler deletes the victims with no further check, and one that it does not know on that
node fails the whole attempt. So only pods that are bound there are added, and none past a budget.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from extender._clock import Clock
from extender._engine.allowances import Allowances
from extender._engine.engine import Engine
from extender._engine.holds import made_room, promised_victims
from extender._engine.steps import finish
from extender._engine.victims import choose_victims, may_evict, passes_without, pods_in_the_way
from extender._model.pod import Pod
from extender._scheduling.journal import Journal
from extender._scheduling.pending.evictions import is_leaving
from extender._scheduling.pending.nominations import Nominations
from extender._scheduling.pending.queue import PendingPods
from extender._scheduling.pending.record import PendingPod, Waiter
from extender._scheduling.pending.waker import Waker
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
    pending: PendingPods
    waker: Waker
    journal: Journal
    clock: Clock

    def __post_init__(self) -> None:
        self._lines = LogThrottle(interval=60)

    async def allowances_for(self, pod: Pod, proposed: Mapping[str, Victims]) -> Allowances | None:
        """The budgets are read only if the proposed victims are not enough somewhere."""
        with self.engine.what_if(without=promised_victims(self.engine.cache, pod)):
            short = self._still_refused(pod, proposed)
        return await self.budgets.allowances() if short else None

    def review(
        self, record: PendingPod, proposed: Mapping[str, Victims], allowances: Allowances | None
    ) -> dict[str, Victims]:
        pod, cache = record.pod, self.engine.cache
        hold, now = made_room(cache, pod), self.clock.time()
        is_about_to_fit = record.wait is not None and record.wait.is_about_to_fit(now)
        if is_about_to_fit or (hold and hold.kind != "nomination"):
            return {}  # room is on its way
        if (
            record.wait
            and record.wait.is_sample
            and self.waker.find_room(Waiter(record, record.wait))
        ):
            return {}  # kube-scheduler has not looked at the node that has room
        with self.engine.what_if(without=promised_victims(cache, pod)):
            short = self._still_refused(pod, proposed)
            kept = {node: victims for node, victims in proposed.items() if node not in short}
            if short and allowances is not None:
                kept |= self._add_victims(pod, short, allowances, have_any=bool(kept))
        if kept:
            self.nominations.promise(record, {node: each.uids for node, each in kept.items()})
            if record.wait:
                record.wait.vetoed = {}
        elif proposed:
            self.pending.note_vetoed(record, {node: each.uids for node, each in proposed.items()})
        added = sum(len(each.uids) > len(proposed[node].uids) for node, each in kept.items())
        if kept or self._lines.should_log(pod.uid):
            why = None if kept else self._explain_veto(pod, proposed)
            nodes = f"{len(kept)} of {len(proposed)}"
            log.info(
                "Reviewed preemption",
                pod=pod.key,
                nodes=nodes,
                addedVictimsOn=added or None,
                reason=why,
            )
        return kept

    def _explain_veto(self, pod: Pod, proposed: Mapping[str, Victims]) -> str | None:
        """kube-scheduler puts no reason of ours in the pod's condition, so an Event gives it."""
        for node, victims in proposed.items():
            with self.engine.what_if(without=victims.uids):
                refusal = self.engine.check(pod, node)
            if refusal:
                message = f"No pod is preempted for it on {node}, because of {refusal.summary}"
                self.journal.event(pod, "Warning", "RuleRefused", message)
                return refusal.summary
        return None

    def _still_refused(self, pod: Pod, proposed: Mapping[str, Victims]) -> dict[str, Victims]:
        """The nodes that the rules would refuse even without their victims."""
        return {
            node: victims
            for node, victims in proposed.items()
            if not passes_without(self.engine, pod, node, victims.uids)([])
        }

    def _add_victims(
        self, pod: Pod, short: Mapping[str, Victims], allowances: Allowances, *, have_any: bool
    ) -> dict[str, Victims]:
        placed, now = self.engine.cache.placed, self.clock.time()
        leaving = {
            uid for uid, each in placed.items() if each.terminating and is_leaving(each, now)
        }
        with self.engine.what_if(without=leaving):
            lasting = self._still_refused(pod, short) if leaving else short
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
        self, pod: Pod, name: str, victims: Victims, allowances: Allowances
    ) -> Victims | None:
        engine, rules = self.engine, self.engine.refusing_rules(pod, name)
        if not rules or any(rule.spec.plugin.transient for rule in rules) or not pod.may_preempt:
            return None
        if not victims.uids and not all(rule.spec.entry.preempt for rule in rules):
            return None  # kube-scheduler would have evicted nobody here
        node, filters = engine.cache.nodes[name], engine.filters(pod)

        def may_go(other: Pod) -> bool:
            return may_evict(engine, pod, other) and not filters.relies_on(node, other)

        given = list(filter(None, map(engine.cache.placed.get, victims.uids)))
        pool = finish(pods_in_the_way(engine, pod, name, [], may_go))  # of that node alone
        fits = passes_without(engine, pod, name)
        if not (added := finish(choose_victims(engine, pool, fits, allowances, given))):
            return None
        # kube-scheduler takes the first for the one of highest priority.
        priorities = {each.uid: each.priority for each in (*given, *added)}
        uids = sorted([*victims.uids, *(p.uid for p in added)], key=lambda u: -priorities.get(u, 0))
        return victims._replace(uids=uids)
