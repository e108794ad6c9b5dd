from extender._engine.new_node import requirements_for_new_node
from tests.support.model import World, make_node, make_pod

TYPE = "node.kubernetes.io/instance-type"
LIMITS = {"name": "limits", "plugin": "LimitsOvercommit", "args": {"ratios": {"cpu": 1}}}


def test_a_large_instance_type_is_found_among_many_small_nodes_that_differ_a_little():
    small = [
        make_node(f"small-{n}", cpu=2, memory=f"{8_000_000 + n}Ki", labels={TYPE: "small"})
        for n in range(100)
    ]
    large = make_node("large", cpu=8, labels={TYPE: "large"})
    world = World([LIMITS], [*small, large], [make_pod("old", node="large", limits={"cpu": 8})])
    waiting = make_pod("new", requests={"cpu": 1}, limits={"cpu": 4})

    found = requirements_for_new_node(world.engine, waiting, list(world.cache.nodes))

    assert found == [{"key": TYPE, "operator": "NotIn", "values": ["small"]}]
