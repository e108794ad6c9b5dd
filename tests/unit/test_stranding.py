"""Which pods an autoscaler would strand."""

import random

import pytest
from msgspec.structs import replace

from extender._engine.stranding import Survey, lasting_rules
from extender._framework.feeds import FeedStatus
from extender._model import marks
from extender._model.filters import HOSTNAME, REQUIRED, Answer
from extender._model.frozen import FrozenMap
from extender._model.pod import Owner
from tests.support import gpus
from tests.support.consolidation import KEEP, unneeded
from tests.support.model import World, make_node, make_pod
from tests.support.volumes import ZONE, mounting

WEB = {"app": "web"}
SELECTOR = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": WEB}}
LIMITS = {"name": "limits", "plugin": "LimitsOvercommit", "args": {"ratios": {"cpu": 1}}}


def cap(most=1, **args):
    match = {"podSelector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}}
    args |= {"max": most, "groupBy": ["app"]}
    return {"name": f"cap{len(args)}", "plugin": "GroupCap", "match": match, "args": args}


def replicas(nodes, app="web", owner=None, **options):
    """One on each of these nodes, with its whole spec."""
    fields = {"owner": Owner("ReplicaSet", owner or app, owner or app)}
    options = {"requests": {"cpu": "100m"}, "labels": {"app": app}} | options
    return [
        make_pod(f"{owner or app}-{n}", fields | {"node_name": name}, **options)
        for n, name in enumerate(nodes)
    ]


def busy(nodes, cpu=5):
    return [make_pod(f"busy-{name}", {"node_name": name}, requests={"cpu": cpu}) for name in nodes]


def survey(world):
    found = Survey(world.engine)
    list(found.run([p for p in world.cache.placed.values() if lasting_rules(world.engine, p)]))
    return found.stranded


def stranded(rules, nodes, *pods):
    """The nodes of the stranded pods. A node is given by its name, or in full."""
    nodes = [make_node(each) if isinstance(each, str) else each for each in nodes]
    world = World(rules, nodes, [pod for some in pods for pod in some])
    return "".join(sorted(world.cache.placed[uid].node_name for uid in survey(world)))


def test_replicas_at_their_cap_are_stranded_and_a_single_one_is_not():
    assert stranded([cap()], "abc", replicas("abc")) == "abc"
    assert stranded([cap()], "abc", replicas("a")) == ""


def test_a_cap_with_room_keeps_only_the_nodes_that_the_group_needs():
    assert len(stranded([cap(2)], "abcd", replicas("abcd"))) == 2
    assert stranded([cap(4)], "abcd", replicas("abcd")) == ""


def test_one_spare_node_is_a_place_for_one_pod():
    assert len(stranded([cap()], "abcx", replicas("abc"), busy("x"))) == 2
    assert stranded([cap()], "abcxyz", replicas("abc"), busy("xyz")) == ""


def test_workloads_under_one_cap_compete_for_a_place():
    both = replicas("a", owner="blue"), replicas("b", owner="green")
    assert len(stranded([cap()], "abx", *both, busy("x"))) == 1


def test_a_node_that_can_go_at_the_same_time_is_no_place():
    unneeded = [{"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}]
    nodes = [*"abxy", make_node("z", taints=unneeded)]
    assert stranded([cap()], nodes, replicas("ab"), busy("y", cpu=1), busy("z")) == "ab"


def test_a_node_that_others_keep_is_a_place():
    kept = make_node(
        "x", annotations={"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    )
    pinned = make_pod("pinned", node="y", annotations={KEEP: "false"})
    assert stranded([cap()], [*"aby", kept], replicas("ab"), [pinned]) == ""


def test_two_groups_share_the_nodes_that_one_of_them_keeps():
    assert stranded([cap()], "abcd", replicas("ab"), replicas("cd", "db")) == "ab"


def test_under_a_zone_cap_a_pod_can_stay_in_its_zone():
    nodes = [make_node(name, zone=zone) for name, zone in zip("abx", "121", strict=True)]
    assert stranded([cap(topologyKey=ZONE)], nodes, replicas("ab"), busy("x")) == "b"


def test_a_free_zone_is_one_place_however_many_nodes_it_has():
    nodes = [make_node(name, zone=zone) for name, zone in zip("abxy", "1233", strict=True)]
    assert len(stranded([cap(topologyKey=ZONE)], nodes, replicas("ab"), busy("xy"))) == 1


@pytest.mark.parametrize(
    "known",
    [
        {"requests": {"cpu": 5}},
        {"affinity": {"podAntiAffinity": {REQUIRED: [SELECTOR]}}},
        {"containers": [{"name": "c", "ports": [{"hostPort": 80}]}]},
    ],
)
def test_what_the_autoscaler_knows_by_itself_needs_no_mark(known):
    assert stranded([cap()], "abcd", replicas("abc", **known)) == ""


def test_only_the_replica_that_seems_to_fit_elsewhere_is_stranded():
    assert stranded([cap()], "ab", replicas("ab"), busy("b", cpu="7900m")) == "b"


def test_a_spread_constraint_ends_with_the_node_and_protects_nobody():
    spread = [SELECTOR | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    assert stranded([cap()], "ab", replicas("ab", topologySpreadConstraints=spread)) == "ab"


def test_a_place_must_be_in_a_zone_that_the_pods_spread_allows():
    spread = [SELECTOR | {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    nodes = [make_node(name, zone=zone) for name, zone in zip("abxy", "1211", strict=True)]
    pods = replicas("ab", topologySpreadConstraints=spread)
    assert stranded([cap()], nodes, pods, busy("xy")) == "b"


def test_a_place_in_doubt_keeps_the_protection():
    assert stranded([cap()], "abxy", replicas("ab", volumes=mounting("c")), busy("xy")) == "ab"


def test_limits_strand_pods_only_if_they_run_out_before_requests_do():
    def apps(limit):
        return [replicas(name, name, limits={"cpu": limit}) for name in "abcd"]

    assert stranded([LIMITS], "abcd", *apps(1)) == ""
    assert len(stranded([LIMITS], "abcd", *apps(3))) == 2


def test_headroom_strands_a_pod_that_would_fit_without_it():
    rule = {"name": "fit", "plugin": "ResourceFit", "args": {"headroom": {"cpu": "25%"}}}
    assert stranded([rule], "ax", replicas("a", requests={"cpu": 2}), busy("x")) == "ax"
    assert stranded([rule], "ax", replicas("a", requests={"cpu": 1}), busy("x")) == ""


@pytest.mark.parametrize(
    "rule",
    [
        {"name": "fit", "plugin": "ResourceFit"},
        {"name": "slow", "plugin": "StartupThrottle", "args": {"max": 1}},
        cap() | {"mode": "audit"},
        cap() | {"mode": "prefer"},
    ],
)
def test_some_rules_pin_no_pod(rule):
    assert not lasting_rules(World([rule]).engine)


def test_under_gpu_share_only_pods_with_cards_are_stranded():
    card = {gpus.REGISTER: "GPU-0,10,16000,100,NVIDIA-A100,0,true:"}
    nodes = [make_node(name, resources={"nvidia.com/gpu": 10}, annotations=card) for name in "abc"]
    world = World([{"name": "gpu", "plugin": "GPUShare"}], nodes, replicas("abc"))
    for feed in world.engine.rules[0].host.feeds.values():
        feed._attach(lambda: FeedStatus(None))
    for pod in replicas("ab", "model", requests={}, limits=gpus.limits(mem=10000)):
        pod = replace(pod, requests=pod.limits)
        world.add(replace(world.engine.assume(pod, pod.node_name), spec=pod.spec))
    assert survey(world) == {"model-0", "model-1"}


@pytest.mark.parametrize("seed", range(40))
def test_however_an_autoscaler_shrinks_the_cluster_every_pod_lands(seed):
    rng = random.Random(seed)
    rules = rng.choice(
        [[cap()], [cap(2)], [cap(2, topologyKey=ZONE)], [cap(), cap(3, topologyKey=ZONE)]]
    )
    nodes = [make_node(f"n{n}", zone=rng.choice("xyz")) for n in range(12)]
    world = World(rules, nodes, busy(rng.sample([each.name for each in nodes], rng.randrange(4))))
    engine, cache = world.engine, world.cache

    def place(pod):
        filters = engine.filters(pod)
        names = [n for n in world.filter(pod) if filters.answer(cache.nodes[n]) is Answer.YES]
        if names:
            world.add(replace(pod, node_name=rng.choice(names)))
        return names

    for app in "abc":
        for pod in replicas([""] * rng.randint(1, 6), app):
            place(pod)
    while True:
        uids, protected = survey(world), FrozenMap(marks.to_add({}))
        pods = [
            replace(p, annotations=protected) if p.uid in uids else p for p in cache.placed.values()
        ]
        if not (gone := unneeded(rng.sample(list(cache.nodes.values()), len(cache.nodes)), pods)):
            break
        evicted = [pod for pod in pods if pod.node_name in gone]
        for pod in evicted:
            cache.on_pod(pod, None)
        for name in gone:
            cache.on_node(cache.nodes[name], None)
        assert all(place(replace(pod, node_name="")) for pod in evicted)
    assert len(cache.nodes) < len(nodes)


def test_only_our_own_marks_are_taken_back():
    authors = {KEEP: "false"}
    marked = authors | marks.to_add(authors)
    assert marks.to_add(marked) == {}
    assert marked.keys() - marks.to_remove(marked).keys() == {KEEP}
    assert marks.to_remove(authors) == {}
    overruled = marks.to_add({}) | {KEEP: "true"}
    assert KEEP not in marks.to_remove(overruled)
    assert marks.author_forbids_eviction(marked)
    assert not marks.author_forbids_eviction(marks.to_add({}))
