"""A long line of refused pods is kept backing off by a touch of our own pod, and of no other."""

import pytest
from msgspec.structs import replace

from tests.support.loop import Loop, stop_tasks  # noqa: F401
from tests.support.model import make_node, make_pod

NONE = {"name": "none", "plugin": "GroupCap", "args": {"max": 0}}
BLAME = "0/1 nodes are available: 1 kube-extender rule none: the group is at its cap."


@pytest.mark.parametrize(
    ("waiting", "namespace", "name", "touched"),
    [
        (260, "own", "extender-0", ["own/extender-0"]),
        (240, "own", "extender-0", []),
        (260, "own", "stranger", []),
        (260, "other", "extender-0", []),
    ],
)
async def test_only_our_own_pod_is_touched(monkeypatch, waiting, namespace, name, touched):
    monkeypatch.setenv("POD_NAME", "extender-0")
    loop = Loop([NONE], [make_node("a")], [make_pod(name, node="a", namespace=namespace)])
    for pod in [make_pod(f"p{n}") for n in range(waiting)]:
        loop.refuse(pod)
        loop.add(replace(pod, scheduling_message=BLAME))

    await loop.clock.advance(2.5)
    assert loop.patches == []
    await loop.clock.advance(20)

    assert [key for _, key, _ in loop.patches] == touched
