"""When an eviction begins, on virtual time."""

import math

import pytest

from extender import Plugin
from tests.support.loop import Loop, stop_tasks  # noqa: F401
from tests.support.model import NOW, make_node, make_pod


class Evicting(Loop):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.tried = []

    async def list(self, resource, namespace, query):
        return b"{}"

    async def create(self, resource, namespace, body, name, **options):
        self.tried.append(name)


@pytest.mark.parametrize(("sticks", "victim"), [(True, "dear"), (False, "cheap")])
async def test_nobody_is_evicted_under_a_lock_that_may_yet_prove_stuck(sticks, victim):
    class OneCard(Plugin):
        def filter(self, pod, node):
            if sticks and node.name == "locked" and self.now() >= NOW + 5:
                return "its lock is stuck"
            return "the card is taken" if node.pods else None

        def allocate(self, pod, node):
            return {"card": "0"}

        def expires(self, node):
            return NOW + 5 if node.name == "locked" and self.now() < NOW + 5 else math.inf

    pods = [make_pod("cheap", node="locked"), make_pod("dear", {"priority": 1}, node="well")]
    rule = {"name": "card", "plugin": "OneCard", "preempt": True}
    loop = Evicting([rule], [make_node("locked"), make_node("well")], pods, [OneCard])
    loop.add(urgent := make_pod("urgent", {"priority": 9}))
    loop.refuse(urgent, ["locked", "well"])

    await loop.clock.advance(8)

    assert loop.tried[:1] == [victim]


async def test_nobody_is_evicted_for_a_pod_whose_binding_was_denied():
    rule = {"name": "cap", "plugin": "GroupCap", "args": {"max": 1}, "preempt": True}
    loop = Evicting([rule], [make_node("a")], [make_pod("low", node="a")])
    loop.add(urgent := make_pod("urgent", {"priority": 9}))
    loop.pending.table.note_denied(urgent.uid)
    waiter = loop.refuse(urgent)

    await loop.clock.advance(8)

    assert loop.tried == []
    assert "refused its Binding" in waiter.wait.notes["admission"]
