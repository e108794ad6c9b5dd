"""Shortlists, what a plugin sees of a pod's spec, and the rule fields that cannot go together."""

import pytest

from extender import Plugin, Port
from extender.testing import Cluster, PolicyError, node, pod


class ByLabel(Plugin):
    def score(self, pod, node):
        return float(node.labels.get("merit", 0))


def ranked(*rules, **merits):
    cluster = Cluster.from_policy(
        [{"name": "r", "plugin": "ByLabel", **r} for r in rules], [ByLabel]
    )
    cluster.apply(*(node(name, labels={"merit": str(m)}) for name, m in merits.items()))
    return cluster


def test_a_shortlist_ranks_at_full_precision_and_breaks_ties_by_name():
    cluster = ranked({"shortlist": 2}, d=50.01, c=50.02, b=50.01, a=50)
    assert cluster.feasible(pod("p"), "dcba") == ["c", "b"]
    assert ranked({"shortlist": 1}, a=50, b=50.01).schedule(pod("p")) == "b"


def test_nodes_outside_the_selector_and_a_nominated_node_are_kept():
    match = {"nodeSelector": {"matchExpressions": [{"key": "merit", "operator": "Exists"}]}}
    cluster = ranked({"shortlist": 1, "match": match}, a=1, b=2, c=3)
    cluster.apply(node("plain"))
    nominee = pod("p") | {"status": {"nominatedNodeName": "a"}}
    assert cluster.feasible(nominee) == ["a", "c", "plain"]


def test_shortlists_apply_in_the_order_of_the_policy():
    emptiest = {"name": "fit", "plugin": "ResourceFit", "shortlist": 1}
    cluster = ranked({"shortlist": 2}, emptiest, a=1, b=2, c=3)
    cluster.apply(*(pod(n, node=n, requests={"cpu": cpu}) for n, cpu in (("b", 1), ("c", 2))))
    assert cluster.feasible(pod("p")) == ["b"]


class Allocating(Plugin):
    def allocate(self, pod, node):
        return {}


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"preempt": True, "mode": "prefer"}, "preempt: needs mode: enforce"),
        ({"scaleUp": True, "mode": "audit"}, "scaleUp: needs mode: enforce"),
        ({"shortlist": 1, "mode": "audit"}, "shortlist: would change placements"),
        ({"shortlist": 0}, "shortlist: expected int >= 1"),
        ({"plugin": "Allocating", "mode": "prefer"}, "mode: Allocating allocates"),
        ({"plugin": "Allocating", "maxWait": "1m"}, "maxWait: Allocating allocates"),
    ],
)
def test_fields_that_cannot_go_together_are_mistakes(rule, cause):
    with pytest.raises(PolicyError, match=cause):
        Cluster.from_policy([{"name": "r", "plugin": "ResourceFit"} | rule], [Allocating])


class Seeing(Plugin):
    @staticmethod
    def keeps(pod):
        return ["node_selector"]

    def filter(self, pod, node):
        self.spec = pod.spec


def test_a_candidate_shows_its_spec_and_a_placed_pod_only_what_is_kept():
    sidecar = {"name": "proxy", "restartPolicy": "Always", "ports": [{"containerPort": 80}]}
    web = pod(
        "web",
        requests={"cpu": "250m"},
        nodeSelector={"pool": "x"},
        affinity={"podAffinity": {"terms": [{"topologyKey": "zone"}]}},
        initContainers=[sidecar],
        volumes=[
            {"name": "data", "persistentVolumeClaim": {"claimName": "disk"}},
            {"name": "scratch", "ephemeral": {}},
        ],
        resourceClaims=[{"name": "gpu", "resourceClaimName": "card"}],
    )
    cluster = Cluster(Seeing)
    cluster.apply(node("a"))

    cluster.bind(web, "a", confirm=False)
    cluster.schedule(pod("bound", nodeSelector={"pool": "x"}))
    cluster.filter(web)

    spec = cluster.plugin.spec
    assert (spec.claims, spec.resource_claims) == (("disk", "web-scratch"), ("card",))
    assert spec.affinity["podAffinity"]["terms"] == ({"topologyKey": "zone"},)
    assert (spec.containers[0].requests["cpu"], spec.containers[0].sidecar) == (250, False)
    assert (spec.init_containers[0].ports, spec.init_containers[0].sidecar) == (
        (Port(container_port=80),),
        True,
    )
    assert [each.spec.node_selector for each in cluster.nodes["a"].pods] == [{"pool": "x"}] * 2
    for each in cluster.nodes["a"].pods:
        with pytest.raises(LookupError, match=r"spec\.containers only if keeps\(\) names it"):
            list(each.spec.containers)
