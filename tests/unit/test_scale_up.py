"""Which nodes are asked for, and how many, on virtual time."""

import json
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from extender._model.node import decode_node
from extender._model.pod import decode_pod
from extender._scheduling.pending.claims import Pin
from extender._scheduling.room.placeholder import LABEL, MESSAGE, Installation
from extender.sandbox import node
from extender.sandbox._device_plugin import card, gpu_node
from tests.support.gpus import limits
from tests.support.loop import Loop, stop_tasks  # noqa: F401
from tests.support.model import NOW, make_pod
from tests.support.scenes import ONE_PER_NODE
from tests.support.volumes import mounting

TYPE = "node.kubernetes.io/instance-type"
CAP = ONE_PER_NODE[0] | {"scaleUp": True}
GPU = {"name": "gpu", "plugin": "GPUShare", "scaleUp": True}
BROKER = {"role": "broker"}
NO_GPU = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
OLD = NOW - 10_000


def decoded(manifest, created=OLD):
    return replace(decode_node(json.dumps(manifest).encode()), created=created)


class Cloud(Loop):
    """kube-scheduler offers the nodes in `offered` to the pods that wait, and places none."""

    def __init__(self, rules, nodes, pods=(), offered=("a",)):
        super().__init__(rules, map(decoded, nodes), pods)
        self.offered, self.waiting, self.asked = list(offered), [], []

    @property
    def placeholders(self):
        return self.room.scale_up.placeholders()

    async def create(self, resource, namespace, manifest, timeout):
        self.asked.append(manifest)
        pod = decode_pod(json.dumps(manifest).encode())
        fields = {"namespace": namespace, "created": self.clock.now // 1, "uid": pod.name}
        priority = self.cache.pending[
            manifest["metadata"]["annotations"][f"{LABEL}-for"].partition("/")[2]
        ].priority
        self.add(replace(pod, scheduling_message=MESSAGE, priority=priority, **fields))

    async def delete(self, resource, namespace, name, options, timeout):
        self.cache.on_pod(self.cache.pending[options["preconditions"]["uid"]], None)

    def wait(self, pod):
        self.add(pod)
        self.waiting.append(pod)

    def join(self, manifest):
        self.cache.on_node(None, decoded(manifest, self.clock.now // 1))

    def leave(self, name):
        self.cache.on_node(self.cache.nodes[name], None)

    def note(self, name):
        return self.pending.table.waiter(name).wait.notes.get("scale-up", "")

    async def run(self, seconds=3):
        for _ in range(seconds):
            for pod in self.waiting:
                self.refuse(pod, self.offered)
            await self.clock.advance(1)

    async def waste(self, attempts, **options):
        for n in range(attempts):
            await self.run()
            if self.placeholders:
                self.join(node(f"new-{n}", **options))
                await self.run()
                self.leave(f"new-{n}")
        await self.run()


def capped(**fields):
    cloud = Cloud([CAP], [node("a")], [make_pod("occupant", node="a", labels=BROKER)])
    cloud.wait(make_pod("waiting", fields, labels=BROKER))
    return cloud


def without_gpus(message=NO_GPU, **amounts):
    cloud = Cloud([GPU], [node("a", labels={TYPE: "cpu"})])
    cloud.add(
        make_pod(
            "waiting",
            {"scheduling_message": message},
            requests=limits(**amounts),
            limits=limits(**amounts),
        )
    )
    return cloud


async def test_a_pod_stops_after_three_nodes_in_vain_and_a_new_pod_starts_afresh():
    cloud = capped()

    await cloud.waste(6)

    assert len(cloud.asked) == 3
    assert "3 have come in vain" in cloud.note("waiting")
    cloud.wait(make_pod("later", {"created": cloud.clock.now}, labels=BROKER))
    await cloud.run()
    assert len(cloud.asked) == 4
    assert "3 have come in vain" in cloud.note("waiting")


async def test_nodes_that_are_not_as_the_autoscaler_thought_count_too():
    cloud = capped()

    for n in range(3):
        await cloud.run()
        assert cloud.placeholders
        cloud.join(node(f"new-{n}", taints=[{"key": "surprise", "effect": "NoSchedule"}]))
    await cloud.run()

    assert not cloud.placeholders


async def test_nodes_that_others_use_are_not_held_against_a_pod():
    cloud = capped()

    for n in range(5):
        await cloud.run()
        cloud.join(node(f"new-{n}", taints=[{"key": "theirs", "effect": "NoSchedule"}]))
        await cloud.run()
        cloud.add(make_pod(f"theirs-{n}", node=f"new-{n}"))
    await cloud.run()

    assert len(cloud.asked) == len(cloud.placeholders) == 1


@pytest.mark.parametrize("cpu", [0, 1], ids=["alike", "of another size"])
async def test_nodes_that_take_the_pods_ahead_in_line_are_not_in_vain(cpu):
    cloud = capped()

    for n in range(5):
        await cloud.run()
        cloud.join(node(f"new-{n}"))
        requests = {"cpu": cpu} if cpu else None
        cloud.add(make_pod(f"ahead-{n}", node=f"new-{n}", labels=BROKER, requests=requests))
    await cloud.run()

    assert len(cloud.asked) == 6


async def test_the_size_that_a_useless_node_taught_outlives_it():
    in_pool = {"nodeSelector": {"matchLabels": {"pool": "new"}}}
    args = {"headroom": {"memory": "25%"}}
    rule = {"name": "fit", "plugin": "ResourceFit", "match": in_pool, "args": args}
    cloud = Cloud([CAP, rule], [node("a")], [make_pod("occupant", node="a", labels=BROKER)])
    cloud.wait(make_pod("waiting", labels=BROKER, requests={"memory": "3500Mi"}))

    await cloud.waste(1, memory="4Gi", labels={"pool": "new"})

    assert [each.requests["memory"] for each in cloud.placeholders] == [4667 * 2**20]


async def test_a_zone_in_which_kube_scheduler_passes_the_new_node_over_is_not_asked_for_again():
    cloud = Cloud([CAP], [node("a", zone="a")], [make_pod("occupant", node="a", labels=BROKER)])
    unbound = {"pin": lambda pod: Pin(settled=False), "want": lambda pod: None}
    cloud.room.scale_up.claims = SimpleNamespace(is_loading=False, **unbound)
    cloud.wait(make_pod("waiting", labels=BROKER, volumes=mounting("data")))
    await cloud.run()

    cloud.join(node("new", zone="c"))
    await cloud.run(65)
    cloud.leave("new")
    await cloud.run()

    assert cloud.placeholders
    assert all("'NotIn', 'values': ['c']" in str(each) for each in cloud.asked[1:])


async def test_pods_that_the_autoscaler_may_ignore_give_up_their_placeholders():
    cloud = capped(priority=-100)
    for n in range(1, 10):
        cloud.wait(
            make_pod(f"spare-{n}", {"priority": -100}, labels=BROKER, requests={"cpu": f"{n}m"})
        )
    await cloud.run()
    assert len(cloud.placeholders) == 10

    cloud.wait(make_pod("ordinary", labels=BROKER, requests={"cpu": 1}))
    await cloud.run()

    assert "asks the autoscaler" in cloud.note("ordinary")


async def test_a_type_whose_cards_are_too_small_is_not_asked_for_again():
    cloud = without_gpus(mem=30_000)
    await cloud.run()

    cloud.join(gpu_node("small", [card("GPU-0", devmem=16_000)], labels={TYPE: "small"}))
    await cloud.run(65)
    cloud.leave("small")
    await cloud.run()

    assert len(cloud.asked) == 2
    assert "'NotIn', 'values': ['small']" in str(cloud.asked[1])


@pytest.mark.parametrize("labels", [{"gpu": "on"}, {TYPE: "unknown"}])
async def test_a_node_without_its_cards_yet_is_waited_for_whoever_lands_on_it(labels):
    cloud = without_gpus(mem=1000)
    await cloud.run()
    assert [each.requests for each in cloud.placeholders] == [{"nvidia.com/gpu": 1}]

    cloud.join(node("new", labels=labels))
    cloud.add(make_pod("web", node="new"))
    await cloud.run(200)

    assert (len(cloud.asked), cloud.placeholders) == (1, [])
    assert "until the new node new is used" in cloud.note("waiting")


async def test_a_node_of_a_type_that_has_no_cards_is_not_taken_for_the_gpu_node():
    cloud = without_gpus(mem=1000)
    await cloud.run()

    cloud.join(node("other", labels={TYPE: "cpu"}))
    await cloud.run()

    assert len(cloud.asked) == len(cloud.placeholders) == 1


@pytest.mark.parametrize(
    "options",
    [
        {},  # the autoscaler acts on the pod itself
        {"mem": 1000, "message": '0/1 nodes are available: persistentvolumeclaim "x" not found.'},
        {"mem": "3Gi"},  # GPUShare refuses that on any node
    ],
)
async def test_no_gpu_node_is_asked_for_in_vain(options):
    cloud = without_gpus(**options)

    await cloud.run()

    assert cloud.asked == []


async def test_no_node_is_asked_for_if_one_outside_the_sample_would_do():
    names = [f"n{n}" for n in range(101)]
    occupants = [make_pod(f"in-{name}", node=name, labels=BROKER) for name in names]
    cloud = Cloud([CAP], map(node, names), occupants[:100], offered=names[:100])
    cloud.wait(make_pod("waiting", labels=BROKER))

    await cloud.run()
    assert cloud.asked == []

    cloud.add(occupants[100])
    await cloud.run()
    assert len(cloud.asked) == 1


async def test_a_placeholder_of_the_first_release_is_replaced():
    cloud = capped()
    await cloud.run(1)
    cloud.add(make_pod("placeholder-old", namespace="own", labels={LABEL: "true"}))

    await cloud.run()

    assert [each.name for each in cloud.placeholders] == [cloud.asked[0]["metadata"]["name"]]


async def test_installations_in_one_namespace_keep_apart():
    cloud = capped()
    await cloud.run()
    [without_lease] = cloud.placeholders

    assert not Installation("own", "own/policy-binder", "true").owns(without_lease)
    theirs = replace(without_lease, annotations={f"{LABEL}-lease": "x/policy-binder"})
    assert Installation("own", "x/policy-binder", "true").owns(theirs)
    assert not Installation("own", "y/policy-binder", "true").owns(theirs)


async def test_nodes_of_another_pool_do_not_count_against_a_pod():
    occupant = make_pod("occupant", node="a", labels=BROKER)
    cloud = Cloud([CAP], [node("a", labels={"pool": "x"})], [occupant])
    cloud.wait(make_pod("waiting", labels=BROKER, nodeSelector={"pool": "x"}))
    await cloud.run()

    for n in range(4):
        cloud.join(node(f"web-{n}", labels={"pool": "web"}))
    await cloud.run(5)

    assert len(cloud.asked) == len(cloud.placeholders) == 1


@pytest.mark.parametrize(("waiting", "asked"), [(1, 0), (2, 1)])
async def test_no_node_is_asked_for_a_pod_whose_slot_is_coming_free(waiting, asked):
    ending = {"terminating": True, "deletion_deadline": NOW + 30}
    cloud = Cloud([CAP], [node("a")], [make_pod("occupant", ending, node="a", labels=BROKER)])
    for n in range(waiting):
        cloud.wait(make_pod(f"waiting-{n}", labels=BROKER))

    await cloud.run(5)

    assert len(cloud.asked) == asked
