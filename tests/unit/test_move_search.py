"""Who is moved, how many, and where to, as `extender.testing.Cluster` tells it."""

from collections import Counter

import pytest

from extender import Plugin
from extender.sandbox._device_plugin import gpu_node
from extender.testing import Cluster, Move, node, pod, replicas
from tests.support.gpus import LEDGER, limits

HOST = "kubernetes.io/hostname"
MOVABLE = "kube-extender/movable"
WEB = {"app": "web"}
LARGE = pod("large", requests={"cpu": 8})
THE_MOVE = [Move("default/web-0", "a", "b")]


def cpus(count, **options):
    return {"requests": {"cpu": count}, **options}


def scene(pods, *others):
    """Only node a could take the large pod."""
    cluster = Cluster("ResourceFit", move=True)
    cluster.apply(node("a"), node("b", cpu=7), *pods, *others)
    return cluster


def web(nodes="ab", kind="ReplicaSet", **options):
    pods = replicas("web", nodes, **cpus(2, labels=WEB) | options)
    for each in pods:
        each["metadata"]["ownerReferences"][0]["kind"] = kind
    return pods


def namespace(**metadata):
    return {"kind": "Namespace", "metadata": {"name": "default", **metadata}}


def budget(allowed):
    status = {"disruptionsAllowed": allowed, "currentHealthy": 2}
    spec = {"selector": {"matchLabels": WEB}}
    return {
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "web"},
        "spec": spec,
        "status": status,
    }


# Who.


@pytest.mark.parametrize("kind", ["ReplicaSet", "ReplicationController", "StatefulSet"])
def test_a_pod_that_its_controller_replaces_is_moved(kind):
    assert scene(web(kind=kind), budget(1)).moves(LARGE) == THE_MOVE


NEVER = {
    "of an unknown controller": {"kind": "Workflow"},
    "of another scheduler": {"scheduler": "volcano"},
    "of higher priority": {"priority": 1},
    "exempt": {"priorityClassName": "system-node-critical"},
    "static": {"annotations": {"kubernetes.io/config.mirror": "x"}},
    "not safe to evict": {
        "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    },
    "not to be disrupted": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
    "pinned by an annotation": {"annotations": {MOVABLE: "false"}},
    "pinned by a label": {"labels": {MOVABLE: "false"}},
    "with a device claim": {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]},
}


@pytest.mark.parametrize("options", NEVER.values(), ids=NEVER)
def test_some_pods_stay_although_their_namespace_lets_them_move(options):
    assert scene(web(**options), namespace(labels={MOVABLE: "true"})).moves(LARGE) == []


def test_a_pod_without_a_controller_stays():
    cluster = scene([pod("bare", node="a", **cpus(2, annotations={MOVABLE: "true"}))])
    cluster.set_ready("bare")
    assert cluster.moves(LARGE) == []
    assert cluster.obstacles == ["no controller would replace the pod"]


@pytest.mark.parametrize(
    ("guard", "obstacle"),
    [
        (budget(0), "a disruption budget protects the pod"),
        (namespace(annotations={MOVABLE: "false"}), "the pod is annotated to stay"),
    ],
)
def test_a_budget_or_the_namespace_overrules_the_pod(guard, obstacle):
    cluster = scene(web(annotations={MOVABLE: "true"}), guard)
    assert (cluster.moves(LARGE), cluster.obstacles) == ([], [obstacle])


ON_REQUEST = {
    "the last Ready one": {"nodes": "a"},
    "a Job's": {"kind": "Job"},
    "with a hostPath": {"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]},
    "with an emptyDir": {"volumes": [{"name": "data", "emptyDir": {}}]},
}


@pytest.mark.parametrize("options", ON_REQUEST.values(), ids=ON_REQUEST)
def test_some_pods_move_only_on_request(options):
    assert scene(web(**options)).moves(LARGE) == []
    assert scene(web(**options, annotations={MOVABLE: "true"})).moves(LARGE) == THE_MOVE
    assert scene(web(**options), namespace(labels={MOVABLE: "true"})).moves(LARGE) == THE_MOVE


def test_data_in_memory_keeps_no_pod():
    volumes = [{"name": "data", "emptyDir": {"medium": "Memory"}}]
    assert scene(web(volumes=volumes)).moves(LARGE) == THE_MOVE


def test_a_workload_with_a_pod_that_is_not_ready_is_left_alone():
    cluster = scene(web("abb"))
    cluster.set_ready("web-2", ready=False)
    assert cluster.moves(LARGE) == []


# How many.


def test_nothing_moves_for_a_pod_that_fits_or_without_the_field():
    assert scene(web(), node("c")).moves(LARGE) == []
    cluster = Cluster("ResourceFit")
    cluster.apply(node("a"), node("b", cpu=7), *web())
    assert cluster.moves(LARGE) == []


def test_the_node_that_takes_the_fewest_moves_is_chosen():
    small, big = replicas("small", "aaa", **cpus(1)), replicas("big", "cd", **cpus(5))
    cluster = scene([*small, *big], node("c"), node("d", cpu=5))
    assert [(each.pod, each.source) for each in cluster.moves(LARGE)] == [("default/big-0", "c")]


def test_one_large_pod_moves_rather_than_several_small_ones():
    pods = [*replicas("small", "aaaa", **cpus(1)), *replicas("big", "ac", **cpus(4))]
    cluster = scene(pods, node("c", cpu=4))
    needy = pod("needy", nodeSelector={HOST: "a"}, **cpus(4))
    assert cluster.moves(needy) == [Move("default/big-0", "a", "b")]


@pytest.mark.parametrize(("in_the_way", "moved"), [(8, 8), (9, 0)])
def test_at_most_eight_pods_move_for_one(in_the_way, moved):
    assert len(scene(replicas("web", "a" * in_the_way, **cpus("500m"))).moves(LARGE)) == moved


def test_nothing_moves_unless_every_pod_in_the_way_has_a_place():
    cluster = scene(replicas("web", "aa", **cpus(4)))
    assert (cluster.moves(LARGE), cluster.obstacles) == ([], ["a pod has nowhere to go"])
    cluster.apply(node("c", cpu=4))
    assert sorted(each.destination for each in cluster.moves(LARGE)) == ["b", "c"]


def capped(most, names, pods):
    cluster = Cluster("GroupCap", {"max": most, "groupBy": ["app"]}, repair=True)
    cluster.apply(*map(node, names), *pods)
    return cluster


@pytest.mark.parametrize(("names", "moved"), [("ab", 0), ("abc", 2), ("abcd", 3), ("abcdefg", 3)])
def test_a_repair_moves_only_the_excess_and_each_move_reduces_it(names, moved):
    cluster = capped(2, names, web("aaaabbb", requests={}))
    counts = Counter("aaaabbb")

    moves = cluster.repairs()

    assert len(moves) == moved
    for move in moves:
        assert counts[move.source] > 2 > counts[move.destination]
        counts.update({move.source: -1, move.destination: 1})
    assert cluster.obstacles == ["a pod has nowhere to go"] * (moved < 3)
    assert Counter(p.node_name for n in cluster.nodes.values() for p in n.pods) == {"a": 4, "b": 3}
    assert len(cluster.repairs()) == moved


def test_a_repair_moves_another_pod_where_the_newest_is_pinned():
    cluster = capped(1, "ab", web("aa"))
    [first] = cluster.repairs()
    cluster.patch("Pod", first.pod.partition("/")[2], {"metadata": {"labels": {MOVABLE: "false"}}})
    [second] = cluster.repairs()
    assert second.pod != first.pod


class OneTeam(Plugin):
    """A node serves one team. It knows nothing of moves."""

    def filter(self, pod, node):
        if any(each.labels["team"] != pod.labels["team"] for each in node.pods):
            return "the node serves another team"
        return None


def team(name, nodes):
    return replicas(name, nodes, labels={"team": name})


def test_a_plugin_with_no_code_for_moves_gets_room_made():
    cluster = Cluster(OneTeam, move=True)
    cluster.apply(node("a"), node("b"), *team("red", "abb"))
    assert cluster.moves(pod("new", labels={"team": "blue"})) == [Move("default/red-0", "a", "b")]


def test_a_plugin_with_no_code_for_moves_gets_repaired():
    cluster = Cluster(OneTeam, repair=True)
    cluster.apply(node("a"), node("b"), *team("red", "aaa"), *team("blue", "ab"))
    assert cluster.repairs() == [Move("default/blue-0", "a", "b")]


# Where to.


def destinations(pods, *others):
    """Of the pod on node a, for a waiting pod and for a repair."""
    fit = {"name": "fit", "plugin": "ResourceFit", "move": True}
    cap = {"name": "cap", "plugin": "GroupCap", "args": {"max": 1}, "repair": True}
    cap["match"] = {"nodeSelector": {"matchLabels": {HOST: "a"}}}
    cluster = Cluster.from_policy([fit, cap])
    cluster.apply(node("a", zone="x"), node("home", cpu=2, zone="y"), *pods, *others)
    for_room = cluster.moves(pod("large", nodeSelector={HOST: "a"}, **cpus(8)))
    cluster.apply(pod("bare", node="a"))
    return [[each.destination for each in moves] for moves in (for_room, cluster.repairs())]


def apart_from(labels):
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": HOST}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


HOMES = ["a", "home"]
either_way = pytest.mark.parametrize(("good", "bad"), ["bc", "cb"])


@either_way
def test_the_destination_honours_anti_affinity_of_both_pods(good, bad):
    nodes, db = [node("b"), node("c")], {"app": "db"}
    shy = web(HOMES, affinity=apart_from(db))
    assert destinations(shy, *nodes, pod("db", node=bad, labels=db)) == [[good]] * 2
    shy_db = pod("db", node=bad, affinity=apart_from(WEB))
    assert destinations(web(HOMES), *nodes, shy_db) == [[good]] * 2


@either_way
@pytest.mark.parametrize("effect", ["NoSchedule", "PreferNoSchedule"])
def test_the_destination_honours_taints(good, bad, effect):
    tainted = node(bad, taints=[{"key": "special", "effect": effect}])
    assert destinations(web(HOMES), *sorted([node(good), tainted], key=str)) == [[good]] * 2
    assert destinations(web(HOMES), tainted) == [[bad] * (effect != "NoSchedule")] * 2


@either_way
def test_the_destination_honours_spread(good, bad):
    spread = {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone"}
    spread |= {"whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": WEB}}
    nodes = [node(name, zone="x" if name == good else "y") for name in "bc"]
    assert destinations(web(HOMES, topologySpreadConstraints=[spread]), *nodes) == [[good]] * 2


@either_way
def test_the_destination_honours_the_nodes_that_the_pod_prefers(good, bad):
    term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [good]}]}
    preferred = [{"weight": 1, "preference": term}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    assert destinations(web(HOMES, affinity=affinity), node("b"), node("c")) == [[good]] * 2


@either_way
def test_the_destination_honours_soft_anti_affinity(good, bad):
    db = {"app": "db"}
    term = {"labelSelector": {"matchLabels": db}, "topologyKey": HOST}
    preferred = [{"weight": 1, "podAffinityTerm": term}]
    affinity = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    others = node("b"), node("c"), pod("db", node=bad, labels=db)
    assert destinations(web(HOMES, affinity=affinity), *others) == [[good]] * 2


@either_way
def test_the_destination_honours_soft_spread(good, bad):
    spread = {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone"}
    spread |= {"whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": WEB}}
    nodes = [node(name, zone="x" if name == good else "y") for name in "bc"]
    assert destinations(web(HOMES, topologySpreadConstraints=[spread]), *nodes) == [[good]] * 2


# Cards.


@pytest.mark.parametrize(("cards", "moved"), [(1, 1), (2, 3)])
def test_only_the_pods_on_the_cards_that_are_needed_move(cards, moved):
    cluster = Cluster("GPUShare", move=True)
    cluster.apply(gpu_node("a", 2), gpu_node("b", 1))
    shares = zip(replicas("web", "aaab", limits=limits(percent=20)), (0, 0, 1, 0), strict=True)
    for each, card in shares:
        uuid = f"GPU-{each['spec']['nodeName']}-{card}"
        each["metadata"]["annotations"][LEDGER] = f"{uuid},NVIDIA,3200,0:;"
        cluster.apply(each)
    cluster.apply(*replicas("cpu-only", "aa"))
    whole = {"nvidia.com/gpu": cards, "nvidia.com/gpumem-percentage": 100}

    moves = cluster.moves(pod("train", limits=whole, nodeSelector={HOST: "a"}))

    assert sorted(each.pod for each in moves) == [f"default/web-{n}" for n in range(3 - moved, 3)]
