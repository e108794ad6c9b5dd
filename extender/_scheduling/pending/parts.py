"""Builds the parts of this folder."""

from collections.abc import Collection

from extender._clock import Clock
from extender._engine.engine import Engine
from extender._kube.client import KubeClient
from extender._scheduling.pacing import Tasks
from extender._scheduling.pending.backlog import Backlog
from extender._scheduling.pending.claims import ClaimWatch
from extender._scheduling.pending.holds import HoldKeeper
from extender._scheduling.pending.queue import PendingPods
from extender._scheduling.pending.turns import Turns
from extender._scheduling.pending.waker import Waker
from extender._scheduling.pods import PodClient


class Pending:
    def __init__(
        self,
        engine: Engine,
        client: KubeClient,
        clock: Clock,
        max_staleness: float,
        schedulers: Collection[str] = (),
    ) -> None:
        pods = PodClient(client)
        self.tasks = Tasks()
        self.table = PendingPods(engine, schedulers)
        self.claims = ClaimWatch(client, max_staleness)
        self.holds = HoldKeeper(engine, self.claims, self.table, clock)
        self.waker = Waker(engine, pods, self.tasks, clock)
        self.turns = Turns(engine, self.table, self.holds, self.waker)
        self.backlog = Backlog(engine, client, pods, self.tasks)
        engine.volume_terms = self.claims.bound_terms
        engine.attach_limit = self.claims.attach_limit
