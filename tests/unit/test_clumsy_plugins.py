"""A plugin's mistakes cost its own rule, and nothing else."""

import sys
from collections import Counter

import pytest

from extender import Plugin, WatchFeed
from extender.testing import Cluster, PluginError, PolicyError, node, pod

ZONE = "topology.kubernetes.io/zone"
ZONE_CAP = {"name": "cap", "plugin": "GroupCap", "args": {"max": 1, "topologyKey": ZONE}}
METHODS = [
    *("filter", "score", "figures", "shape", "domain", "expires", "allocate"),
    *("node_added", "node_removed", "pod_added", "pod_removed"),
]


def raising(method, error):
    def fail(self, *arguments):
        raise error

    return type("Clumsy", (Plugin,), {method: fail})


def two_zones(*rules, plugins=()):
    cluster = Cluster.from_policy(rules, plugins, strict=False)
    cluster.apply(node("a1", zone="a"), node("a2", zone="a"), node("b1", zone="b"))
    cluster.apply(pod("occupant", node="a1"))
    return cluster


@pytest.mark.parametrize("error", [ValueError(), SystemExit(1), GeneratorExit()], ids=repr)
@pytest.mark.parametrize("method", METHODS)
def test_a_rule_in_audit_changes_no_verdict_whatever_it_raises(method, error):
    clumsy = {"name": "clumsy", "plugin": "Clumsy", "mode": "audit"}
    cluster = two_zones(clumsy, ZONE_CAP | {"weight": 1}, plugins=[raising(method, error)])
    cluster.patch("Node", "a1", {"metadata": {"labels": {"edited": "yes"}}})

    assert cluster.score(pod("p")) == {"a1": 0, "a2": 0, "b1": 10}
    assert [cluster.schedule(pod(name)) for name in "pq"] == ["b1", None]


@pytest.mark.parametrize("method", ["domain", "node_added", "pod_added"])
def test_a_failing_hook_lowers_no_other_rules_count(method):
    match = {"podSelector": {"matchLabels": {"never": "matches"}}}
    clumsy = {"name": "clumsy", "plugin": "Clumsy", "match": match}
    cluster = two_zones(clumsy, ZONE_CAP, plugins=[raising(method, ValueError())])

    assert cluster.feasible(pod("p")) == ["b1"]


class OnePerZone(Plugin):
    def __init__(self, args):
        self.counts = Counter()

    def domain(self, node):
        return node.labels[ZONE]

    def shape(self, pod):
        return ()

    def node_added(self, node):
        int(node.labels.get("disks", 0))

    def pod_added(self, pod, node):
        self.counts[self.domain(node)] += 1

    def pod_removed(self, pod, node):
        self.counts[self.domain(node)] -= 1

    def filter(self, pod, node):
        return "full" if self.counts[self.domain(node)] else None


@pytest.fixture
def own_zones():
    return two_zones({"name": "own", "plugin": "OnePerZone"}, plugins=[OnePerZone])


def test_a_zone_is_freed_by_a_pod_that_leaves_a_cordoned_node(own_zones):
    own_zones.patch("Node", "a1", {"spec": {"unschedulable": True}})
    assert own_zones.feasible(pod("p")) == ["b1"]
    own_zones.delete("Pod", "occupant")
    assert own_zones.feasible(pod("p")) == ["a2", "b1"]


def test_a_zone_stays_full_while_its_occupants_node_cannot_be_added(own_zones):
    own_zones.patch("Node", "a1", {"metadata": {"labels": {"disks": "many"}}})
    assert own_zones.feasible(pod("p")) == ["b1"]
    own_zones.delete("Pod", "occupant")
    assert own_zones.feasible(pod("p")) == ["a2", "b1"]


def test_a_pod_past_its_grace_on_an_unreachable_node_counts_only_there(own_zones):
    lost = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    own_zones.delete("Pod", "occupant", grace_seconds=30)
    own_zones.patch("Node", "a1", lost)
    assert own_zones.feasible(pod("p")) == ["b1"]
    own_zones.advance("30s")
    assert own_zones.feasible(pod("p")) == ["a2", "b1"]
    own_zones.apply(node("a1", zone="a"))
    assert own_zones.feasible(pod("p")) == ["b1"]


@pytest.mark.parametrize(("version", "exempt"), [("apps/v1", True), ("apps.kruise.io/v1", False)])
def test_only_a_real_daemon_set_is_exempt(version, exempt):
    owned = pod("p")
    owner = {
        "apiVersion": version,
        "kind": "DaemonSet",
        "name": "d",
        "uid": "u",
        "controller": True,
    }
    owned["metadata"]["ownerReferences"] = [owner]
    assert ("a2" in two_zones(ZONE_CAP).feasible(owned)) == exempt


def test_a_feed_runs_wherever_the_plugin_keeps_it():
    class Holder:
        def __init__(self):
            self.feed = WatchFeed("v1", "nodes")

    class Hiding(Plugin):
        def __init__(self, args):
            self.holder, self.by_kind = Holder(), {"pods": [WatchFeed("v1", "pods")]}

    plugin = two_zones({"name": "h", "plugin": "Hiding"}, plugins=[Hiding]).plugin
    assert (len(plugin.holder.feed), len(plugin.by_kind["pods"][0])) == (3, 1)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"feeds": [WatchFeed("v1", "pods")]}, r"the feed feeds\[0\] would never run"),
        ({"pre_bind": lambda self, pod, node: None}, "pre_bind must be an async def"),
        ({"keeps": lambda self, pod: ()}, "keeps must be a @staticmethod"),
    ],
)
def test_a_plugin_that_cannot_work_is_not_loaded(members, cause):
    with pytest.raises(PluginError, match=cause):
        Cluster(type("Odd", (Plugin,), members))


def test_a_constructor_that_exits_fails_only_the_policy():
    with pytest.raises(PolicyError, match="failed to start: SystemExit"):
        Cluster(type("Exiting", (Plugin,), {"__init__": lambda self, args: sys.exit()}))


def test_the_cluster_prints_nothing_unless_asked(capfd):
    Cluster().apply(pod("orphan", node="a"), node("a"))
    assert capfd.readouterr() == ("", "")
    Cluster(verbose=True).apply(pod("orphan", node="a"))
    assert "Parked orphan pod" in "".join(capfd.readouterr())
