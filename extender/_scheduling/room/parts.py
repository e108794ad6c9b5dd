"""Builds the parts of this folder."""

from dataclasses import dataclass

from extender._clock import Clock
from extender._engine.engine import Engine
from extender._kube.client import KubeClient
from extender._scheduling.authority import Authority
from extender._scheduling.breaches import BreachWatch
from extender._scheduling.journal import Journal
from extender._scheduling.pending.parts import Pending
from extender._scheduling.pods import PodClient
from extender._scheduling.room.budgets import BudgetReader
from extender._scheduling.room.eviction import Evictor
from extender._scheduling.room.eviction_api import EvictionApi
from extender._scheduling.room.moves.parts import Moves
from extender._scheduling.room.placeholder import Installation
from extender._scheduling.room.preemption import Preemption
from extender._scheduling.room.scale_down import ScaleDownProtection
from extender._scheduling.room.scale_up import ScaleUp
from extender._scheduling.room.specs import Specs


@dataclass(frozen=True, kw_only=True)
class RoomSettings:
    placeholder_namespace: str
    placeholder_owner: str  # the label that release 0.1 gave this installation's placeholders
    binder_lease: str = ""  # as namespace/name
    placeholder_form: str
    scale_down_protection: bool
    max_moves: int
    move_timeout: float


class Room:
    def __init__(
        self,
        engine: Engine,
        client: KubeClient,
        pending: Pending,
        breaches: BreachWatch,
        authority: Authority,
        journal: Journal,
        clock: Clock,
        settings: RoomSettings,
    ) -> None:
        pods, nominations = PodClient(client), pending.holds.nominations
        budgets, api = BudgetReader(engine, nominations, client, clock), EvictionApi(client, clock)
        self.preemption = Preemption(
            engine, budgets, nominations, pending.table, pending.waker, journal, clock
        )
        self.specs = Specs(client)
        self.moves = Moves(
            engine=engine,
            client=client,
            pending=pending,
            budgets=budgets,
            api=api,
            specs=self.specs,
            breaches=breaches.of,
            authority=authority,
            journal=journal,
            clock=clock,
            at_once=settings.max_moves,
            timeout=settings.move_timeout,
        )
        self.evictor = Evictor(
            engine=engine,
            api=api,
            pods=pods,
            budgets=budgets,
            pending=pending.table,
            holds=pending.holds,
            waker=pending.waker,
            journal=journal,
            tasks=pending.tasks,
            clock=clock,
            is_binder=authority.is_binder,
        )
        self.scale_up = ScaleUp(
            engine=engine,
            client=client,
            claims=pending.claims,
            waker=pending.waker,
            tasks=pending.tasks,
            clock=clock,
            authority=authority,
            installation=Installation(
                settings.placeholder_namespace, settings.binder_lease, settings.placeholder_owner
            ),
            form=settings.placeholder_form,
        )
        self.protection = ScaleDownProtection(
            engine,
            pods,
            self.specs,
            pending.claims,
            clock,
            schedulers=pending.table.schedulers,
            may_write=authority.may_plan,  # a quiet cluster may have no binder
            enabled=settings.scale_down_protection,
        )
