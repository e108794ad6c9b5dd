"""The model of kube-scheduler's filters, in the cases that a real one cannot be asked about."""

import json

from msgspec.structs import replace

from extender._model.claims import bound_terms, decode_volume, decode_volume_claim
from extender._model.filters import HOSTNAME, REQUIRED, Answer, suits
from tests.support.model import NOW, World, make_node, make_pod
from tests.support.volumes import ZONE, claim, mounting, volume

WEB = {"app": "web"}


def term(key=ZONE, labels=WEB):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}


def affinity(kind, *terms):
    return {"affinity": {kind: {REQUIRED: list(terms)}}}


def spread(key=ZONE):
    hard = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [term(key) | hard]}


def zones(*pods, rules=()):
    nodes = [make_node(name, zone=name[0], cpu=2) for name in ("x1", "x2", "y1")]
    return World(rules, nodes, pods)


def answers(world, pod):
    filters = world.engine.filters(pod)
    return " ".join(filters.answer(node).value for _, node in sorted(world.cache.nodes.items()))


def test_an_empty_term_matches_no_node():
    east = {"matchExpressions": [{"key": "side", "operator": "In", "values": ["east"]}]}
    nodes = [make_node(side, labels={"side": side}) for side in ("east", "west")]
    for terms, suited in ([{}, {"matchExpressions": []}, east], 1), ([{}], 0):
        pod = make_pod("p", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}})
        assert [node for node in nodes if suits(pod, node)] == nodes[:suited]


def test_a_placed_pod_does_not_count_against_itself():
    ports = [{"name": "c", "ports": [{"hostPort": 80}], "resources": {"requests": {"cpu": 2}}}]
    wishes = affinity("podAntiAffinity", term()) | spread() | {"containers": ports}
    pod, twin = (make_pod(name, labels=WEB, **wishes) for name in "ab")
    world = zones()
    world.add(world.engine.as_bound(pod, "x1", {}))
    assert answers(world, pod) == "yes yes yes"
    assert answers(world, twin) == "no no yes"


def test_it_follows_what_ifs_and_leaves_no_trace():
    world = zones(make_pod("loner", node="x1", **affinity("podAntiAffinity", term())))
    web, fan = make_pod("web", labels=WEB), make_pod("fan", **affinity("podAffinity", term()))
    with world.engine.what_if(without=["loner"], pods=[world.engine.as_bound(web, "y1", {})]):
        assert (answers(world, web), answers(world, fan)) == ("yes yes yes", "no no yes")
    assert (answers(world, web), answers(world, fan)) == ("no no yes", "no no no")


def test_pods_may_come_and_go_while_it_prepares():
    leaving = [make_pod(name, node=name, labels=WEB) for name in ("x1", "y1")]
    world, fan = zones(*leaving), make_pod("fan", **affinity("podAffinity", term(HOSTNAME)))
    next(world.engine.filters(fan).prepare())
    for pod in leaving:
        world.cache.on_pod(pod, None)
    world.add(make_pod("newcomer", node="y1", labels=WEB), make_pod("x2", node="x2", labels=WEB))
    assert answers(world, fan) == "no yes yes"


def test_a_made_up_node_is_judged_like_any_other():
    world = zones(make_pod("first", node="x1", labels=WEB))
    pod = make_pod("second", labels=WEB, **spread())
    for zone, answer in ("x", Answer.NO), ("z", Answer.YES):
        with world.engine.what_if(nodes=[new := make_node("new", zone=zone)]):
            assert world.engine.filters(pod).answer(new) is answer


def test_anti_affinity_follows_a_node_into_another_zone():
    world = zones(make_pod("loner", node="x1", **affinity("podAntiAffinity", term())))
    world.cache.on_node(make_node("x1", zone="x"), make_node("x1", zone="y"))
    assert answers(world, make_pod("web", labels=WEB)) == "no yes no"


def test_a_pod_on_an_unreachable_node_still_repels():
    dead = {"terminating": True, "deletion_deadline": NOW - 1}
    world = zones(make_pod("loner", dead, node="x1", **affinity("podAntiAffinity", term())))
    world.cache.on_node(None, replace(make_node("x1", zone="x"), unreachable=True))
    assert answers(world, make_pod("web", labels=WEB)) == "no no yes"
    assert answers(world, make_pod("other")) == "unknown yes yes"


def test_a_node_is_in_doubt_while_a_pod_of_no_lower_priority_is_nominated_for_it():
    world = zones(nominee := make_pod("nominee", {"nominated_node": "x2", "priority": 5}))
    assert answers(world, make_pod("p", {"priority": 5})) == "yes unknown yes"
    assert answers(world, make_pod("p", {"priority": 6})) == "yes yes yes"
    assert answers(world, nominee) == "yes yes yes"
    world.cache.on_pod(nominee, None)
    assert answers(world, make_pod("p")) == "yes yes yes"


def test_what_a_plugin_hands_out_is_not_missed_on_the_node():
    pod = make_pod("p", requests={"nvidia.com/gpumem": 1000})
    assert answers(zones(), pod) == "no no no"
    assert answers(zones(rules=[{"name": "gpu", "plugin": "GPUShare"}]), pod) == "yes yes yes"


def test_what_it_does_not_know_is_unknown_unless_something_else_says_no():
    for spec in (
        {"schedulingGates": [{"name": "wait"}]},
        {"resourceClaims": [{"name": "card", "resourceClaimTemplateName": "cards"}]},
        {"volumes": mounting("unseen")},
        {"volumes": [{"name": "data", "iscsi": {"iqn": "disk"}}]},
    ):
        assert answers(zones(), make_pod("p", nodeSelector={ZONE: "x"}, **spec)) == (
            "unknown unknown no"
        )


def test_a_bound_volume_ties_its_pod_and_may_meet_an_attach_limit():
    bound = claim("data", **{"pv.kubernetes.io/bind-completed": "yes"})
    bound["metadata"]["namespace"], bound["spec"]["volumeName"] = "default", "pv"
    claims = {"default/data": decode_volume_claim(json.dumps(bound).encode())}
    volumes = {"pv": decode_volume(json.dumps(volume("pv", ZONE, "x")).encode())}
    world = zones(make_pod("neighbour", node="x2", volumes=mounting("other")))
    world.engine.volume_terms = lambda pod: bound_terms(pod, claims, volumes)
    pod = make_pod("p", volumes=mounting("data"))
    assert answers(world, pod) == "yes unknown no"
    world.engine.attach_limit = lambda name: 2
    assert answers(world, pod) == "yes yes no"


def test_a_new_node_must_lie_outside_the_domains_that_repel_the_pod():
    loner = make_pod("loner", node="x1", **affinity("podAntiAffinity", term(), term(HOSTNAME)))
    filters = zones(loner).engine.filters(make_pod("web", labels=WEB))
    assert filters.open_domains() == [{"key": ZONE, "operator": "NotIn", "values": ["x"]}]


def test_a_pod_relies_on_those_that_attract_it_or_that_even_out_its_spread():
    near, far = (make_pod(name, node=name, labels=WEB) for name in ("x2", "y1"))
    world = zones(near, far)
    for wishes, needed in (
        (affinity("podAffinity", term()), [near, far]),
        (spread(), [far]),
        ({}, []),
    ):
        filters = world.engine.filters(make_pod("p", labels=WEB, **wishes))
        assert [p for p in (near, far) if filters.relies_on(world.cache.nodes["x1"], p)] == needed
