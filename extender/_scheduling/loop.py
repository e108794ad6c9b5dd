"""What happens to a pod that found no node. One loop decides it, always in this order:

1. **Wake it**, if there is room for it now. kube-scheduler cannot see most of what makes room.
2. **Move others** out of its way, under `move: true`.
3. **Evict** pods of lower priority, under `preempt: true`.
4. **Ask for a node**, under `scaleUp: true`.
5. **Wait**, and say for each of those why it would not help.

Pods take their turns by priority and then age. The first step that helps ends a pod's turn, and
nothing more is done for a pod while a hold keeps room for it. That goes for a pod that our rules
refused, and for one that kube-scheduler's own filters refused before we were asked.

When every waiting pod has had its turn, running pods that break a rule are moved, under
`repair: true`.

The loop only decides. Every write is started as a task, so a slow webhook delays no other pod.
"""

import asyncio
from collections.abc import Hashable, Sequence

from extender._clock import Clock
from extender._engine.engine import Engine
from extender._model.filters import wishes_of
from extender._scheduling.authority import Authority
from extender._scheduling.journal import Journal
from extender._scheduling.pacing import Pace
from extender._scheduling.pending.parts import Pending
from extender._scheduling.pending.record import Waiter
from extender._scheduling.pending.schedulers import SchedulerNames
from extender._scheduling.room.outcome import Outcome, Progress, Remedy, note
from extender._scheduling.room.parts import Room

_INTERVAL = 0.5
_DENIED_SECONDS = 3600.0
_DENIED = "No room is made for it for an hour, as the API server has refused its Binding."


class PendingLoop:
    def __init__(
        self,
        engine: Engine,
        pending: Pending,
        room: Room,
        authority: Authority,
        journal: Journal,
        clock: Clock,
    ) -> None:
        self._engine, self._pending, self._room = engine, pending, room
        self._authority, self._journal, self._clock = authority, journal, clock
        self._remedies: Sequence[Remedy] = room.moves.mover, room.evictor, room.scale_up
        self._schedulers = SchedulerNames(pending.table, authority, pending.tasks)
        self._making_room: asyncio.Task[None] | None = None

    async def run(self) -> None:
        try:
            while True:
                await self._clock.sleep(_INTERVAL)
                self._pending.tasks.reap()
                self._pending.table.expire()
                if self._authority.can_judge():
                    await self._round()
        finally:
            self._pending.tasks.cancel()

    async def _round(self) -> None:
        pending = self._pending
        self._schedulers.share()
        pending.holds.review_all()
        self._room.moves.advance()
        self._room.evictor.tidy()
        if not self._authority.may_plan():
            pending.table.end_waits()
            return
        woken_in_vain = pending.table.follow_conditions()
        line = pending.table.in_order()
        if self._authority.is_binder():
            pending.backlog.tend(line)
        # Doubling gets past a line of pods that kube-scheduler will not place anyway.
        await pending.waker.wake_those_with_room(line, spare=2 * woken_in_vain)
        # The searches can take many rounds on a large cluster, and waking must go on meanwhile.
        if self._making_room is None or self._making_room.done():
            self._making_room = pending.tasks.start(self._make_room(line))

    async def _make_room(self, line: Sequence[Waiter]) -> None:
        pace, has_room = Pace(self._clock), dict[Hashable, bool]()
        for waiter in line:
            if await pace.pause() and not self._authority.may_plan():
                return
            if not self._is_provided_for(waiter, has_room):
                await self._try_remedies(waiter)
        if self._authority.may_plan():
            self._room.scale_up.reconcile()
            await self._room.moves.mover.repair()

    async def _try_remedies(self, waiter: Waiter) -> None:
        denied_at, is_helped = waiter.record.denied_at, False
        is_denied = denied_at is not None and self._clock.time() < denied_at + _DENIED_SECONDS
        note(self._journal, waiter, "admission", _DENIED if is_denied else "")
        for remedy in self._remedies:
            outcome = Outcome() if is_helped or is_denied else await remedy.consider(waiter)
            note(self._journal, waiter, remedy.name, outcome.note)
            is_helped |= outcome.progress is not Progress.NONE or not waiter.is_current

    def _is_provided_for(self, waiter: Waiter, has_room: dict[Hashable, bool]) -> bool:
        """Whether it has room already, or room is being made for it."""
        record, wait, pod = waiter.record, waiter.wait, waiter.pod
        if not (waiter.is_current and record.is_seen) or pod.uid in self._engine.cache.placed:
            return True
        if self._pending.holds.nominations.is_promised(record):
            return True  # kube-scheduler is preempting for it
        hold = self._engine.cache.holds.get(pod.uid)
        # A pod that is refused although its volume's place is held has lost that place.
        if hold and hold.kind not in ("claim", "return"):
            return not self._room.evictor.is_unfinished(hold)
        if not any(rule.makes_room for rule in self._engine.rules_for(pod)):
            return False  # no remedy will act, so the question below need not be paid for
        alike = wait.alike or pod.uid, wishes_of(pod), *wait.vetoed
        if alike not in has_room:
            has_room[alike] = self._pending.waker.may_fit(waiter)
        return has_room[alike]
