"""The loop of pending pods on virtual time, with a client that only records what it is sent."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from extender._kube.events import EventRecorder
from extender._scheduling.authority import Authority
from extender._scheduling.binding.lease import BindPermit
from extender._scheduling.binding.previous_bind import PreviousBindWait
from extender._scheduling.breaches import BreachWatch
from extender._scheduling.gate import Gate
from extender._scheduling.journal import Journal
from extender._scheduling.loop import PendingLoop
from extender._scheduling.pending.parts import Pending
from extender._scheduling.room.parts import Room, RoomSettings
from extender._scheduling.scheduler import Scheduler
from tests.support.clock import VirtualClock
from tests.support.model import NOW, World

SETTINGS = RoomSettings(
    placeholder_namespace="own",
    placeholder_owner="true",
    placeholder_form="cluster-autoscaler",
    scale_down_protection=False,
    max_moves=5,
    move_timeout=300,
)


class Loop(World):
    namespace = "own"

    def __init__(self, rules, nodes, pods=(), plugins=()):
        self.clock, self.patches = VirtualClock(NOW), []
        super().__init__(rules, nodes, pods, plugins, clock=self.clock)
        engine, clock = self.engine, self.clock
        gate, permit = Gate(list, clock), BindPermit()
        authority = Authority(gate, permit)
        journal = Journal(engine, EventRecorder())
        self.pending = Pending(engine, self, clock, max_staleness=30)
        self.breaches = BreachWatch(engine, clock)
        self.room = Room(
            engine, self, self.pending, self.breaches, authority, journal, clock, SETTINGS
        )
        self.scheduler = Scheduler(
            engine=engine,
            gate=gate,
            permit=permit,
            binder=SimpleNamespace(previous_bind=PreviousBindWait()),
            pending=self.pending.table,
            holds=self.pending.holds,
            turns=self.pending.turns,
            preemption=self.room.preemption,
            journal=journal,
            sync_timeout=0,
        )
        loop = PendingLoop(engine, self.pending, self.room, authority, journal, clock)
        self.running = asyncio.create_task(loop.run())

    def refuse(self, pod, offered=("a",)):
        assert self.filter(pod, offered) == []
        table = self.pending.table
        return table.note_refused(table.note_call(pod), offered)

    async def version(self):
        return 1, 34

    async def patch(self, resource, namespace, name, body, timeout):
        self.patches.append((resource.plural, f"{namespace}/{name}", body))
        metadata = {"name": name, "uid": name}
        return json.dumps({"metadata": metadata, "spec": {"containers": [{}]}}).encode()


@pytest.fixture(autouse=True)
async def stop_tasks():
    """For the test files that import it."""
    yield
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()
