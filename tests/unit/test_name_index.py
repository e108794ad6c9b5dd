from hypothesis import given, settings
from hypothesis import strategies as st

from extender._engine.arrays.name_index import NameIndex
from tests.support.model import World, make_node, make_pod

names = st.text("ab \0é", max_size=18) | st.text("ab", min_size=6, max_size=9)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(names, unique=True), st.lists(names), st.sampled_from(["", "a", " ", "b" * 30]))
def test_the_index_answers_as_the_dict_does(known, others, suffix):
    numbers = {name: 2 * position + 1 for position, name in enumerate(known)}
    plain = [name for name in known if "\0" not in name]
    near_misses = [name + suffix for name in plain] + [name[:-1] for name in plain]
    index = NameIndex(numbers)
    for asked in known + others, plain + near_misses:
        assert index.look_up(asked).tolist() == [numbers.get(name, 0) for name in asked]


def test_a_large_offer_follows_nodes_that_come_and_go():
    nodes = [make_node(f"node-{index}") for index in range(2000)]
    world, offered = World(nodes=nodes), tuple(f"node-{index}" for index in range(2001))
    changes = [(None, nodes[0]), (nodes[7], None), (nodes[8], None), (None, nodes[8])]
    changes += [(nodes[9], None), (None, make_node("node-2000")), (None, nodes[9])]
    for old, new in changes:
        world.cache.on_node(old, new)
        feasible = world.engine.filter(make_pod("new"), offered).feasible
        assert set(feasible) == world.cache.nodes.keys()
