"""`preempt: true`: evicts pods of lower priority for a pod that only such rules refuse.

Evicting wrongly is worse than waiting. So the room is held first, every eviction is tried dry, the
plan is written on the preemptor for a new binder to find, and the need is checked once more before
each victim goes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from cachetools import TTLCache

from extender._cache.placements import Hold
from extender._clock import Clock
from extender._engine.engine import Engine
from extender._engine.holds import hold_for, promised_victims
from extender._kube.errors import ApiError
from extender._model.filters import Answer, wishes_of
from extender._model.pod import EVICTING, Pod
from extender._scheduling.journal import Journal
from extender._scheduling.pacing import Pace, Tasks
from extender._scheduling.pending.evictions import deadline_for, encode_evicting, evicting_of
from extender._scheduling.pending.holds import HoldKeeper
from extender._scheduling.pending.queue import PendingPods
from extender._scheduling.pending.record import Waiter
from extender._scheduling.pending.sample import worth_trying
from extender._scheduling.pending.waker import Waker
from extender._scheduling.pods import PodClient
from extender._scheduling.room.budgets import BudgetReader
from extender._scheduling.room.eviction_api import (
    PER_SECOND,
    EvictionApi,
    RefusedError,
    UnknownOutcomeError,
)
from extender._scheduling.room.eviction_plan import Plan, Planner, is_open
from extender._scheduling.room.outcome import Outcome, Progress, RecentOutcomes, names_of, note
from extender._telemetry import metrics
from extender._telemetry.logs import log

_MAX_UNDER_WAY = 16
_MAX_FAILURES = 3
_RETRY_SECONDS, _WATCH_SECONDS, _DOUBT_SECONDS = 2.0, 5.0, 15.0
_ALIVE_SECONDS = 10.0  # after its last call, for which kube-scheduler is taken to be running
_NOBODY = "Nobody is evicted for it"
_NO_VICTIM = Outcome(f"{_NOBODY}: no pod of lower priority may go and would make room.")
_COMES_BACK = "another scheduler would put the victim's replacement in its way again"


@dataclass(kw_only=True)
class Evictor:
    engine: Engine
    api: EvictionApi
    pods: PodClient
    budgets: BudgetReader
    pending: PendingPods
    holds: HoldKeeper
    waker: Waker
    journal: Journal
    tasks: Tasks
    clock: Clock
    is_binder: Callable[[], bool]
    name: str = "eviction"

    def __post_init__(self) -> None:
        self._recent = RecentOutcomes(self.clock)
        self._under_way = 0
        # By UID: the controllers whose pods we have evicted, and whose new ones we do not place.
        self._evicted_at: TTLCache[str, float] = TTLCache(10_000, 3600, self.clock.monotonic)

    def is_unfinished(self, hold: Hold) -> bool:
        """Whether it is that of a plan which was broken off, here or by an earlier binder."""
        return hold.kind == "eviction" and hold.yields and any(map(self._stays, hold.victims))

    def tidy(self) -> None:
        """Takes the plan off each preemptor that has landed."""
        while self.pending.landed_preemptors:
            pod = self.pending.landed_preemptors.pop()
            if self.is_binder():
                self.tasks.start(self.pods.take_back(pod, EVICTING))

    async def consider(self, waiter: Waiter) -> Outcome:
        pod, wait = waiter.pod, waiter.wait
        if wait.by_scheduler or not any(r.spec.entry.preempt for r in self.engine.rules_for(pod)):
            return Outcome()
        if not pod.may_preempt:
            return Outcome(f"{_NOBODY}, as its preemptionPolicy is Never.")
        if pod.priority <= min(self.engine.cache.registry.priorities, default=pod.priority):
            return _NO_VICTIM
        if self._failures(pod) >= _MAX_FAILURES:
            return Outcome(f"{_NOBODY} any more: others took the room {_MAX_FAILURES} times.")
        if self.clock.time() < wait.evict_after:
            return Outcome(wait.notes.get(self.name, ""))
        if self._under_way >= _MAX_UNDER_WAY:
            return Outcome(progress=Progress.AWAITED)
        if wait.chosen:
            return await self._resume(waiter)
        alike = wait.alike, pod.priority, wishes_of(pod), pod.annotations.get(EVICTING)
        return await self._recent.recall(alike, partial(self._search, waiter))

    async def _resume(self, waiter: Waiter) -> Outcome:
        """An earlier search chose a node, which kube-scheduler had to offer again."""
        if not waiter.wait.has_fresh_offer(self.clock.time()):
            return self._await_offer(waiter, waiter.wait.chosen)
        chosen, waiter.wait.chosen = waiter.wait.chosen, ""
        return await self._search(waiter, chosen)

    def _await_offer(self, waiter: Waiter, node: str) -> Outcome:
        waiter.wait.chosen = node
        self.waker.wake(waiter, reason="its nodes must be offered again before an eviction")
        return Outcome(progress=Progress.AWAITED)

    async def _search(self, waiter: Waiter, chosen: str = "") -> Outcome:
        pod, wait, pace = waiter.pod, waiter.wait, Pace(self.clock)
        planner = Planner(self.engine, pod, partial(self._why_spared, self._failures(pod)))
        names = offered = self.engine.unpack(wait.offer)
        if wait.is_sample:
            names = sorted(
                {*offered, *worth_trying(self.engine, pod, wait, self.engine.cache.nodes)}
            )
        places = await pace.run(planner.places([chosen] if chosen in names else names, {*offered}))
        if not places:
            return _no_victim(planner)
        if (allowances := await self.budgets.allowances()) is None:
            return Outcome(f"{_NOBODY}, as the PodDisruptionBudgets cannot be read.")
        if (plan := await pace.run(planner.cheapest(places, allowances))) is None:
            return _no_victim(planner)
        if not plan.evictions:
            text = f"It waits for {names_of(plan.victims)}, which would make room by ending."
            return Outcome(text, Progress.AWAITED)
        return self._start(waiter, plan, planner)

    def _start(self, waiter: Waiter, plan: Plan, planner: Planner) -> Outcome:
        """The search has paused, so its plan counts only if it is confirmed and held at once."""
        pod, wait, now = waiter.pod, waiter.wait, self.clock.time()
        hold = self.engine.cache.holds.get(pod.uid)
        is_due = waiter.is_current and (not hold or hold.kind in ("claim", "return", "eviction"))
        answer = planner.confirm(plan) if is_due and not self.waker.may_fit(waiter) else Answer.NO
        was_offered = plan.node in self.engine.unpack(wait.offer)
        if not (is_open(answer, was_offered) and (was_offered or wait.is_sample)):
            return Outcome(progress=Progress.AWAITED)
        is_sure = answer is Answer.YES and now - self.pending.called_at < _ALIVE_SECONDS
        if not (self.is_binder() and ((is_sure and wait.offer) or wait.has_fresh_offer(now))):
            return self._await_offer(waiter, plan.node)
        until = deadline_for(plan.victims, now) + (len(plan.victims) + _MAX_UNDER_WAY) / PER_SECOND
        with self.engine.what_if(without=promised_victims(self.engine.cache, pod)):
            hold = hold_for(self.engine, pod, plan.node, "eviction", until, plan.victims)
        if hold is None:
            return _NO_VICTIM
        failures = self._failures(pod)
        self.holds.keep(hold)
        self._under_way += 1
        self.tasks.start(self._carry_out(waiter, plan, hold, encode_evicting(hold, failures)))
        return Outcome(progress=Progress.STARTED)

    async def _carry_out(self, waiter: Waiter, plan: Plan, hold: Hold, evicting: str) -> None:
        pod, evicted, is_annotated = waiter.pod, [], False
        try:
            for victim in plan.evictions:
                await self.api.evict(victim, dry_run=True)
            await self._annotate(pod, evicting)
            is_annotated = True
            # Once the watch shows that write, it has shown every pod that left before it.
            if not await self.clock.until(lambda: self._shows(pod, evicting), _WATCH_SECONDS):
                raise RefusedError("the extender's copy of the cluster is behind")
            for victim in plan.evictions:
                await self.api.take_turn()
                if self.waker.may_fit(waiter) or not self._is_needed(waiter, hold, victim):
                    raise RefusedError("the cluster changed meanwhile")
                await self.api.evict(victim, dry_run=False)
                evicted.append(victim)
                self._note_eviction(pod, plan, victim)
            message = f"Evicted {names_of(evicted)} to make room on {plan.node}"
            self.journal.event(pod, "Normal", "Preempting", message)
        except UnknownOutcomeError:  # once the watch has had time to tell, the rest is planned anew
            await self.clock.until(lambda: not self._stays(victim), _DOUBT_SECONDS)
            self._break_off(hold, keep_room=True)
        except RefusedError as error:
            waiter.wait.evict_after = self.clock.time() + _RETRY_SECONDS
            note(self.journal, waiter, self.name, f"An eviction for it was refused: {error}")
            self._break_off(hold, keep_room=bool(evicted))
            if is_annotated and not evicted:
                await self.pods.take_back(pod, EVICTING, pod.annotations.get(EVICTING))
        finally:
            self._under_way -= 1

    def _break_off(self, hold: Hold, *, keep_room: bool) -> None:
        if self.engine.cache.holds.get(hold.pod.uid) is not hold:
            return
        if keep_room:
            self.holds.keep(replace(hold, yields=True))  # as if it were inherited
        else:
            self.holds.end(hold.pod.uid, "eviction")

    def _is_needed(self, waiter: Waiter, hold: Hold, victim: Pod) -> bool:
        engine, pod, node = self.engine, waiter.pod, hold.pod.node_name
        if not self.is_binder() or engine.cache.holds.get(pod.uid) is not hold:
            return False
        if pod.terminating or pod.uid in engine.cache.placed:
            return False
        others = [each.uid for each in hold.victims if each is not victim]
        with engine.what_if(without=[*promised_victims(engine.cache, pod), *others]):
            rules = engine.refusing_rules(pod, node)
            if victim.uid in engine.cache.placed and not any(r.spec.entry.preempt for r in rules):
                return False
            with engine.what_if(without=[victim.uid]):
                if engine.check(pod, node):
                    return False
                with engine.as_candidate(pod, node):
                    return engine.filters(pod).answer(engine.cache.nodes[node]) is not Answer.NO

    def _failures(self, pod: Pod) -> int:
        """How often pods were evicted for it, and it still waits with its hold over."""
        if (evicting := evicting_of(pod)) is None:
            return 0
        placed, is_held = self.engine.cache.placed, pod.uid in self.engine.cache.holds
        was_in_vain = not is_held and not any(uid in placed for uid in evicting.victims)
        return evicting.failures + was_in_vain

    def _why_spared(self, failures: int, victim: Pod) -> str | None:
        """A hold does not stop another scheduler, so its pods are given up on after one try."""
        if victim.owner and victim.scheduler_name not in self.pending.schedulers:
            evicted_at = self._evicted_at.get(victim.owner.uid)
            if failures or (evicted_at is not None and victim.created >= evicted_at - 1):
                return _COMES_BACK
        return self.api.spared.get(victim.uid)

    def _note_eviction(self, pod: Pod, plan: Plan, victim: Pod) -> None:
        if victim.owner and victim.scheduler_name not in self.pending.schedulers:
            self._evicted_at.setdefault(victim.owner.uid, self.clock.time())
        rule = plan.rules[0].name
        metrics.EVICTIONS.labels(rule).inc()
        log.info("Evicted pod", pod=victim.key, preemptor=pod.key, node=plan.node, rule=rule)
        message = f"Evicted to make room for {pod.key} under rule {rule}"
        self.journal.event(victim, "Normal", "Preempted", message)

    def _stays(self, victim: Pod) -> bool:
        current = self.engine.cache.placed.get(victim.uid)
        return current is not None and not current.terminating

    def _shows(self, pod: Pod, evicting: str) -> bool:
        current = self.engine.cache.pending.get(pod.uid)
        return current is None or current.annotations.get(EVICTING) == evicting

    async def _annotate(self, pod: Pod, evicting: str) -> None:
        try:
            if await self.pods.annotate(pod, annotations={EVICTING: evicting}) is None:
                raise RefusedError("the pod is gone")
        except ApiError as error:
            raise RefusedError(error) from error


def _no_victim(planner: Planner) -> Outcome:
    if planner.refusal == _COMES_BACK:
        return Outcome(f"{_NOBODY}: {_COMES_BACK}.")
    return Outcome(f"An eviction was refused: {planner.refusal}") if planner.refusal else _NO_VICTIM
