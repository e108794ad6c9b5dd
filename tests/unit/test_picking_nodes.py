"""The shortest GPUShare rule: it picks the node for GPU pods, and leaves the others alone."""

import pytest

from extender.sandbox._device_plugin import gpu_node
from extender.testing import Cluster, node, pod
from tests.support.gpus import gpu_pod

RULE = {"name": "gpu", "plugin": "GPUShare"}
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
WEB = {"app": "web"}


def cluster_of(*more_rules, **fields):
    """Of its six nodes, `a` and then `d` are in use."""
    cluster = Cluster.from_policy([RULE | fields, *more_rules])
    for name in "abcdef":
        cluster.apply(gpu_node(name, 4, labels={ZONE: "east" if name < "d" else "west"}))
    for name, node_name, labels in ("a1", "a", WEB), ("a2", "a", {}), ("d1", "d", {}):
        assert cluster.bind(gpu_pod(name, labels=labels), node_name) is None
    return cluster


def among_pods(kind, key, **term):
    term |= {"topologyKey": key, "labelSelector": {"matchLabels": WEB}}
    return {"affinity": {kind: {PREFERRED: [{"weight": 1, "podAffinityTerm": term}]}}}


def spread(key, when):
    constraint = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": when}
    return {"topologySpreadConstraints": [constraint | {"labelSelector": {"matchLabels": WEB}}]}


def prefers(key, *values):
    preference = {"matchExpressions": [{"key": key, "operator": "In", "values": values}]}
    return {"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": preference}]}}}


@pytest.mark.parametrize(
    ("spec", "offered"),
    [
        ({}, "a"),
        (spread(ZONE, "DoNotSchedule"), "a"),
        (prefers(ZONE, "west"), "ad"),
        (prefers(ZONE, "north"), "a"),
        (prefers(ZONE, *map(str, range(1000))), "abcdef"),  # too long to be tried
        (spread(ZONE, "ScheduleAnyway"), "ad"),
        (spread(HOST, "ScheduleAnyway"), "ad"),
        (among_pods("podAntiAffinity", HOST), "ad"),
        (among_pods("podAffinity", ZONE), "ad"),
        (among_pods("podAntiAffinity", HOST, namespaceSelector={}), "abcdef"),
    ],
)
def test_gpu_pod_gets_the_best_of_the_nodes_that_its_preferences_tell_apart(spec, offered):
    cluster, candidate = cluster_of(), gpu_pod("p", labels=WEB, **spec)
    assert cluster.feasible(candidate) == list(offered)
    scores = cluster.score(candidate).values()
    assert max(scores) - min(scores) <= 2


def test_node_with_a_soft_taint_is_not_the_only_choice():
    cluster, taint = cluster_of(), {"key": "old", "effect": "PreferNoSchedule"}
    cluster.patch("Node", "a", {"spec": {"taints": [taint]}})
    assert cluster.feasible(gpu_pod("p")) == ["a", "d"]
    assert cluster.feasible(gpu_pod("q", tolerations=[{"operator": "Exists"}])) == ["a"]


def test_pod_without_a_gpu_is_neither_shortlisted_nor_scored_unless_the_rule_asks():
    plain = pod("plain", requests={"cpu": 2})
    assert cluster_of().feasible(plain) == list("abcdef")
    for fields, levels in ({}, 1), ({"weight": 1}, 2):
        (cluster := cluster_of(**fields)).apply(node("cpu"))
        assert len(set(cluster.score(plain, ["b", "cpu"]).values())) == levels
    assert cluster_of(shortlist=1).feasible(plain) == ["a"]


def test_rule_does_not_dilute_the_scores_that_other_rules_give_a_pod_without_a_gpu():
    cap = {"name": "cap", "plugin": "GroupCap", "mode": "prefer", "args": {"max": 1}}
    alone = Cluster.from_policy([cap])
    alone.apply(node("b"))
    assert cluster_of(cap).score(pod("p"), "ab") == {"a": 0, **alone.score(pod("p"))}


def test_written_shortlist_has_the_last_word():
    assert cluster_of(shortlist=1).feasible(gpu_pod("p", **prefers(ZONE, "west"))) == ["a"]
    assert cluster_of(shortlist=3).feasible(gpu_pod("p")) == ["a", "b", "d"]
    emptiest = {"name": "fit", "plugin": "GroupCap", "shortlist": 2, "args": {"max": 9}}
    assert cluster_of(emptiest).feasible(gpu_pod("p")) == ["b"]


@pytest.mark.parametrize("mode", ["enforce", "audit"])
def test_nodes_on_which_it_gives_out_nothing_are_left_to_kube_scheduler(mode):
    cluster = Cluster.from_policy([RULE | {"mode": mode}])
    cluster.apply(*(node(name, resources={"nvidia.com/gpu": 4}) for name in "xy"))
    assert cluster.feasible(gpu_pod("p")) == ["x", "y"]
    cluster.apply(gpu_node("a", 1), gpu_node("b", 1))
    assert cluster.feasible(gpu_pod("p")) == list("axy" if mode == "enforce" else "xy")
