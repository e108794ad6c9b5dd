"""Scale-down protection over time: its marks come, and go again."""

import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from extender._kube.errors import ApiError
from extender._manifests import SCHEDULER_NAME
from extender._model import marks
from extender._model.pod import decode_pod
from extender._scheduling.pods import PodClient
from extender._scheduling.room.scale_down import ScaleDownProtection
from extender._scheduling.room.specs import Specs
from tests.support.clock import VirtualClock
from tests.support.consolidation import KEEP
from tests.support.model import World, make_node, make_policy
from tests.support.scenes import ONE_PER_NODE
from tests.support.volumes import mounting
from tests.support.workloads import running


class Scene:
    """Three nodes, and an API server of pods alone, whose watch never lags."""

    def __init__(self, enabled=True):
        self.clock, self.manifests, self.reads, self.failing = VirtualClock(), {}, 0, False
        self.world = World(ONE_PER_NODE, map(make_node, "abc"), clock=self.clock)
        self.schedulers, self.is_binder = {SCHEDULER_NAME}, True
        self.claims = SimpleNamespace(want=lambda pod: None, is_loading=False)
        self.specs = Specs(self)
        self.protection = ScaleDownProtection(
            self.world.engine,
            PodClient(self),
            self.specs,
            self.claims,
            self.clock,
            schedulers=self.schedulers,
            may_write=lambda: self.is_binder,
            enabled=enabled,
        )

    def add(self, *nodes, **options):
        for name in nodes:
            made = running(
                name, name, ("ReplicaSet", "brokers"), labels={"role": "broker"}, **options
            )
            self.manifests[name] = made
            self.world.add(self.pod(name))

    def pod(self, name):
        return decode_pod(json.dumps(self.manifests[name]).encode(), self.world.engine.kept_fields)

    def remove(self, name):
        self.world.cache.on_pod(self.pod(name), None)
        del self.manifests[name]

    async def get(self, resource, namespace, name):
        self.reads += 1
        if self.failing:
            raise ApiError("unavailable", 503)
        return json.dumps(self.manifests[name]).encode() if name in self.manifests else None

    async def patch(self, resource, namespace, name, body, timeout):
        metadata = self.manifests[name]["metadata"]
        merged = metadata["annotations"] | body["metadata"]["annotations"]
        metadata["annotations"] = {key: value for key, value in merged.items() if value is not None}
        self.world.add(self.pod(name))
        return json.dumps(self.manifests[name]).encode()

    async def marked_after(self, seconds):
        await self.clock.advance(seconds)
        return "".join(name for name in self.manifests if KEEP in self.pod(name).annotations)

    @asynccontextmanager
    async def running(self):
        task = asyncio.create_task(self.protection.run())
        yield self
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task


async def test_marks_come_with_the_second_replica_and_go_with_it():
    async with Scene().running() as scene:
        scene.add("a")
        assert await scene.marked_after(5) == ""
        scene.add("b")
        assert await scene.marked_after(5) == "ab"
        scene.remove("b")
        assert await scene.marked_after(10) == ""
        assert scene.pod("a").annotations == {}


async def test_a_place_that_shows_in_one_sweep_ends_no_protection():
    async with Scene().running() as scene:
        scene.add("a", "b")
        await scene.marked_after(5)
    scene.remove("b")
    sweep = asyncio.create_task(scene.protection.sweep())
    assert await scene.marked_after(5) == "a"
    assert sweep.done()


@pytest.mark.parametrize("rules", [[], [ONE_PER_NODE[0] | {"mode": "audit"}]])
async def test_marks_go_with_their_rule_and_the_authors_stay(rules):
    async with Scene().running() as scene:
        scene.add("a", "b")
        scene.add("c", annotations={KEEP: "false"})
        await scene.marked_after(5)
        scene.world.engine.apply(make_policy(rules))
        assert await scene.marked_after(1) == "c"
        assert scene.pod("c").annotations == {KEEP: "false"}


async def test_turning_it_off_takes_the_marks_back():
    async with Scene(enabled=False).running() as scene:
        scene.add("a", "b", annotations=marks.to_add({}))
        assert await scene.marked_after(5) == ""


async def test_a_replica_writes_nothing_while_a_peer_binds():
    async with Scene().running() as scene:
        scene.is_binder = False
        scene.add("a", "b")
        assert await scene.marked_after(5) == ""
        scene.is_binder = True
        assert await scene.marked_after(1) == "ab"


async def test_another_schedulers_pods_are_left_alone():
    async with Scene().running() as scene:
        scene.add("a", "b", scheduler="default-scheduler")
        assert await scene.marked_after(5) == ""
        scene.remove("a")
        scene.add("c", scheduler="default-scheduler", annotations=marks.to_add({}))
        assert await scene.marked_after(30) == "c", "the mark is another installation's"


async def test_marks_stay_while_nothing_can_be_told():
    async with Scene().running() as scene:
        scene.failing = True
        scene.add("a", "b", annotations=marks.to_add({}))
        assert await scene.marked_after(10) == "ab"
        scene.failing = False
        assert await scene.marked_after(10) == "ab"


async def test_a_pod_with_claims_is_judged_once_they_are_known():
    async with Scene().running() as scene:
        scene.claims.is_loading = True
        scene.add("a", "b", volumes=mounting("data"))
        assert await scene.marked_after(5) == ""
        scene.claims.is_loading = False
        assert await scene.marked_after(5) == "ab"


async def test_a_rule_without_its_data_neither_adds_marks_nor_ends_them():
    async with Scene().running() as scene:
        scene.world.engine.apply(make_policy([{"name": "gpu", "plugin": "GPUShare"}]))
        scene.add("a", limits={"nvidia.com/gpu": 1}, annotations=marks.to_add({}))
        scene.add("b", limits={"nvidia.com/gpu": 1})
        assert await scene.marked_after(10) == "a"


async def test_a_binding_carries_the_marks_of_a_pod_that_would_be_stranded():
    scene, given = Scene(), []
    for name in "abc":
        scene.add(name)
        given.append(KEEP in scene.protection.marks_for(await scene.specs.fetch(scene.pod(name))))
    assert given == [False, True, True]


async def test_replicas_share_one_read_unless_they_have_claims():
    scene = Scene()
    scene.add("a", "b", nodeSelector={"pool": "main"})
    scene.add("c", volumes=mounting("data-c"))
    scene.add("d", volumes=mounting("data-d"))
    whole = [await scene.specs.fetch(scene.pod(name)) for name in "abcd"]
    assert scene.reads == 3
    assert (whole[1].name, whole[1].spec.node_selector) == ("b", {"pool": "main"})
    assert [each.spec.claims for each in whole[2:]] == [("data-c",), ("data-d",)]
    assert await scene.specs.fetch(replace(scene.pod("c"), uid="a namesake")) is None
