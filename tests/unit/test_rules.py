"""What every rule gets from the framework, whatever its plugin."""

import pytest

from extender import Plugin
from extender._model.reasons import DRAINING_NODE
from tests.support.model import NOW, World, make_metadata, make_node, make_pod

CAP = {"name": "cap", "plugin": "GroupCap", "args": {"max": 1}}


def a_full_and_b_empty(*rules, **options):
    return World(rules, [make_node("a"), make_node("b")], [make_pod("old", node="a")], **options)


@pytest.mark.parametrize(
    ("mode", "feasible", "scores"),
    [
        ("enforce", ["b"], {"a": 0, "b": 0}),
        ("prefer", ["a", "b"], {"a": 0, "b": 10}),
        ("audit", ["a", "b"], {"a": 0, "b": 0}),
    ],
)
def test_modes(mode, feasible, scores):
    world = a_full_and_b_empty(CAP | {"mode": mode})
    assert world.filter(make_pod("new")) == feasible
    assert world.scores(make_pod("new")) == scores


@pytest.mark.parametrize(
    ("plugin", "args"),
    [
        ("GroupCap", {"max": 2}),
        ("StartupThrottle", {"max": 2}),
        ("LimitsOvercommit", {"ratios": {"cpu": 1}}),
        ("ResourceFit", {}),
    ],
)
@pytest.mark.parametrize("request_", [{}, {"weight": 1}, {"shortlist": 1}, {"mode": "prefer"}])
def test_a_rule_that_is_there_to_refuse_scores_only_on_request(plugin, args, request_):
    rule = {"name": "r", "plugin": plugin, "args": args, **request_}
    world = World(
        [rule],
        map(make_node, "ab"),
        [make_pod("old", node="a", limits={"cpu": 4}, requests={"cpu": 4})],
    )
    assert world.engine.priorities(make_pod("new"), "ab").names == (["b"] if request_ else [])


def test_scores_are_the_weighted_mean_of_the_rules():
    throttle = {"name": "t", "plugin": "StartupThrottle", "weight": 3, "args": {"max": 5}}
    world = a_full_and_b_empty(CAP | {"mode": "prefer"}, throttle)
    assert world.scores(make_pod("new")) == {"a": 6, "b": 10}  # (0 + 3 * 80) / 4
    assert world.engine.scores(make_pod("new"), "ab") == [6, 10]
    assert world.engine.priorities(make_pod("new"), "ab") == (["b"], [4])


@pytest.mark.parametrize(
    ("expression", "matches"),
    [
        ({"key": "app", "operator": "In", "values": ["web"]}, True),
        ({"key": "app", "operator": "NotIn", "values": ["web"]}, False),
        ({"key": "other", "operator": "NotIn", "values": ["web"]}, True),
        ({"key": "app", "operator": "Exists"}, True),
        ({"key": "app", "operator": "DoesNotExist"}, False),
    ],
)
def test_a_rule_governs_only_the_pods_it_selects(expression, matches):
    match = {"podSelector": {"matchExpressions": [expression]}}
    world = World([CAP | {"match": match, "args": {"max": 0}}], [make_node("a")])
    assert world.filter(make_pod("p", labels={"app": "web"})) == ([] if matches else ["a"])


def test_a_rule_governs_only_the_nodes_it_selects():
    match = {"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "b"}}}
    world = a_full_and_b_empty(CAP | {"match": match, "args": {"max": 0}})
    assert world.filter(make_pod("new")) == ["a"]


def test_a_namespace_matches_until_its_labels_are_known_not_to():
    world = a_full_and_b_empty(CAP | {"match": {"namespaceSelector": {"matchLabels": {"a": "b"}}}})
    shopper = make_pod("new", namespace="shop")
    assert world.filter(shopper) == ["b"]
    world.cache.on_namespace(None, make_metadata("default"))
    assert world.filter(shopper) == ["a", "b"]


@pytest.mark.parametrize(
    "fields",
    [
        {"daemon": True},
        {"priority_class_name": "system-node-critical"},
        {"priority_class_name": "system-cluster-critical"},
        {"priority_class_name": "vital"},
    ],
)
def test_exempt_pods_are_counted_but_never_refused(fields):
    world = a_full_and_b_empty(CAP)
    vital = make_metadata("vital", annotations={"kube-extender/exempt": "true"})
    world.cache.on_priority_class(None, vital)
    world.cache.on_node(None, make_node("cordoned", unschedulable=True))
    exempt = make_pod("exempt", fields)
    assert world.filter(exempt, ["a", "b", "cordoned", "unknown"]) == ["a", "b", "cordoned"]
    world.engine.admit(exempt, "b")
    assert world.filter(make_pod("ordinary")) == []


@pytest.mark.parametrize(
    ("key", "effect", "reason"),
    [
        ("ToBeDeletedByClusterAutoscaler", "NoSchedule", DRAINING_NODE),
        ("karpenter.sh/disrupted", "NoSchedule", DRAINING_NODE),
        ("node.kubernetes.io/out-of-service", "NoExecute", DRAINING_NODE),
        ("karpenter.sh/disrupted", "PreferNoSchedule", None),
        ("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule", None),
        ("dedicated", "NoSchedule", None),
    ],
)
def test_a_draining_taint_refuses_the_pods_that_do_not_tolerate_it(key, effect, reason):
    world = World(nodes=[make_node("a", taints=[{"key": key, "value": "v", "effect": effect}])])
    tolerant = make_pod("t", tolerations=[{"key": key, "value": "v"}])
    mistaken = make_pod("m", tolerations=[{"key": key, "value": "other"}])
    assert world.engine.check(tolerant, "a") is None
    assert world.engine.check(mistaken, "a") == reason


def test_overdue_pods_are_let_through_one_per_node_at_a_time():
    world = a_full_and_b_empty(CAP | {"maxWait": "10m", "args": {"max": 0}})
    first, second = make_pod("first"), make_pod("second")
    world.now = NOW + 599
    assert world.filter(first) == []
    world.now = NOW + 600
    assert world.filter(first) == ["a", "b"]
    assert world.engine.admit(first, "a").overridden == world.engine.rules
    assert world.filter(second) == ["b"]
    assert str(world.engine.admit(second, "a")) == "kube-extender rule cap: the group is at its cap"
    world.now += 30
    assert world.filter(second) == ["a", "b"]


def test_a_reserved_pod_never_counts_against_itself():
    world, pod = a_full_and_b_empty(CAP), make_pod("new")
    world.engine.admit(pod, "b")
    assert world.filter(pod) == ["b"]
    assert world.filter(make_pod("another")) == []


class Chatty(Plugin):
    calls = 0

    def filter(self, pod, node):
        self.calls += 1
        return f"refusal number {self.calls}"


def test_a_reason_that_keeps_changing_is_eventually_held_constant():
    world = World([{"name": "c", "plugin": "Chatty"}], [make_node("a")], plugins=[Chatty])
    reasons = [str(world.engine.check(make_pod("p"), "a")) for _ in range(300)]
    assert set(reasons[255:]) == {"kube-extender rule c: refused"}


def test_an_unchanged_node_is_not_judged_again():
    class Shaped(Chatty):
        def shape(self, pod):
            return ()

    world = a_full_and_b_empty({"name": "s", "plugin": "Shaped"}, plugins=[Shaped])
    plugin = world.engine.rules[0].host.plugin
    world.filter(make_pod("p"))
    world.add(make_pod("q", node="b"))
    world.filter(make_pod("r"))
    assert plugin.calls == 3

    with world.engine.what_if(without=["old"], pods=[make_pod("trial", node="b")]):
        assert [len(node.pods) for node in world.cache.nodes.values()] == [0, 2]
    world.filter(make_pod("s"))
    assert plugin.calls == 3, "a what-if leaves no trace"


def test_only_a_shape_that_goes_unused_is_forgotten():
    class ByName(Chatty):
        def shape(self, pod):
            return pod.name

    world = World([{"name": "s", "plugin": "ByName"}], [make_node("a")], plugins=[ByName])
    plugin = world.engine.rules[0].host.plugin
    world.filter(make_pod("rare"))
    for _ in range(12):
        world.filter(make_pod("frequent"))
        world.now += 60
    assert plugin.calls == 2
    world.filter(make_pod("rare"))
    assert plugin.calls == 3
