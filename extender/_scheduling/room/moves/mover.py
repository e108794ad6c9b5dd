"""`move: true` and `repair: true`: decides when pods are to be moved, and has the plan held."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from cachetools import TTLCache

from extender._clock import Clock
from extender._engine.breaches import Breach
from extender._engine.engine import Engine
from extender._engine.rule import Rule
from extender._engine.steps import Steps
from extender._kube.errors import ApiError
from extender._model.filters import Answer, wishes_of
from extender._model.pod import Pod
from extender._model.workload import workload_of
from extender._scheduling.authority import Authority
from extender._scheduling.pacing import Pace
from extender._scheduling.pending.parts import Pending
from extender._scheduling.pending.record import Waiter
from extender._scheduling.room.budgets import BudgetReader
from extender._scheduling.room.eviction_api import EvictionApi
from extender._scheduling.room.moves.census import Census
from extender._scheduling.room.moves.controllers import Controllers
from extender._scheduling.room.moves.movable import BUSY, Movable
from extender._scheduling.room.moves.proposal import Proposal, Route
from extender._scheduling.room.moves.repair_search import find_repair
from extender._scheduling.room.moves.rollout import other_revisions, slots_of
from extender._scheduling.room.moves.room_search import RoomSearch
from extender._scheduling.room.moves.story import describe
from extender._scheduling.room.moves.under_way import MovesUnderWay
from extender._scheduling.room.outcome import Outcome, Progress, RecentOutcomes, names_of
from extender._scheduling.room.specs import Specs
from extender._telemetry.logs import log

_PATIENCE = 2.0  # for which a pod or a rollout must have stood still, as most go on by themselves
_CENSUS_SECONDS = 1.0
_MAX_REASONS = 3
_UNDER_WAY = Outcome("It waits for the moves that are under way.", Progress.AWAITED)
_NO_BUDGETS = Outcome("Nothing is moved, as the PodDisruptionBudgets cannot be read.")
_AT_ITS_CAP = (
    "Its rollout is stuck, as the Deployment's other revision fills the slots that it needs."
    " Set maxUnavailable to 1 or more, or give the rule `move: true`."
)


@dataclass(kw_only=True)
class Mover:
    engine: Engine
    under_way: MovesUnderWay
    pending: Pending
    budgets: BudgetReader
    api: EvictionApi
    specs: Specs
    controllers: Controllers
    breaches: Callable[[Rule], Sequence[Breach]]
    authority: Authority
    clock: Clock
    at_once: int
    name: str = "moves"

    def __post_init__(self) -> None:
        self.repair_notes: dict[str, str] = {}  # by rule: why its breach stays
        self._recent = RecentOutcomes(self.clock)
        self._census: TTLCache[None, Census] = TTLCache(1, _CENSUS_SECONDS, self.clock.monotonic)
        # By workload: the state of its pods, and since when it has been so.
        self._rollouts: TTLCache[str, tuple[Hashable, float]] = TTLCache(
            10_000, 600, self.clock.monotonic
        )

    async def consider(self, waiter: Waiter) -> Outcome:
        pod, wait = waiter.pod, waiter.wait
        rules = [rule for rule in self.engine.rules_for(pod) if rule.spec.entry.move]
        is_rolling = bool(rules or wait.is_ours) and workload_of(pod).startswith("Deployment ")
        if not (rules or is_rolling) or pod.uid in self.engine.cache.holds:
            return Outcome()
        if rules and self.clock.time() - wait.since < _PATIENCE:
            return Outcome(progress=Progress.AWAITED)
        alike = wait.alike or self.engine.equivalence_key(pod), wishes_of(pod), wait.by_scheduler
        return await self._recent.recall(alike, partial(self._search, waiter, rules, is_rolling))

    async def repair(self) -> None:
        """After the waiting pods, which have the better claim to any room."""
        notes = {}
        for rule in [each for each in self.engine.rules if each.spec.entry.repair]:
            while self.breaches(rule) and not self._is_at_limit():
                outcome = await self._recent.recall(rule, partial(self._repair, rule))
                if outcome.note and outcome.progress is Progress.NONE:
                    notes[rule.name] = outcome.note
                    if outcome.note != self.repair_notes.get(rule.name):
                        log.info("Considered repair", rule=rule.name, outcome=outcome.note)
                if outcome.progress is not Progress.STARTED:
                    break
        self.repair_notes = notes

    async def _repair(self, rule: Rule) -> Outcome:
        if (movable := await self._movable()) is None:
            return _NO_BUDGETS
        search = partial(find_repair, self.engine, rule, self.breaches(rule), movable)
        proposal = await self._run(search, movable)
        return self._begin(proposal) if proposal else _no_move(movable)

    async def _search(self, waiter: Waiter, rules: list[Rule], is_rolling: bool) -> Outcome:
        pod, ledger = waiter.pod, self.under_way.ledger
        if rules and ledger.is_full and not ledger.plans:
            return Outcome("Nothing is moved for now, as so many pods have been moved of late.")
        if rules and self._is_at_limit():
            return _UNDER_WAY
        outcome = await self._roll_out(waiter, rules) if is_rolling else None
        is_begun = outcome is not None and outcome.progress is Progress.STARTED
        if rules and not is_begun and ledger.resting().get(workload_of(pod)) == BUSY:
            return _UNDER_WAY
        if outcome:
            return outcome
        if not rules or self._fits_already(pod):
            return Outcome()
        if failure := ledger.failed.get(workload_of(pod)):
            return Outcome(f"Nothing is moved for its workload for an hour: {failure.reason}.")
        if (movable := await self._movable()) is None:
            return _NO_BUDGETS
        proposal = await self._run(RoomSearch(self.engine, pod, rules, movable).run, movable)
        if proposal is None:
            return _no_move(movable)
        if not proposal.routes:
            text = f"It waits for {names_of(proposal.victims)}, which would make room by ending."
            return Outcome(text, Progress.AWAITED)
        is_due = waiter.is_current and pod.uid not in self.engine.cache.holds
        return self._begin(proposal) if is_due and not self._fits_already(pod) else Outcome()

    async def _roll_out(self, waiter: Waiter, rules: list[Rule]) -> Outcome | None:
        """None unless the pod waits for nothing but a slot of another revision."""
        pod, workload, pace = waiter.pod, workload_of(waiter.pod), Pace(self.clock)
        siblings = (await self._take_census()).pods_of(workload)
        if not any(each.node_name and each.owner != pod.owner for each in siblings):
            return None
        # The Deployment's own controller goes first, and needs no eviction.
        others, soon = other_revisions(pod, siblings), Outcome(progress=Progress.AWAITED)
        if not (others and self._has_stood_still(workload, siblings)):
            return soon if rules else None
        movable = await self._movable() if rules else None
        for slot in slots_of(self.engine, pod, others):
            await pace.pause()
            if slot and movable is None:
                return _NO_BUDGETS if rules else Outcome(_AT_ITS_CAP)
            if slot and movable and (whole := await self._may_give_way(slot[0], pod, movable)):
                old, node = slot
                return self._begin(
                    Proposal("rollout", rules[0].name, [Route(whole, node)], pod, node, [old])
                )
        return _no_move(movable) if movable and movable.reasons else None

    async def _may_give_way(self, old: Pod, new: Pod, movable: Movable) -> Pod | None:
        """The old pod with its whole spec, if so."""
        try:
            whole = await self.specs.fetch(old)
            reason = await self.controllers.objection_to_rollout(new, old)
        except ApiError as error:
            whole, reason = None, str(error)
        resting = self.under_way.ledger.resting(rolling_out=new.owner).get(workload_of(old))
        resting = resting or self.api.spared.get(old.uid)
        # After a failed rollout, the pod that never became Ready may still make way for a fix.
        if reason := reason or movable.pin_of(old) or (resting if old.ready else None):
            movable.reasons.add(reason)
        return None if reason else whole

    def _has_stood_still(self, workload: str, pods: Sequence[Pod]) -> bool:
        state, now = frozenset((p.uid, p.node_name, p.ready) for p in pods), self.clock.time()
        known, since = self._rollouts.get(workload, (None, now))
        self._rollouts[workload] = hash(state), since if known == hash(state) else now
        return known == hash(state) and now - since >= _PATIENCE

    def _fits_already(self, pod: Pod) -> bool:
        """If kube-scheduler refuses it all the same, it knows something that we do not."""
        engine, nodes = self.engine, self.engine.cache.nodes
        accepted = engine.accepted(pod, list(nodes))
        with engine.as_candidate(pod):
            filters = engine.filters(pod)
            return any(filters.answer(nodes[name]) is Answer.YES for name in accepted)

    async def _run(
        self, search: Callable[[], Steps[Proposal | None]], movable: Movable
    ) -> Proposal | None:
        pace = Pace(self.clock)
        while (proposal := await pace.run(search())) is None and movable.unread:
            while movable.unread:
                pod = movable.unread.pop()
                try:
                    if await self.specs.fetch(pod) is None:
                        movable.bar(pod, "the pod has changed meanwhile")
                except ApiError as error:
                    movable.reasons.add(str(error))
                    return None
        return proposal

    def _begin(self, proposal: Proposal) -> Outcome:
        if not self.authority.is_binder():
            self.authority.permit.note_call()  # no replica is, so this one becomes it
        elif not self._is_at_limit() and self.under_way.begin(proposal):
            plan = self.under_way.ledger.plans[-1]
            verb = "evicting" if plan.purpose == "rollout" else "moving"
            text = f"Room is made for it on {plan.node} by {verb} {describe(plan)}."
            return Outcome(text, Progress.STARTED)
        return Outcome(progress=Progress.AWAITED)

    def _is_at_limit(self) -> bool:
        ledger = self.under_way.ledger
        return len(ledger.plans) >= self.at_once or ledger.is_full

    async def _movable(self) -> Movable | None:
        if (allowances := await self.budgets.allowances()) is None:
            return None
        return Movable(
            engine=self.engine,
            census=await self._take_census(),
            schedulers=self.pending.table.schedulers,
            allowances=allowances,
            with_spec=self.specs.known,
            resting={**self.api.spared, **self.under_way.resting()},
        )

    async def _take_census(self) -> Census:
        if (census := self._census.get(None)) is None:
            await Pace(self.clock).run((census := Census()).take(self.engine.cache))
            self._census[None] = census
        return census


def _no_move(movable: Movable) -> Outcome:
    if BUSY in movable.reasons:
        return _UNDER_WAY
    reasons = "; ".join(sorted(movable.reasons)[:_MAX_REASONS])
    return Outcome(f"No move would help: {reasons or 'no pod that may be moved is in the way'}.")
