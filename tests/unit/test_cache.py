from msgspec.structs import replace
from structlog.testing import capture_logs

from extender import Plugin
from extender._cache.totals import Totals
from extender._model import frozen
from extender._model.pod import WOKEN
from tests.support.model import World, make_node, make_pod


def story(logs):
    return [(line["event"], line.get("pod")) for line in logs]


def test_start_up_names_only_the_true_orphans():
    with capture_logs() as logs:
        world = World(pods=[make_pod("early", node="a"), make_pod("lost", node="z")], start=False)
        world.cache.on_node(None, make_node("a"))
        list(world.cache.start())
        world.cache.on_node(None, make_node("z"))
    assert story(logs) == [
        ("Parked orphan pod", "default/lost"),
        ("Registered nodes", None),
        ("Registered node", None),
        ("Adopted orphan pod", "default/lost"),
    ]
    assert [event[:2] for event in world.events] == [("z", "NodeAccepted")]


def test_nodes_that_come_and_go_during_start_up_are_not_missed():
    a, b = make_node("a"), make_node("b")
    world = World(nodes=[a, b], start=False)
    starting = world.cache.start()
    next(starting)
    world.cache.on_node(b, None)
    world.cache.on_node(None, make_node("c"))
    list(starting)
    assert set(world.cache.nodes) == {"a", "c"}


def test_an_updated_orphan_is_parked_once_and_adopted_as_it_is_now():
    world, before = World(), make_pod("p", node="a", requests={"cpu": "1"})
    with capture_logs() as logs:
        world.add(before)
        world.cache.on_pod(before, make_pod("p", node="a", requests={"cpu": "2"}))
    world.cache.on_node(None, make_node("a"))
    assert story(logs) == [("Parked orphan pod", "default/p")]
    assert world.cache.nodes["a"].requests["cpu"] == 2000


class Counting(Plugin):
    def __init__(self, args):
        super().__init__(args)
        self.known = set()

    def node_added(self, node):
        self.known.add(node.name)

    def node_removed(self, node):
        self.known.remove(node.name)

    def pod_added(self, pod, node):
        self.known.add(pod.name)

    def pod_removed(self, pod, node):
        self.known.remove(pod.name)


class NeedsRack(Plugin):
    def node_added(self, node):
        node.labels["rack"]


def test_a_failed_hook_costs_only_its_own_rule_and_is_retried_at_the_next_update():
    rules = [{"name": "first", "plugin": "Counting"}, {"name": "racks", "plugin": "NeedsRack"}]
    world = World(rules, pods=[make_pod("p", node="a")], plugins=[Counting, NeedsRack])
    counting, bare = world.engine.rules[0].host.plugin, replace(make_node("a"), uid="u")
    world.cache.on_node(None, bare)
    world.cache.on_node(bare, replace(bare, resource_version="heartbeat"))
    assert (counting.known, world.cache.orphans) == ({"a", "p"}, {})
    assert str(world.engine.check(make_pod("q"), "a")).endswith("rule racks: its plugin failed")
    assert [event for event in world.events if event[1] == "NodeRejected"] == [
        ("a", "NodeRejected", "The extender rejected it: rule racks: KeyError: 'rack'")
    ]
    world.cache.on_node(bare, make_node("a", labels={"rack": "1"}))
    assert (counting.known, world.engine.rejected_nodes) == ({"a", "p"}, {})
    assert world.filter(make_pod("q")) == ["a"]


def test_a_pod_that_a_restore_has_made_pending_again_counts_nowhere():
    bound = make_pod("p", node="a")
    world = World(nodes=[make_node("a")], pods=[bound])
    world.cache.on_pod(bound, make_pod("p"))
    assert (list(world.cache.nodes["a"].pods), list(world.cache.pending)) == ([], ["p"])


def test_a_heartbeat_does_not_replay_the_node():
    node = make_node("a")
    world = World(nodes=[node])
    registered = world.cache.nodes["a"]
    world.cache.on_node(node, replace(node, resource_version="2"))
    assert world.cache.nodes["a"] is registered


def test_totals_leave_out_draining_nodes_and_orphans():
    nodes = [make_node("a", cpu=4), make_node("old", unschedulable=True)]
    pods = [make_pod(name, node=name, requests={"cpu": "1"}) for name in ("a", "old", "lost")]
    totals = Totals.of(World(nodes=nodes, pods=pods).cache)
    assert (totals.nodes, totals.pods) == (1, 1)
    assert (totals.requests["cpu"], totals.allocatable["cpu"]) == (1000, 4000)
    assert [node.name for node in totals.draining] == ["old"]


def test_the_extenders_own_timestamps_do_not_fill_the_caches_of_shared_values():
    def woken(number):
        return make_pod("p", annotations={"team": "shop", WOKEN: str(number)})

    woken(0)
    before = len(frozen.share.__self__), len(frozen._maps)
    assert [woken(n).annotations[WOKEN] for n in range(50)] == list(map(str, range(50)))
    assert (len(frozen.share.__self__), len(frozen._maps)) == before
