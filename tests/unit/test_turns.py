"""Turns, in virtual time."""

import pytest
from msgspec.structs import replace

from extender._model.filters import Filters
from tests.support.loop import Loop, stop_tasks  # noqa: F401
from tests.support.model import NOW, make_node, make_pod

CAP = {"name": "cap", "plugin": "GroupCap", "args": {"max": 1, "groupBy": ["group"]}}


class Line(Loop):
    """Every node is full, until `free` is called."""

    def __init__(self, count):
        self.names = [f"n{n:03}" for n in range(count)]
        self.occupants = {name: make_pod(f"on-{name}", node=name) for name in self.names}
        super().__init__([CAP], map(make_node, self.names), self.occupants.values())

    async def is_refused(self, pod, offered):
        return not (await self.scheduler.filter(pod, offered)).feasible

    async def join(self, pod, offered):
        self.add(pod)
        assert await self.is_refused(pod, offered)
        return pod

    def free(self, *names):
        for name in names:
            self.cache.on_pod(self.occupants[name], None)


async def test_pods_of_different_kinds_take_their_turns_by_age():
    line = Line(2)
    for age, cpu in enumerate(["1", "2", "1"]):
        await line.join(
            make_pod(f"p{age}", {"created": NOW + age}, requests={"cpu": cpu}), line.names
        )
    last = await line.join(make_pod("last", {"created": NOW + 9}), line.names)
    line.free(*line.names)

    assert await line.is_refused(last, line.names)
    assert set(line.cache.holds) == {"p0", "p1"}


async def test_a_pod_that_keeps_coming_but_never_reaches_its_node_starves_nobody():
    line = Line(200)
    west, east = line.names[:100], line.names[100:]
    urgent = await line.join(make_pod("urgent", {"priority": 1}), west)
    patient = await line.join(make_pod("patient"), west)
    line.free(east[0])

    refusals = []
    for _ in range(4):
        refusals.append(await line.is_refused(patient, east))
        assert await line.is_refused(urgent, west)
        await line.clock.advance(6)

    assert refusals == [True, True, True, False]


async def test_a_new_node_is_not_held_for_a_pod_that_could_not_use_it():
    line = Line(1)
    await line.join(make_pod("huge", {"priority": 1}, requests={"cpu": "9999"}), line.names)
    line.cache.on_node(None, make_node("new"))

    assert not await line.is_refused(make_pod("patient"), ["new"])


async def test_nodes_that_a_waiting_pod_cannot_use_are_not_judged_at_every_filter(monkeypatch):
    line = Line(200)
    west, east = line.names[:100], line.names[100:]
    line.free(*east)
    await line.join(make_pod("huge", {"priority": 1}, requests={"cpu": "9999"}), west)
    judged, answer = [], Filters.answer
    monkeypatch.setattr(Filters, "answer", lambda f, n: judged.append(n.name) or answer(f, n))

    for n in range(3):
        assert not await line.is_refused(make_pod(f"p{n}"), east[:1])

    assert sorted(name for name in judged if name != east[0]) == east[1:]


@pytest.mark.parametrize("opened", ["a full node", "the newest node", "an older node"])
async def test_a_search_in_vain_does_not_cost_a_pod_its_next_turn(opened):
    line = Line(200)
    taints = [{"key": "starting", "effect": "NoSchedule"}]
    for age, name in enumerate(tainted := [f"t{n:02}" for n in range(30)]):
        line.cache.on_node(None, replace(make_node(name, taints=taints), created=NOW - age))
    await line.join(make_pod("urgent", {"priority": 1}), line.names[:100])
    assert not await line.is_refused(make_pod("first"), tainted)

    if opened == "a full node":
        line.free(name := line.names[-1])
    else:
        name = tainted[0 if opened == "the newest node" else -1]
        line.cache.on_node(old := line.cache.nodes[name], replace(old, taints=()))
    if opened == "an older node":
        await line.clock.advance(1)
    await line.is_refused(make_pod("second"), [*{*tainted, name}])

    assert line.cache.holds["urgent"].pod.node_name == name


async def test_a_line_of_pods_that_kube_scheduler_keeps_off_a_node_starves_nobody():
    line = Line(1)
    urgent = [
        await line.join(make_pod(f"urgent-{n}", {"priority": 1}), line.names) for n in range(9)
    ]
    line.cache.on_node(None, make_node("barred"))
    patient = await line.join(make_pod("patient"), ["barred"])

    assert await line.is_refused(urgent[0], line.names)

    assert not await line.is_refused(patient, ["barred"])
