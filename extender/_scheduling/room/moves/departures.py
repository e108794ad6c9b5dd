"""Evicts the pods of the plans, each when its turn has come and its plan still holds."""

import math
from dataclasses import dataclass

from extender._clock import Clock
from extender._engine.engine import Engine
from extender._engine.excess import is_in_excess
from extender._engine.holds import leaving_for_holds
from extender._kube.errors import ApiError
from extender._model.filters import Answer
from extender._model.pod import Pod
from extender._scheduling.authority import Authority
from extender._scheduling.pending.parts import Pending
from extender._scheduling.pods import PodClient
from extender._scheduling.room.eviction_api import EvictionApi, RefusedError, UnknownOutcomeError
from extender._scheduling.room.moves.census import is_steady, siblings_of
from extender._scheduling.room.moves.controllers import Controllers
from extender._scheduling.room.moves.ledger import Move, Plan
from extender._scheduling.room.moves.movable import TOLD_TO_STAY, is_told_to_stay
from extender._scheduling.room.moves.proposal import standing, successor_of
from extender._scheduling.room.moves.story import Story
from extender._scheduling.room.moves.under_way import MovesUnderWay
from extender._scheduling.room.specs import Specs

MOVING = "kube-extender/moving-to"
_RETRY_SECONDS, _WATCH_SECONDS = 2.0, 5.0
_SETTLED_SECONDS = 2.0  # creation times are in whole seconds, and the successor's must be later


class _LostError(Exception):
    """The plan no longer holds."""


class _NeedlessError(_LostError):
    """This one move of it is not needed."""


@dataclass(kw_only=True)
class Departures:
    engine: Engine
    under_way: MovesUnderWay
    pending: Pending
    api: EvictionApi
    pods: PodClient
    specs: Specs
    controllers: Controllers
    authority: Authority
    story: Story
    clock: Clock
    at_once: int

    def __post_init__(self) -> None:
        self._cache = self.engine.cache
        self._not_before: dict[Move, float] = {}  # infinite while its task runs
        self._marked: set[Move] = set()  # those whose task has written on their pod
        self._tidied_in: object = self  # the term of the Lease

    def start_those_due(self) -> None:
        ledger, now = self.under_way.ledger, self.clock.time()
        ended = self._not_before.keys() - set(ledger.moves)
        if self._tidied_in != self.authority.permit.term or any(
            self._staying(m.uid) for m in ended
        ):
            self._tidy()
        self._not_before = {move: self._not_before.get(move, 0) for move in ledger.moves}
        active = {m for m, at in self._not_before.items() if m.evicted_at or at == math.inf}
        for plan in ledger.plans:
            if len(active) >= self.at_once or any(move.evicted_at for move in plan.moves):
                plan.deadline = now + self.under_way.timeout  # it waits, but is not stalled
            elif now > plan.deadline and plan.moves:
                self.under_way.drop(plan, "its next pod could not be evicted in time")
            for move in _next_moves(plan):
                has_slot = move in active or len(active) < self.at_once
                if has_slot and now >= self._not_before[move] and (pod := self._staying(move.uid)):
                    active.add(move)
                    self._not_before[move] = math.inf
                    self.pending.tasks.start(self._depart(plan, move, pod))

    def _tidy(self) -> None:
        """An earlier binder or attempt may have stopped between marking a pod and evicting it."""
        self._tidied_in = self.authority.permit.term
        planned = {move.uid for move in self.under_way.ledger.moves}
        for uid, pod in self._cache.placed.items():
            if MOVING in pod.annotations and not pod.terminating and uid not in planned:
                self.pending.tasks.start(self.pods.take_back(pod, MOVING))

    async def _depart(self, plan: Plan, move: Move, pod: Pod) -> None:
        try:
            await self._evict(plan, move, pod)
        except UnknownOutcomeError:
            plan.has_begun = True  # if the pod stays, it is evicted again
        except (_LostError, RefusedError, ApiError) as error:
            if move in self.under_way.ledger.moves and self._staying(pod.uid):
                self.under_way.open_to_successor(plan, move, is_open=False)
                if isinstance(error, _NeedlessError):
                    self.under_way.cancel(plan, move)
                elif isinstance(error, _LostError) or not plan.has_begun:
                    self.api.spare(pod, str(error))
                    self.under_way.note_false_start(pod, str(error))
                    self.under_way.drop(plan, str(error))
            if move in self._marked:
                await self.pods.take_back(pod, MOVING)
        finally:
            self._marked.discard(move)
            self._not_before[move] = self.clock.time() + _RETRY_SECONDS

    async def _evict(self, plan: Plan, move: Move, pod: Pod) -> None:
        siblings = siblings_of(self._cache, pod)
        # An attempt that was broken off must end one way or the other, as no deadline covers it.
        if not (move.evicted_at or self._is_ready_for(plan, siblings)):
            return
        if objection := await self._controllers_objection(plan, pod, len(siblings)):
            raise _LostError(objection)
        if not (move.evicted_at or await self._is_available(plan, pod, siblings)):
            return
        for each in filter(None, [self._staying(each.uid) for each in plan.moves]):
            if await self.specs.fetch(each) and (each.uid == pod.uid or not plan.has_begun):
                await self.api.evict(each, dry_run=True)
        # Once the watch shows this write, it has shown all that happened to any pod before it.
        mark = f"{move.node} at {self.clock.time():.0f}"
        self._marked.add(move)
        await self.pods.annotate(pod, annotations={MOVING: mark})
        if not await self.clock.until(lambda: self._shows(pod, mark), _WATCH_SECONDS):
            raise RefusedError("the extender's copy of the cluster is behind")
        await self.api.take_turn()
        self._require_good(plan, move, pod)
        move.created_after = max(each.created for each in siblings_of(self._cache, pod))
        self.under_way.open_to_successor(plan, move, is_open=True)
        if not await self.under_way.store():
            raise RefusedError("the move could not be recorded in the binder Lease")
        self._require_good(plan, move, pod)
        await self.api.evict(pod, dry_run=False)
        plan.has_begun = True
        self.story.evicted(plan, move, pod)

    async def _controllers_objection(self, plan: Plan, pod: Pod, replicas: int) -> str | None:
        if plan.purpose != "rollout":
            return await self.controllers.objection(pod, replicas)
        new = self._cache.pending.get(plan.waiting_uid)
        return await self.controllers.objection_to_rollout(new, pod) if new else None

    async def _is_available(self, plan: Plan, pod: Pod, siblings: list[Pod]) -> bool:
        """Under `minReadySeconds`, the last successor is Ready some time before it serves."""
        new = self._cache.pending.get(plan.waiting_uid) if plan.purpose == "rollout" else pod
        if new is None or not pod.ready:
            return True
        ready = sum(each.ready and each.owner == new.owner for each in siblings)
        return await self.controllers.is_available(new, ready)

    def _is_ready_for(self, plan: Plan, siblings: list[Pod]) -> bool:
        if plan.purpose == "rollout":
            return True
        newest = max((each.created for each in siblings), default=0)
        return is_steady(siblings) and self.clock.time() >= newest + _SETTLED_SECONDS

    def _require_good(self, plan: Plan, move: Move, pod: Pod) -> None:
        engine = self.engine
        if not (self.authority.is_binder() and move in self.under_way.ledger.moves):
            raise RefusedError("the plan has ended")
        if (current := self._staying(pod.uid)) is None:
            raise RefusedError("the pod is leaving by itself")
        rule = next((each for each in engine.rules if each.name == plan.rule), None)
        entry, is_repair = rule and rule.spec.entry, plan.purpose == "repair"
        if not (rule and entry and (entry.repair if is_repair else entry.move)):
            raise _LostError("the rule no longer asks for it")
        if is_told_to_stay(engine, current):
            raise _LostError(TOLD_TO_STAY)
        if move.successor and plan.purpose != "rollout":
            raise _LostError("another new pod of the workload has taken the place")
        if not self._is_ready_for(plan, siblings_of(self._cache, current)):
            raise RefusedError("the workload has a pod that is not Ready")
        whole = self.specs.known(current) or current
        others = set(leaving_for_holds(self._cache)) - {pod.uid}
        if is_repair and not is_in_excess(engine, rule, whole, others):
            raise _LostError("the pod no longer breaks the rule")
        if not is_repair:
            self._require_need(plan, others)
        for each in [] if plan.purpose == "rollout" else plan.moves:
            if (placed := self._staying(each.uid)) and (known := self.specs.known(placed)):
                self._require_place(successor_of(known, engine.now()), each.node)

    def _require_need(self, plan: Plan, other_victims: set[str]) -> None:
        waiter = self.pending.table.waiter(plan.waiting_uid)
        if waiter is None or self.pending.waker.may_fit(waiter):
            raise _LostError("the waiting pod has found room")
        self._require_place(waiter.pod, plan.node)
        with self.engine.what_if(without=other_victims):
            if standing(self.engine, waiter.pod, plan.node) is Answer.YES:
                raise _NeedlessError

    def _require_place(self, pod: Pod, node: str) -> None:
        if (answer := self.under_way.standing_of(pod, node)) is not Answer.YES:
            error = _LostError if answer is Answer.NO else RefusedError
            raise error(f"the place on {node} is no longer certain")

    def _staying(self, uid: str) -> Pod | None:
        pod = self._cache.placed.get(uid)
        return pod if pod and not pod.terminating else None

    def _shows(self, pod: Pod, mark: str) -> bool:
        current = self._cache.placed.get(pod.uid)
        return current is None or current.annotations.get(MOVING) == mark


def _next_moves(plan: Plan) -> list[Move]:
    """One of each workload. A plan's first goes alone, after a dry run for them all."""
    firsts = {move.workload: move for move in reversed(plan.moves)}
    moves = [move for move in plan.moves if firsts[move.workload] is move]
    return moves if plan.has_begun else moves[:1]
