"""A pod that the rules refuse on a sample of the nodes, on virtual time."""

import pytest
from msgspec.structs import replace

from extender._scheduling.room.preemption import Victims
from tests.support.loop import Loop, stop_tasks  # noqa: F401
from tests.support.model import make_node, make_pod

CAP = {"name": "cap", "plugin": "GroupCap", "args": {"max": 1}}
SAMPLE = [f"n{n}" for n in range(100)]
TAINT = [{"key": "reserved", "effect": "NoSchedule"}]


def cluster(*outside):
    nodes = [*map(make_node, SAMPLE), make_node("full"), *outside]
    return Loop([CAP], nodes, [make_pod(f"on-{name}", node=name) for name in (*SAMPLE, "full")])


def hints(loop):
    statuses = [body["status"] for plural, _, body in loop.patches if plural == "pods/status"]
    return [status["nominatedNodeName"] for status in statuses]


@pytest.mark.parametrize(("taints", "kept"), [([], []), (TAINT, ["full"])])
async def test_nobody_is_preempted_while_a_node_outside_the_sample_has_room(taints, kept):
    loop = cluster(make_node("free", taints=taints))
    loop.add(pod := make_pod("urgent", {"priority": 1}))
    waiter = loop.refuse(pod, SAMPLE)

    answer = loop.room.preemption.review(waiter.record, {"full": Victims(["on-full"])}, None)

    assert list(answer) == kept


async def test_a_hint_that_kube_scheduler_declines_is_taken_back():
    loop = cluster(make_node("tainted", taints=TAINT), make_node("free"))
    loop.add(pod := make_pod("new"))
    loop.refuse(pod, SAMPLE)
    await loop.clock.advance(1)
    assert hints(loop) == ["free"]

    loop.add(pod := replace(pod, nominated_node="free"))
    loop.refuse(pod, SAMPLE)
    await loop.clock.advance(60)

    assert hints(loop) == ["free", None]
