"""Keeps the plans that are under way: their holds, their record, and how each move ends.

A move is held, then evicted, then starting, and is over when the successor is Ready. All of that is
read off the cluster at each round, so a new binder goes on where the last one stopped.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cachetools import TTLCache

from extender._cache.placements import Hold
from extender._engine.engine import Engine
from extender._engine.holds import hold_for, leaving_for_holds, stand_in_for, stand_in_uid
from extender._model.filters import Answer
from extender._model.pod import Pod
from extender._model.workload import workload_of
from extender._scheduling.authority import Authority
from extender._scheduling.pending.evictions import deadline_for
from extender._scheduling.pending.parts import Pending
from extender._scheduling.room.moves.ledger import NOTE, Failure, Ledger, Likeness, Move, Plan
from extender._scheduling.room.moves.proposal import Proposal, holds_of, standing
from extender._scheduling.room.moves.story import Story

_REST_SECONDS, _FAILURE_SECONDS = 600.0, 3600.0
_LANDING_SECONDS = 30.0  # beyond the grace that any hold gives a victim
_HOLD_SECONDS = 600.0  # a plan renews its holds, so this matters only if the gate stays closed
_MAX_FALSE_STARTS = 3
_MAX_FAILED_PLANS = 2  # for one waiting pod


@dataclass(kw_only=True)
class MovesUnderWay:
    engine: Engine
    pending: Pending
    authority: Authority
    story: Story
    timeout: float  # for a successor to become Ready

    def __post_init__(self) -> None:
        self.ledger = Ledger()
        self._cache, self._holds = self.engine.cache, self.pending.holds
        self._is_own = False  # or the ledger is only a copy of another binder's
        self._stored: str | None = ""  # None if it is not known
        # By UID: how often a pod's move has been dropped before its eviction, and why.
        self._false_starts: TTLCache[str, tuple[int, str]] = TTLCache(
            10_000, _REST_SECONDS, self.engine.now
        )
        self._holds.on_claimed = self._on_claimed

    # The record.

    def inherit(self) -> None:
        """For a new binder, before it binds anything."""
        self._let_go()
        self._is_own = True
        for plan in self.ledger.plans:
            for move in (each for each in plan.moves if each.evicted_at and not each.successor):
                placed = self._cache.placed.values()
                found = (p.uid for p in placed if move.awaited().matches(p) and p.uid != move.uid)
                move.successor = next(found, "")
            self._renew_holds(plan)

    async def store(self) -> bool:
        self._stored = text = self.ledger.encode()
        if not (is_stored := await self.authority.permit.write_note(NOTE, text)):
            self._stored = None
        return is_stored

    def _let_go(self) -> None:
        for uid in list(self._cache.holds):
            self._holds.end(uid, "move", "successor")
        self._stored = text = self.authority.permit.read_note(NOTE)
        self.ledger, self._is_own = Ledger.decode(text), False

    # The plans.

    def begin(self, proposal: Proposal) -> bool:
        """Holds all its places, unless the cluster has changed since it was found."""
        if (holds := holds_of(self.engine, proposal)) is None:
            return False
        waiting, now = proposal.waiting, self.engine.now()
        plan = Plan(proposal.purpose, proposal.rule, [], now + self.timeout, node=proposal.node)
        if waiting:
            plan.waiting, plan.waiting_uid = waiting.key, waiting.uid
            plan.victims = [each.uid for each in proposal.victims]
        for (pod, node), hold in zip(proposal.routes, holds[-len(proposal.routes) :], strict=True):
            likeness = Likeness.of(hold.pod)
            move = Move(pod.key, pod.uid, workload_of(pod), pod.node_name, node, likeness)
            move.successor = plan.waiting_uid if plan.purpose == "rollout" else ""
            plan.moves.append(move)
        for hold in holds:
            self._holds.keep(replace(hold, until=now + _HOLD_SECONDS))
        self.ledger.plans.append(plan)
        self.story.planned(plan)
        return True

    def follow(self) -> bool:
        """Once a round. Returns whether this replica is the one to carry the plans out."""
        if not self.authority.is_binder():
            if not self._is_own or self.authority.permit.held_by_peer():
                self._let_go()
            if self.ledger.plans and self.authority.may_plan():
                self.authority.permit.note_call()  # their binder has gone, so take its place
            return False
        self._is_own = True
        self.ledger.expire(self.engine.now())
        for plan in list(self.ledger.plans):
            self._follow_plan(plan)
        if self.ledger.encode() != self._stored:
            self.pending.tasks.start(self._store_later())
        return True

    def drop(self, plan: Plan, reason: str) -> None:
        """Nobody more is evicted under it. The moves that have begun are seen through."""
        unbegun = [move for move in plan.moves if not move.evicted_at]
        if unbegun:
            self.story.dropped(plan, reason)
        for move in unbegun:
            self._end(plan, move)
        self._holds.end(plan.waiting_uid, "move")
        plan.waiting_uid = ""

    def note_false_start(self, pod: Pod, reason: str) -> None:
        self._false_starts[pod.uid] = self._false_starts.get(pod.uid, (0, ""))[0] + 1, reason

    def resting(self) -> dict[str, str]:
        """The workloads and the UIDs that are not to be moved, with why."""
        starts = self._false_starts.items()
        return {
            uid: why for uid, (n, why) in starts if n >= _MAX_FALSE_STARTS
        } | self.ledger.resting()

    def cancel(self, plan: Plan, move: Move) -> None:
        """The waiting pod no longer needs this one move."""
        self._end(plan, move)
        plan.victims.remove(move.uid)
        self._holds.end(plan.waiting_uid, "move")
        self._renew_holds(plan)

    def open_to_successor(self, plan: Plan, move: Move, *, is_open: bool) -> None:
        """Until the eviction, a new pod of the same controller is not the successor."""
        move.evicted_at = self.engine.now() if is_open else 0
        if not move.successor and (hold := self._cache.holds.get(stand_in_uid(move.uid))):
            self._holds.keep(replace(hold, successor=move.awaited() if is_open else None))

    def standing_of(self, pod: Pod, node_name: str) -> Answer:
        """Once all those have left that are leaving."""
        with self.engine.what_if(without=leaving_for_holds(self._cache)):
            return standing(self.engine, pod, node_name)

    async def _store_later(self) -> None:
        await self.store()

    def _follow_plan(self, plan: Plan) -> None:
        for move in [each for each in plan.moves if each.evicted_at]:
            if failure := self._follow_move(plan, move):
                self._fail(plan, move, failure)
        for move in [each for each in plan.moves if not each.evicted_at]:
            if (pod := self._cache.placed.get(move.uid)) is None or pod.terminating:
                self._end(plan, move)  # it has left by itself
        if plan.waiting_uid:
            self._follow_waiting_pod(plan)
        if plan.moves or plan.waiting_uid:
            self._renew_holds(plan)
        else:
            self.ledger.plans.remove(plan)

    def _follow_move(self, plan: Plan, move: Move) -> str | None:
        """Returns why it has failed, if it has."""
        cache, now = self._cache, self.engine.now()
        old = cache.placed.get(move.uid)
        if old and not old.terminating:
            return None  # the eviction is on its way
        if old or not move.deadline:
            move.deadline = deadline_for([old] if old else [], move.evicted_at) + _LANDING_SECONDS
        if cache.is_bound(move.successor):
            return self._follow_start(plan, move, cache.placed[move.successor])
        if record := self.pending.table.by_uid.get(move.successor):
            is_held = move.successor not in cache.placed and plan.purpose != "rollout"
            if is_held and self.standing_of(record.pod, move.node) is Answer.NO:
                return f"the place that was held on {move.node} has been lost"
        elif move.successor and move.likeness.owner.kind == "Job" and move.landed_at:
            self._end(plan, move)  # it has done its work
            return None
        elif move.successor:
            return "its successor ended before it was Ready"
        return "no successor landed in time" if now > move.deadline else None

    def _follow_start(self, plan: Plan, move: Move, successor: Pod) -> str | None:
        now = self.engine.now()
        move.landed_at = move.landed_at or now
        self.ledger.moved.setdefault(successor.uid, now + self.timeout + _REST_SECONDS)
        if successor.node_name != move.node and plan.purpose != "rollout":
            return f"its successor was put on {successor.node_name}"
        if not successor.ready:
            is_late = now > move.landed_at + self.timeout
            return "its successor did not become Ready" if is_late else None
        self.ledger.moved[successor.uid] = now + _REST_SECONDS
        plan.deadline = now + self.timeout
        if plan.purpose == "rollout":  # whatever failed before, this revision starts
            self.ledger.failed.pop(move.workload, None)
        self._end(plan, move)
        self.story.completed(plan, move, successor)
        return None

    def _follow_waiting_pod(self, plan: Plan) -> None:
        cache, now = self._cache, self.engine.now()
        record = self.pending.table.by_uid.get(plan.waiting_uid)
        if record is None or record.pod.terminating:
            self.drop(plan, "the pod no longer waits")
            return
        if any(not move.evicted_at for move in plan.moves):
            return
        if victims := list(filter(None, map(cache.placed.get, plan.victims))):
            ends = (each.deletion_deadline or now for each in victims)
            plan.deadline = max(ends) + 2 * _LANDING_SECONDS
        elif plan.victims:
            plan.victims, plan.deadline = [], now + 2 * _LANDING_SECONDS
        is_unplaced = plan.waiting_uid not in cache.placed
        is_lost = is_unplaced and self.standing_of(record.pod, plan.node) is Answer.NO
        if is_lost or now > plan.deadline:
            self._give_up_on(plan, record.pod, f"it did not land in the room made on {plan.node}")
            self.drop(plan, "the room was lost")

    def _fail(self, plan: Plan, move: Move, reason: str) -> None:
        until = self.engine.now() + _FAILURE_SECONDS
        self.ledger.failed[move.workload] = Failure(until, reason, move.likeness.owner.uid)
        self._end(plan, move)
        self.story.failed(plan, move, reason, self._cache.placed.get(move.successor))
        if move.landed_at and all(each.evicted_at for each in plan.moves):
            return  # the room has been made all the same
        if waiter := self.pending.table.waiter(plan.waiting_uid):
            waiter.wait.failed_plans += 1
            if waiter.wait.failed_plans >= _MAX_FAILED_PLANS:
                self._give_up_on(plan, waiter.pod, "the moves for it keep failing")
        self.drop(plan, f"the move of {move.pod} failed")

    def _give_up_on(self, plan: Plan, pod: Pod, reason: str) -> None:
        until, owner = self.engine.now() + _FAILURE_SECONDS, pod.owner.uid if pod.owner else ""
        self.ledger.failed[workload_of(pod)] = Failure(until, reason, owner)
        self.story.gave_up(plan, pod, reason)

    def _end(self, plan: Plan, move: Move) -> None:
        plan.moves.remove(move)
        self._holds.end(move.successor or stand_in_uid(move.uid), "successor")

    # The holds.

    def _on_claimed(self, hold: Hold, successor: Pod) -> None:
        for move in self.ledger.moves:
            if hold.pod.uid == stand_in_uid(move.uid):
                move.successor = successor.uid

    def _renew_holds(self, plan: Plan) -> None:
        until = self.engine.now() + _HOLD_SECONDS
        for hold in self._holds_due(plan, until):
            self._holds.keep(hold)

    def _holds_due(self, plan: Plan, until: float) -> Iterator[Hold]:
        """Those that are missing, as after a failover, or that are half spent."""
        engine, cache, records = self.engine, self._cache, self.pending.table.by_uid
        moves = [] if plan.purpose == "rollout" else [m for m in plan.moves if not m.landed_at]
        due: dict[str, Move | None] = {m.successor or stand_in_uid(m.uid): m for m in moves}
        for uid, move in (due | {plan.waiting_uid: None}).items():
            if (hold := cache.holds.get(uid)) and hold.kind in ("move", "successor"):
                if hold.until < until - _HOLD_SECONDS / 2:
                    yield replace(hold, until=until)
            elif move and (not move.successor or uid in records):
                yield self._successors_hold(move, until)
            elif uid in records:
                victims = filter(None, map(cache.placed.get, plan.victims))
                if hold := hold_for(engine, records[uid].pod, plan.node, "move", until, victims):
                    yield hold

    def _successors_hold(self, move: Move, until: float) -> Hold:
        old = self._cache.placed.get(move.uid)
        pod, awaited = stand_in_for(move.stand_in(old)), None
        if record := self.pending.table.by_uid.get(move.successor):
            pod = self.engine.as_bound(record.pod, move.node, pod.annotations)
        elif move.evicted_at:
            awaited = move.awaited()
        allocated = any(rule.allocates for rule in self.engine.rules_for(pod))
        return Hold(pod, "successor", until, (old,) if old else (), False, allocated, awaited)
