"""The waker, in virtual time."""

from msgspec.structs import replace

from extender import Plugin
from extender._kube.errors import ApiError
from tests.support.loop import Loop, stop_tasks  # noqa: F401
from tests.support.model import NOW, make_node, make_pod

CAP = {"name": "cap", "plugin": "GroupCap", "args": {"max": 1, "groupBy": ["group"]}}
BLAME = "0/1 nodes are available: 1 kube-extender rule cap: the group is at its cap."


class Line(Loop):
    """Pods that wait for node a, which `occupant` fills."""

    def __init__(self, *waiting, rule=CAP, plugins=()):
        self.occupant, self.touched = make_pod("occupant", node="a"), []
        super().__init__([rule], [make_node("a")], [self.occupant], plugins)
        for pod in waiting:
            self.refuse(pod)
            self.add(replace(pod, scheduling_message=BLAME))

    async def patch(self, resource, namespace, name, body, timeout):
        if name == "slow":
            await self.clock.sleep(30)
        if name == "unpatchable":
            raise ApiError("denied by a webhook", 400)
        self.touched.append(name)
        return await super().patch(resource, namespace, name, body, timeout)

    async def woken_after(self, seconds=0.5):
        self.touched = []
        await self.clock.advance(seconds)
        assert not self.running.done()
        assert len(self.cache.registry.pods) == len(self.cache.placed), "no trial is left"
        return self.touched

    def make_room(self):
        self.cache.on_pod(self.occupant, None)


def aged(count):
    return [make_pod(f"p{index}", {"created": NOW + index}) for index in range(count)]


async def test_one_slot_wakes_one_pod_by_priority_and_then_age():
    line = Line(*reversed(aged(500)), make_pod("urgent", {"priority": 1, "created": NOW + 999}))
    assert await line.woken_after() == []
    line.make_room()
    assert await line.woken_after() == ["urgent"]
    assert await line.woken_after() == []
    assert await line.woken_after(3) == ["p0"]  # the first never came back


async def test_room_on_a_node_that_was_not_offered_wakes_nobody():
    line = Line(*aged(1))
    line.cache.on_node(None, make_node("tainted"))
    assert await line.woken_after() == []


async def test_a_node_that_kube_scheduler_knew_first_wakes_the_pod_when_we_learn_of_it():
    line, pod = Line(), make_pod("p")
    line.refuse(pod, ["a", "new"])
    line.cache.on_node(None, make_node("new"))
    assert await line.woken_after() == ["p"]


async def test_a_new_process_finds_the_pods_that_its_predecessor_refused():
    line = Line()
    line.add(make_pod("ours", {"scheduling_message": BLAME}, labels={"group": "x"}))
    line.add(make_pod("theirs", {"scheduling_message": "Insufficient cpu"}, labels={"group": "y"}))
    assert await line.woken_after() == ["ours"]


async def test_waking_widens_while_kube_scheduler_refuses_the_woken_pods_itself():
    line, rounds = Line(*aged(60)), []
    await line.woken_after()
    line.make_room()
    for _ in range(5):
        rounds.append(len(woken := await line.woken_after()))
        line.add(*(make_pod(name, {"scheduling_message": "Insufficient cpu"}) for name in woken))
    assert rounds == [1, 3, 7, 15, 25]


async def test_a_pod_that_is_deleted_or_bound_stops_waiting():
    deleted, bound = aged(2)
    line = Line(deleted, bound)
    await line.woken_after()
    line.cache.on_pod(deleted, None)
    line.cache.on_pod(bound, replace(bound, node_name="elsewhere"))
    line.make_room()
    assert await line.woken_after() == []
    assert line.pending.table.by_uid == {}


async def test_a_pod_that_cannot_be_patched_does_not_strand_those_behind_it():
    line = Line(make_pod("unpatchable", {"priority": 1}), *aged(1))
    line.make_room()
    assert [name for _ in range(8) for name in await line.woken_after(1)] == ["p0"]


async def test_replicas_that_a_plugin_tells_apart_are_each_judged():
    approved = set()

    class ByName(Plugin):
        def filter(self, pod, node):
            return None if pod.name in approved else "not approved"

    line = Line(*aged(2), rule={"name": "r", "plugin": "ByName"}, plugins=[ByName])
    approved.add("p1")
    assert await line.woken_after() + await line.woken_after() == ["p1"]


async def test_a_second_profiles_pods_are_woken_after_those_of_the_known_one():
    line = Line(*aged(1))
    line.add(make_pod("other", {"scheduling_message": BLAME, "priority": 9}, scheduler="second"))
    line.make_room()
    assert await line.woken_after() == ["p0"]
    assert await line.woken_after(4) == ["other"]


async def test_a_node_that_replaces_an_offered_one_was_not_offered():
    line = Line(*aged(1))
    line.cache.on_node(make_node("a"), None)
    line.cache.on_node(None, make_node("newcomer"))
    assert await line.woken_after(2) == []


async def test_an_offered_node_stays_offered_through_an_update():
    line = Line(*aged(1))
    line.cache.on_node(make_node("a"), make_node("a", labels={"new": "label"}))
    line.make_room()
    assert await line.woken_after() == ["p0"]


async def test_a_patch_that_hangs_on_a_webhook_delays_no_other_pod():
    line = Line(make_pod("slow", {"priority": 1}), *aged(1))
    line.make_room()
    assert await line.woken_after(5) == ["p0"]
