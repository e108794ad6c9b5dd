"""What a binder does when it takes the Lease, and what it leaves behind when it gives way."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from extender._clock import Clock
from extender._engine.engine import Engine
from extender._kube.client import KubeClient
from extender._kube.leases import Announcement, Revisions
from extender._plan.plan import Plan
from extender._scheduling.binding import takeover
from extender._scheduling.binding.binder import Binder
from extender._scheduling.gate import Gate
from extender._scheduling.pending.parts import Pending
from extender._scheduling.room.parts import Room
from extender._scheduling.view import ClusterView


@dataclass(kw_only=True)
class Handover:
    engine: Engine
    client: KubeClient
    view: ClusterView
    plan: Plan
    gate: Gate
    pending: Pending
    room: Room
    binder: Binder
    clock: Clock
    max_staleness: float

    async def take_over(self, unannounced: bool, seen: Revisions) -> None:
        clock, claims = self.clock, self.pending.claims
        if unannounced:
            await takeover.outlast_predecessor(self.client, self.pending.table.schedulers, clock)
        self.plan.reread()
        async with asyncio.TaskGroup() as tasks:
            for informer in *self.view.informers, *claims.informers:
                tasks.create_task(takeover.catch_up(informer, seen.get(informer.name), clock))
        await clock.until(lambda: not claims.is_loading, self.max_staleness)
        await clock.until(self.gate.is_open)
        self.pending.holds.start_afresh()
        self.room.moves.under_way.inherit()

    async def inherit(self, announced: Sequence[Announcement]) -> None:
        cache, as_bound = self.engine.cache, self.engine.as_bound
        await takeover.inherit_bindings(announced, cache, as_bound, self.binder.settler, self.clock)

    def is_settled(self) -> bool:
        return self.binder.is_settled() and not self.pending.holds.awaits_a_choice()

    def last_changes(self) -> Revisions:
        """What a successor must have seen to know all that we know, if our watches show it all."""
        if self.engine.cache.reservations or self.pending.holds.is_ahead_of_watches():
            return {}
        informers = [*self.view.informers, *self.pending.claims.informers]
        return {each.name: each.last_change() for each in informers if not each.not_ready_reason()}
