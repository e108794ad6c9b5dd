"""Builds the parts of this folder."""

from collections.abc import Callable, Sequence

from extender._clock import Clock
from extender._engine.breaches import Breach
from extender._engine.engine import Engine
from extender._engine.rule import Rule
from extender._kube.client import KubeClient
from extender._scheduling.authority import Authority
from extender._scheduling.journal import Journal
from extender._scheduling.pending.parts import Pending
from extender._scheduling.pods import PodClient
from extender._scheduling.room.budgets import BudgetReader
from extender._scheduling.room.eviction_api import EvictionApi
from extender._scheduling.room.moves.controllers import Controllers
from extender._scheduling.room.moves.departures import Departures
from extender._scheduling.room.moves.mover import Mover
from extender._scheduling.room.moves.story import Story
from extender._scheduling.room.moves.under_way import MovesUnderWay
from extender._scheduling.room.specs import Specs


class Moves:
    def __init__(
        self,
        *,
        engine: Engine,
        client: KubeClient,
        pending: Pending,
        budgets: BudgetReader,
        api: EvictionApi,
        specs: Specs,
        breaches: Callable[[Rule], Sequence[Breach]],
        authority: Authority,
        journal: Journal,
        clock: Clock,
        at_once: int,
        timeout: float,
    ) -> None:
        story, controllers = Story(engine.cache, journal), Controllers(client)
        self.under_way = MovesUnderWay(
            engine=engine, pending=pending, authority=authority, story=story, timeout=timeout
        )
        self.mover = Mover(
            engine=engine,
            under_way=self.under_way,
            pending=pending,
            budgets=budgets,
            api=api,
            specs=specs,
            controllers=controllers,
            breaches=breaches,
            authority=authority,
            clock=clock,
            at_once=at_once,
        )
        self._departures = Departures(
            engine=engine,
            under_way=self.under_way,
            pending=pending,
            api=api,
            pods=PodClient(client),
            specs=specs,
            controllers=controllers,
            authority=authority,
            story=story,
            clock=clock,
            at_once=at_once,
        )

    def advance(self) -> None:
        if self.under_way.follow():
            self._departures.start_those_due()
