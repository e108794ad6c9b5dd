"""`preempt: true`: evicts pods of lower priority for a pod that only such rules refuse.

Evicting wrongly is worse than waiting. So the room is held first, every eviction is tried dry, the
plan is written on the preemptor for a successor to find, and the need is checked once more before
each victim goes.
"""

from collections.abc import Callable
from dataclasses import dataclass

from cachetools import TTLCache

from extender._cache.placements import Hold
from extender._clock import Clock
from extender._engine.engine import Engine
from extender._engine.victims import Allowances
from extender._kube.client import ADMISSION_TIMEOUT, KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import EVICTIONS
from extender._model.pod import EVICTING, Pod
from extender._model.topology import closed_by
from extender._scheduling.journal import Journal
from extender._scheduling.pending.evictions import deadline_for, encode_record
from extender._scheduling.pending.nominations import Nominations
from extender._scheduling.pending.queue import Waiter, WaitingPods
from extender._scheduling.pending.waker import Waker
from extender._scheduling.pods import PodClient
from extender._scheduling.room.budgets import BudgetReader
from extender._scheduling.room.eviction_plan import Plan, Planner
from extender._telemetry import metrics
from extender._telemetry.logs import log

_INTERVAL = 0.5
_PER_SECOND = 5
_TIME_SLICE = 0.01
_RETRY_SECONDS, _WATCH_SECONDS, _SPARED_SECONDS = 2.0, 5.0, 15.0
_NO_VICTIM = "Nobody is evicted for it: no pod of lower priority may go and would make room."


class _RefusedError(Exception):
    """Nothing more is evicted under this plan."""


class _UnknownOutcomeError(Exception):
    pass


@dataclass(kw_only=True)
class Evictor:
    engine: Engine
    client: KubeClient
    pods: PodClient
    budgets: BudgetReader
    nominations: Nominations
    waiting: WaitingPods
    waker: Waker
    journal: Journal
    clock: Clock
    may_act: Callable[[], bool]

    def __post_init__(self) -> None:
        timer = self.clock.monotonic
        # Until when pods that are alike are not searched for again, and why.
        self._hopeless: TTLCache[int, tuple[float, str]] = TTLCache(10_000, 60, timer)
        self._spared: TTLCache[str, str] = TTLCache(10_000, 600, timer)  # with why
        self._spared_until = 0.0  # for all, or a search would start over before it had tried each
        # By UID: the node that a search has found for a pod whose offer was too old to act on.
        self._chosen: TTLCache[str, str] = TTLCache(10_000, 30, timer)
        # By UID: the pods that have a hold, or had one so lately that an offer may predate their
        # bind. The cache drops a pod's spec when it is bound.
        self._newcomers: TTLCache[str, Pod] = TTLCache(10_000, 30, timer)
        self._yielded_at = 0.0

    async def run(self) -> None:
        while True:
            await self.clock.sleep(_INTERVAL)
            if self.clock.monotonic() > self._spared_until:
                self._spared.clear()
            if any(rule.spec.entry.preempt for rule in self.engine.rules):
                self._note_newcomers()
                for waiter in self.waiting.in_order():
                    await self._yield_to_verbs()
                    if self._is_due(waiter):
                        await self._consider(waiter)

    def _is_due(self, waiter: Waiter) -> bool:
        pod, cache = waiter.pod, self.engine.cache
        if pod.uid not in cache.pending or pod.uid in cache.placed or not self.may_act():
            return False
        if self.waiting.by_uid.get(pod.uid) is not waiter or self.nominations.is_promised(pod.uid):
            return False
        # A pod that is refused despite a claim hold has lost that place.
        if (hold := cache.holds.get(pod.uid)) and hold.kind != "claim":
            # Only a predecessor's unfinished plan is taken up.
            return hold.kind == "eviction" and hold.yields and any(map(self._stays, hold.victims))
        return any(rule.spec.entry.preempt for rule in self.engine.rules_for(pod))

    def _stays(self, victim: Pod) -> bool:
        current = self.engine.cache.placed.get(victim.uid)
        return current is not None and not current.terminating

    async def _consider(self, waiter: Waiter) -> None:
        pod = self.engine.cache.pending[waiter.pod.uid]  # with what we have written on it since
        if not pod.may_preempt:
            self.journal.note(
                waiter, "eviction", "Nobody is evicted for it, as its preemptionPolicy is Never."
            )
            return
        wishes = pod.spec.affinity, pod.spec.topology_spread_constraints, pod.spec.containers
        alike = hash((waiter.alike, wishes, pod.annotations.get(EVICTING)))
        started = self.clock.monotonic()
        retry_at, note = self._hopeless.get(alike, (0, None))
        if started >= retry_at or self._chosen.get(pod.uid):
            try:
                note = await self._make_room(waiter, pod)
                searched = self.clock.monotonic() - started
            except _RefusedError as error:
                note, searched = f"An eviction for it was refused: {error}", 0
            if note is not None:  # a long search is repeated less often
                pause = max(_RETRY_SECONDS if note else _INTERVAL, 10 * searched)
                self._hopeless[alike] = self.clock.monotonic() + pause, note
        self.journal.note(waiter, "eviction", note)

    async def _make_room(self, waiter: Waiter, pod: Pod) -> str | None:
        """Returns why there is no point in it for now: "" for no note, None to allow a retry."""
        chosen = self._chosen.get(pod.uid)
        if chosen and not waiter.has_fresh_offer(self.clock.time()):
            self.waker.wake(waiter, reason="its nodes must be offered again before an eviction")
            return None
        self._chosen.pop(pod.uid, None)
        if self._may_fit(waiter):
            return ""
        nodes = self._open_nodes(waiter)
        planner = Planner(self.engine, pod, self._spared)
        best = await self._search(planner, [chosen] if chosen and chosen in nodes else nodes)
        if isinstance(best, str):
            return best
        if not best.evictions:
            return f"It waits for {_names(best.victims)}, which would make room by ending."
        allowances = await self._allowances()
        if not waiter.has_fresh_offer(self.clock.time()):
            self._chosen[pod.uid] = best.node
            return ""
        # The search has paused, so only a plan that is made now, and held at once, can be trusted.
        offered = best.node in self._open_nodes(waiter)
        due = offered and self._is_due(waiter) and not self._may_fit(waiter)
        plan = planner.plan(best.node, allowances) if due and allowances else None
        if plan and plan.cost == best.cost:
            await self._carry_out(waiter, pod, plan, planner)
        return None

    def _note_newcomers(self) -> None:
        cache = self.engine.cache
        self._newcomers.update({u: cache.pending[u] for u in cache.holds if u in cache.pending})

    def _open_nodes(self, waiter: Waiter) -> list[str]:
        """The offer, less the nodes that it includes only because kube-scheduler sees no holds."""
        self._note_newcomers()
        cache = self.engine.cache
        with self.engine.as_candidate(waiter.pod):
            newcomers = [
                (other, cache.nodes[counted.node_name])
                for uid in list(self._newcomers)
                if (other := self._newcomers.get(uid)) and (counted := cache.registry.pods.get(uid))
                if counted.node_name in cache.nodes
            ]
            closed = closed_by(waiter.pod, newcomers, cache.nodes.values(), cache.namespaces)
        return [name for name in self.waiting.nodes_for(waiter) if name not in closed]

    def _may_fit(self, waiter: Waiter) -> bool:
        """Whether it has room, or will have if a bind that is under way fails."""
        with self.engine.what_if(without=list(self.engine.cache.reservations)):
            return self.waker.find_room(waiter) is not None

    async def _search(self, planner: Planner, nodes: list[str]) -> Plan | str:
        """The cheapest plan, or why there is none."""
        places = []
        for place in planner.places(nodes):
            await self._yield_to_verbs()
            places += [place] if place else []
        if not places:
            return f"An eviction was refused: {planner.refusal}" if planner.refusal else _NO_VICTIM
        if (allowances := await self._allowances()) is None:
            return "Nobody is evicted for it, as the PodDisruptionBudgets cannot be read."
        best: Plan | None = None
        for least, node in sorted(places):
            if best is not None and best.cost[:2] <= (least, 1):
                break
            await self._yield_to_verbs()
            if (plan := planner.plan(node, allowances)) and (not best or plan.cost < best.cost):
                best = plan
        return best or _NO_VICTIM

    async def _allowances(self) -> Allowances | None:
        if (budgets := await self.budgets.read()) is None:
            return None
        return Allowances(self.engine, budgets, self.nominations.doomed())

    async def _carry_out(self, waiter: Waiter, pod: Pod, plan: Plan, planner: Planner) -> None:
        cache, now = self.engine.cache, self.clock.time()
        with self.engine.what_if(without=[*planner.promised(), *(p.uid for p in plan.victims)]):
            if (assumed := self.engine.assume(pod, plan.node)) is None:
                return
        until = deadline_for(plan.victims, now) + len(plan.evictions) / _PER_SECOND
        hold = Hold(assumed, "eviction", until, tuple(plan.victims))
        cache.set_hold(pod.uid, hold)
        self._note_newcomers()
        evicted: list[Pod] = []
        annotated = False
        try:
            for victim in plan.evictions:
                await self._evict(victim, dry_run=True)
            await self._annotate(pod, record := encode_record(hold))
            annotated = True
            # Once the watch shows that write, it has shown every pod that left before it.
            if not await self.clock.until(lambda: self._is_recorded(pod, record), _WATCH_SECONDS):
                raise _RefusedError("the extender's copy of the cluster is behind")
            for victim in plan.evictions:
                if self._may_fit(waiter) or not self._is_needed(pod, hold, victim, planner):
                    raise _RefusedError("the cluster changed meanwhile")
                await self._evict(victim, dry_run=False)
                evicted.append(victim)
                self._report_eviction(pod, plan, victim)
                await self.clock.sleep(1 / _PER_SECOND)
        except _UnknownOutcomeError:
            await self.clock.until(lambda: not self._stays(victim), _SPARED_SECONDS)
            hold.yields = True  # once the watch has had time to tell, the rest is planned anew
            return
        except _RefusedError:
            if cache.holds.get(pod.uid) is hold and evicted:
                hold.yields = True  # as if inherited: the room stays, and the rest is planned anew
            elif cache.holds.get(pod.uid) is hold:
                cache.set_hold(pod.uid, None)
            if annotated and not evicted:
                await self._annotate(pod, pod.annotations.get(EVICTING))
            raise
        message = f"Evicted {_names(evicted)} to make room on {plan.node}"
        self.journal.event(pod, "Normal", "Preempting", message)

    def _is_recorded(self, pod: Pod, record: str) -> bool:
        current = self.engine.cache.pending.get(pod.uid)
        return current is None or current.annotations.get(EVICTING) == record

    def _is_needed(self, pod: Pod, hold: Hold, victim: Pod, planner: Planner) -> bool:
        engine, node = self.engine, hold.pod.node_name
        current = engine.cache.pending.get(pod.uid)
        if current is None or current.terminating or pod.uid in engine.cache.placed:
            return False
        if not self.may_act() or engine.cache.holds.get(pod.uid) is not hold:
            return False
        others = [each.uid for each in hold.victims if each is not victim]
        with engine.what_if(without=[*planner.promised(), *others]):
            rules = engine.refusing_rules(current, node)
            if victim.uid in engine.cache.placed and not any(r.spec.entry.preempt for r in rules):
                return False
            with engine.what_if(without=[victim.uid]):
                return engine.check(current, node) is None

    async def _annotate(self, pod: Pod, record: str | None) -> None:
        try:
            if await self.pods.annotate(pod, annotations={EVICTING: record}) is None:
                raise _RefusedError("the pod is gone")
        except ApiError as error:
            raise _RefusedError(error) from error

    async def _evict(self, victim: Pod, *, dry_run: bool) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": victim.name, "namespace": victim.namespace},
            "deleteOptions": {"preconditions": {"uid": victim.uid}, "dryRun": ["All"] * dry_run},
        }
        try:
            await self.client.create(
                EVICTIONS, victim.namespace, eviction, victim.name, timeout=ADMISSION_TIMEOUT
            )
        except ApiError as error:
            if error.status == 404:
                return
            if dry_run or error.refused:
                self._spared[victim.uid] = str(error)
                self._spared_until = self.clock.monotonic() + _SPARED_SECONDS
                raise _RefusedError(error) from error
            # It may have happened, so the hold stays, and nobody is chosen in this victim's place.
            log.warning("Failed to evict pod", pod=victim.key, err=str(error))
            raise _UnknownOutcomeError(error) from error

    def _report_eviction(self, pod: Pod, plan: Plan, victim: Pod) -> None:
        rule = plan.rules[0].name
        metrics.EVICTIONS.labels(rule).inc()
        log.info("Evicted pod", pod=victim.key, preemptor=pod.key, node=plan.node, rule=rule)
        message = f"Evicted to make room for {pod.key} under rule {rule}"
        self.journal.event(victim, "Normal", "Preempted", message)

    async def _yield_to_verbs(self) -> None:
        if self.clock.monotonic() - self._yielded_at > _TIME_SLICE:
            await self.clock.sleep(_TIME_SLICE)
            self._yielded_at = self.clock.monotonic()


def _names(pods: list[Pod]) -> str:
    return ", ".join(each.key for each in pods[:10])
