import pytest

from extender import Plugin
from extender._engine.new_node import demands_on_new_node
from tests.support.model import World, make_node, make_pod

TYPE = "node.kubernetes.io/instance-type"
LIMITS = {"name": "limits", "plugin": "LimitsOvercommit", "args": {"ratios": {"cpu": 1}}}
HEADROOM = {"name": "fit", "plugin": "ResourceFit", "args": {"headroom": {"memory": "25%"}}}
MI = 2**20


class AtMostATenth(Plugin):
    def filter(self, pod, node):
        return "too large" if pod.requests["cpu"] / node.allocatable["cpu"] > 0.1 else None


def demands(world, pod):
    return demands_on_new_node(world.engine, pod, list(world.cache.nodes.values()))


def test_a_large_instance_type_is_found_among_many_small_nodes_that_differ_a_little():
    small = [
        make_node(f"small-{n}", cpu=2, memory=f"{8_000_000 + n}Ki", labels={TYPE: "small"})
        for n in range(100)
    ]
    large = make_node("large", cpu=8, labels={TYPE: "large"})
    world = World([LIMITS], [*small, large], [make_pod("old", node="large", limits={"cpu": 8})])

    found = demands(world, make_pod("new", requests={"cpu": 1}, limits={"cpu": 4}))

    assert found.labels == [{"key": TYPE, "operator": "NotIn", "values": ["small"]}]
    assert found.requests == {"cpu": 4000}


@pytest.mark.parametrize("memory", ["4Gi", "64Gi"])
def test_headroom_is_found_whether_or_not_a_node_is_large_enough(memory):
    world = World([HEADROOM], [make_node("a", memory=memory)])

    found = demands(world, make_pod("new", requests={"cpu": 1, "memory": "3500Mi"}))

    assert found.requests == {"memory": 4667 * MI}


def test_daemons_need_headroom_too_but_the_autoscaler_adds_their_requests():
    daemon = make_pod("agent", {"daemon": True}, node="a", requests={"memory": "300Mi"})
    world = World([HEADROOM], [make_node("a", memory="4Gi")], [daemon])

    found = demands(world, make_pod("new", requests={"memory": "3000Mi"}))

    assert found.requests == {"memory": 4100 * MI}


def test_the_headroom_of_any_plugin_is_found():
    rule = {"name": "tenth", "plugin": "AtMostATenth"}
    world = World([rule], [make_node("a")], plugins=[AtMostATenth])

    assert demands(world, make_pod("new", requests={"cpu": 3})).requests == {"cpu": 30_000}
    assert demands(world, make_pod("huge", requests={"cpu": 300})) is None
