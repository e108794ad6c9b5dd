"""ResourceQuota objects limit a namespace's GPU memory and cores."""

import random

import pytest

from extender.sandbox._device_plugin import card, gpu_node
from extender.testing import Cluster, pod
from tests.support.gpus import LEDGER, cluster_with, container, gpu_pod, place, quota


def limited(*objects, **rule):
    return cluster_with(gpu_node("a", 4), gpu_node("b", 4), *objects, **rule)


def placed(cluster, prefix="p", **options):
    """How many of six such pods get their cards."""
    return sum("NVIDIA" in place(cluster, gpu_pod(f"{prefix}{n}", **options)) for n in range(6))


def used(cluster):
    return [use.used for use in cluster.plugin._quotas.all_uses()]


@pytest.mark.parametrize(
    ("hard", "asked", "count"),
    [
        ({"mem": "10k"}, {"mem": 3000}, 3),
        ({"mem": 10000}, {"percent": 25}, 2),
        ({"mem": 10000}, {"gpu": 2, "mem": 6000}, 0),
        ({"mem": 32000}, {}, 2),
        ({"mem": 0}, {"mem": 1}, 0),
        ({"mem": "1e40"}, {"mem": 1}, 6),
        ({"cores": 100}, {"mem": 1, "cores": 30}, 3),
        ({"cores": 250}, {}, 2),
        ({"mem": 10000, "cores": 50}, {"gpu": 2, "mem": 1, "cores": 10}, 2),
    ],
)
def test_a_pod_costs_what_it_is_granted_over_all_its_cards(hard, asked, count):
    cluster = limited(quota("q", **hard))
    assert placed(cluster, **asked) == count
    assert count == 6 or "quota" in place(cluster, gpu_pod("more", **asked))
    assert cluster.schedule(pod("plain"))
    assert cluster.schedule(gpu_pod("stranger", namespace="other", mem=1))


def test_every_quota_of_a_namespace_holds_until_it_is_deleted():
    cluster = limited(quota("strict", mem=6000), quota("loose", mem=12000), quota("cpu"))
    assert placed(cluster, "p", mem=3000) == 2
    assert cluster.figures(gpu_pod("next", mem=3000), "a") == (
        "quota loose: 6000 + 3000 of 12000 MiB; quota strict: 6000 + 3000 of 6000 MiB"
    )
    cluster.delete("ResourceQuota", "strict")
    assert placed(cluster, "q", mem=3000) == 2
    cluster.apply(quota("loose"))
    assert placed(cluster, "r", mem=3000) == 6


def test_counts_pods_that_came_before_the_quota_and_reservations_until_they_end():
    cluster = limited()
    cluster.bind(gpu_pod("old", mem=3000), "a")
    cluster.bind(gpu_pod("reserved", mem=3000), "b", confirm=False)
    cluster.apply(quota("q", mem=7000))
    assert "quota" in cluster.bind(gpu_pod("p", mem=3000), "b")
    assert cluster.group(gpu_pod("p", mem=3000)) == ["default/old", "default/reserved"]
    assert cluster.preempt(gpu_pod("p", mem=3000), {"b": ["old"]}) == ["b"]
    cluster.set_finished("old")
    assert cluster.bind(gpu_pod("p", mem=3000), "b") is None


def test_memory_factor_multiplies_the_quota():
    assert placed(limited(quota("q", mem=10), args={"memoryFactor": 1024}), mem=3) == 3


def test_percentage_goes_on_a_card_that_the_quota_can_pay_for():
    cards = [card("large", devmem=80000), card("small")]
    cluster = cluster_with(gpu_node("n", cards), quota("q", mem=30000), args={"strategy": "spread"})
    for name in "pq":
        assert place(cluster, gpu_pod(name, percent=50)) == "small,NVIDIA,8000,0:;"
    assert "quota" in place(cluster, gpu_pod("r", percent=50))


def test_init_container_costs_its_peak_until_it_has_ended():
    cluster = limited(quota("q", mem=10000))
    inits = [container("side", mem=1000, sidecar=True), container("init", mem=8000)]
    assert cluster.schedule(gpu_pod("p", mem=2000, initContainers=inits))
    assert used(cluster) == [9000]
    cluster.patch(
        "Pod", "p", {"status": {"conditions": [{"type": "Initialized", "status": "True"}]}}
    )
    assert used(cluster) == [3000]


@pytest.mark.parametrize("forged", ["GPU-a-0,NVIDIA,1,0:;", "Gone,NVIDIA,1,0:;", "nonsense", None])
@pytest.mark.parametrize(("asked", "cost"), [({"percent": 50}, 8000), ({}, 16000)])
def test_rewriting_the_annotation_frees_no_quota(forged, asked, cost):
    cluster = limited(quota("q", mem=16000))
    cluster.bind(gpu_pod("p", **asked), "a")
    cluster.patch("Pod", "p", {"metadata": {"annotations": {LEDGER: forged}}})
    assert used(cluster) == [cost]


def priority(operator, *values):
    term = {"scopeName": "PriorityClass", "operator": operator, "values": values}
    return {"scopeSelector": {"matchExpressions": [term]}}


HIGH = {"priorityClassName": "high"}
TERM = {"topologyKey": "zone", "namespaceSelector": {}}
PREFERRED = {"preferredDuringSchedulingIgnoredDuringExecution": [{"podAffinityTerm": TERM}]}


@pytest.mark.parametrize(
    ("scope", "inside", "outside"),
    [
        ({"scopes": ["Terminating"]}, {"activeDeadlineSeconds": 9}, {}),
        ({"scopes": ["NotTerminating"]}, {}, {"activeDeadlineSeconds": 9}),
        ({"scopes": ["BestEffort"]}, {}, {"requests": {"cpu": "1m"}}),
        ({"scopes": ["NotBestEffort"]}, {"requests": {"memory": 1}}, {}),
        ({"scopes": ["CrossNamespacePodAffinity"]}, {"affinity": {"podAffinity": PREFERRED}}, {}),
        ({"scopes": ["PriorityClass"]}, HIGH, {}),
        (priority("In", "high"), HIGH, {"priorityClassName": "low"}),
        (priority("NotIn", "high"), {}, HIGH),
        (priority("DoesNotExist"), {}, HIGH),
        (
            priority("Exists") | {"scopes": ["Terminating"]},
            HIGH | {"activeDeadlineSeconds": 9},
            HIGH,
        ),
    ],
)
def test_quota_counts_and_limits_only_the_pods_in_its_scopes(scope, inside, outside):
    cluster = limited(quota("q", mem=2000, **scope))
    assert placed(cluster, "before", mem=1000, **outside) == 6
    assert placed(cluster, "inside", mem=1000, **inside) == 2
    assert placed(cluster, "after", mem=1000, **outside) == 6


def test_quota_holds_across_the_pools_of_two_rules():
    cluster = Cluster.from_policy(
        [
            {"name": n, "plugin": "GPUShare", "match": {"nodeSelector": {"matchLabels": {"p": n}}}}
            for n in "ab"
        ]
    )
    cluster.apply(*(gpu_node(name, 1, labels={"p": name}) for name in "ab"), quota("q", mem=5000))
    assert cluster.bind(gpu_pod("first", mem=3000), "a") is None
    assert "quota" in cluster.bind(gpu_pod("second", mem=3000), "b")
    cluster.delete("Pod", "first")
    assert cluster.bind(gpu_pod("second", mem=3000), "b") is None


def test_change_of_a_quotas_status_outdates_no_verdict():
    cluster = limited(quota("q", mem=5000))
    generations = cluster._engine.rules[0].host.domains.generations
    before = generations.tolist()
    cluster.patch("ResourceQuota", "q", {"status": {"used": {"pods": "1"}}})
    assert generations.tolist() == before


def test_churn_never_exceeds_a_quota_and_refuses_nothing_within_it():
    chance, running = random.Random(23), {}
    cluster = limited(quota("q", mem=20000), gpu_node("c", 8))
    for step in range(150):
        if running and chance.random() < 0.4:
            cluster.delete("Pod", name := chance.choice(sorted(running)))
            del running[name]
        cards, mem = chance.choice([1, 1, 2]), chance.choice([1000, 3000, 7000])
        fits = sum(running.values()) + cards * mem <= 20000
        assert ("NVIDIA" in place(cluster, gpu_pod(f"p{step}", cards, mem=mem))) == fits
        running |= {f"p{step}": cards * mem} if fits else {}
        assert used(cluster) == [sum(running.values())]
