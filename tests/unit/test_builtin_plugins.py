import pytest

from tests.support.model import NOW, World, make_node, make_pod

ZONE = "topology.kubernetes.io/zone"


def under(plugin, args, nodes, pods=(), **rule):
    return World([{"name": "r", "plugin": plugin, "args": args, **rule}], nodes, pods)


def reason(world, pod, node="a"):
    refusal = world.engine.check(pod, node)
    return refusal and refusal.text


@pytest.mark.parametrize(
    ("args", "requests", "expected"),
    [
        ({}, {"cpu": "3"}, None),
        ({}, {"cpu": "3001m"}, "insufficient cpu"),
        ({"headroom": {"cpu": "10%"}}, {"cpu": "2600m"}, None),
        ({"headroom": {"cpu": "10%"}}, {"cpu": "2601m"}, "insufficient cpu"),
        ({"headroom": {"cpu": 1}}, {"cpu": "2001m"}, "insufficient cpu"),
        ({"headroom": {"memory": "1Gi"}}, {"memory": "31Gi"}, None),
        ({"headroom": {"memory": "1Gi"}}, {"memory": "32Gi"}, "insufficient memory"),
        ({"headroom": {"pods": 109}}, {}, "too many pods"),
        ({"headroom": {"cpu": "100%"}}, {"memory": "1Gi"}, None),
        ({}, {"example.com/unlisted": 1}, None),
        ({"ignoredResources": ["example.com/gpu"]}, {"example.com/gpu": 1}, None),
    ],
)
def test_resource_fit(args, requests, expected):
    resident = make_pod("old", {"terminating": True}, node="a", requests={"cpu": "1"})
    world = under("ResourceFit", args, [make_node("a", cpu=4)], [resident])
    assert reason(world, make_pod("new", requests=requests)) == expected


@pytest.mark.parametrize(
    ("strategy", "scores"),
    [("LeastAllocated", {"a": 5, "b": 10}), ("MostAllocated", {"a": 5, "b": 0})],
)
def test_resource_fit_spreads_or_packs(strategy, scores):
    resident = make_pod("old", node="a", requests={"cpu": "4", "memory": "16Gi"})
    world = under("ResourceFit", {"strategy": strategy}, map(make_node, "ab"), [resident])
    assert world.scores(make_pod("new")) == scores


@pytest.mark.parametrize(
    ("fields", "labels", "counts"),
    [
        ({}, {"slow": "yes"}, True),
        ({}, {}, False),
        ({"ready": True}, {"slow": "yes"}, False),
        ({"created": NOW - 60}, {"slow": "yes"}, False),
        ({"created": NOW - 999, "scheduled": NOW - 59}, {"slow": "yes"}, True),
    ],
)
def test_startup_throttle_counts_matching_pods_that_are_young_and_not_ready(fields, labels, counts):
    world = under(
        "StartupThrottle",
        {"max": 1, "maxStartupTime": "1m"},
        [make_node("a")],
        [make_pod("old", fields, node="a", labels=labels)],
        match={"podSelector": {"matchLabels": {"slow": "yes"}}},
    )
    assert world.filter(make_pod("new", labels={"slow": "yes"})) == ([] if counts else ["a"])


def test_startup_throttle_makes_room_by_the_clock_alone():
    world = under("StartupThrottle", {"max": 1}, [make_node("a")], [make_pod("old", node="a")])
    world.now += 299
    assert world.filter(make_pod("new")) == []
    world.now += 1
    assert world.filter(make_pod("new")) == ["a"]


@pytest.mark.parametrize(("per_core", "cpu", "limit"), [(0.5, 7, 3), (0.5, 1, 1), (0.29, 100, 29)])
def test_startup_throttle_per_core_rounds_down_to_at_least_one(per_core, cpu, limit):
    world = under("StartupThrottle", {"perCore": per_core}, [make_node("a", cpu=cpu)])
    for index in range(40):
        world.engine.admit(make_pod(f"p{index}"), "a")
    assert len(world.cache.reservations) == limit


@pytest.mark.parametrize(("missing", "room"), [("zero", 6), ("request", 5), ("node", 2)])
def test_limits_overcommit_counts_a_missing_limit_as_told(missing, room):
    args = {"ratios": {"cpu": 1.5}, "missingLimit": missing}
    unlimited = make_pod("old", node="a", requests={"cpu": "1"})
    world = under("LimitsOvercommit", args, [make_node("a", cpu=4)], [unlimited])
    assert reason(world, make_pod("new", limits={"cpu": room})) is None
    over = make_pod("new", limits={"cpu": room + 0.001})
    assert reason(world, over) == "cpu limits would be overcommitted"


def test_limits_overcommit_scores_by_the_room_left_in_the_fullest_resource():
    resident = make_pod("old", node="a", limits={"cpu": 4, "memory": "16Gi"})
    args = {"ratios": {"cpu": 2.5, "memory": 1}}
    world = under("LimitsOvercommit", args, map(make_node, "ab"), [resident], weight=1)
    assert world.scores(make_pod("new", limits={"cpu": 2})) == {"a": 5, "b": 9}


def test_limits_overcommit_counts_the_pods_that_it_does_not_govern():
    world = under(
        "LimitsOvercommit",
        {"ratios": {"memory": 1}},
        [make_node("a", memory="4Gi")],
        [make_pod("old", node="a", limits={"memory": "3Gi"})],
        match={"podSelector": {"matchLabels": {"app": "web"}}},
    )
    assert world.filter(make_pod("new", labels={"app": "web"}, limits={"memory": "2Gi"})) == []


def test_group_cap_counts_each_group_across_a_zone_and_across_namespaces():
    nodes = [make_node(n, zone=z) for n, z in zip("abcd", ["e", "e", "w", None], strict=True)]
    pods = [make_pod("x", node="a", labels={"g": "x"}), make_pod("bare", node="c")]
    world = under("GroupCap", {"max": 1, "topologyKey": ZONE, "groupBy": ["g"]}, nodes, pods)
    assert world.filter(make_pod("new", namespace="shop", labels={"g": "x"})) == ["c"]
    assert world.filter(make_pod("new", labels={"g": "y"})) == ["a", "b", "c"]
    assert world.filter(make_pod("new", labels={"g": ""})) == ["a", "b"]
    assert reason(world, make_pod("new"), "d") == f"node has no label {ZONE}"


@pytest.mark.parametrize(("args", "feasible"), [({}, []), ({"countTerminating": False}, ["a"])])
def test_group_cap_counts_terminating_pods_unless_told_not_to(args, feasible):
    leaving = make_pod("old", {"terminating": True}, node="a")
    world = under("GroupCap", {"max": 1} | args, [make_node("a")], [leaving])
    assert world.filter(make_pod("new")) == feasible


def test_group_cap_lets_a_leaving_nodes_pod_be_replaced_but_not_on_that_node():
    taint = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
    nodes = [make_node("a", zone="e", unschedulable=True, taints=[taint]), make_node("b", zone="e")]
    world = under("GroupCap", {"max": 1, "topologyKey": ZONE}, nodes, [make_pod("old", node="a")])
    assert world.filter(make_pod("new", tolerations=[{"operator": "Exists"}])) == ["b"]
