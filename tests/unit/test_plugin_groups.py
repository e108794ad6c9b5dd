"""Groups that span nodes, victims' costs, Events and fresh nodes, as any plugin may use them."""

from collections import Counter

import pytest

from extender import Args, Plugin, WatchFeed
from extender._engine.contention import Options, is_contended
from extender.sandbox._device_plugin import card, gpu_node
from extender.testing import BrokenPromiseError, Cluster, node, pod
from tests.support.gpus import LOCK, gpu_pod


class OnePerNamespace(Plugin[Args]):
    def __init__(self, args):
        super().__init__(args)
        self.counts, self.calls = Counter(), 0

    def filter(self, pod, node):
        self.calls += 1
        return "the namespace has a pod" if self.counts[pod.namespace] else None

    def shape(self, pod):
        return ()

    def group(self, pod):
        return pod.namespace

    def pod_added(self, pod, node):
        self.counts[pod.namespace] += 1

    def pod_removed(self, pod, node):
        self.counts[pod.namespace] -= 1

    outside_pod_added, outside_pod_removed = pod_added, pod_removed


def cluster_of(plugin, **options):
    cluster = Cluster(plugin, **options)
    cluster.apply(node("a", labels={"pool": "x"}), node("b", labels={"pool": "x"}), node("c"))
    return cluster


def test_a_change_in_the_group_outdates_the_verdicts_on_every_node():
    cluster = cluster_of(OnePerNamespace)
    assert cluster.feasible(pod("p")) == ["a", "b", "c"]
    cluster.apply(pod("first", node="a"))
    assert cluster.feasible(pod("p")) == []
    assert cluster.feasible(pod("p", namespace="other")) == ["a", "b", "c"]
    cluster.delete("Pod", "first")
    assert cluster.feasible(pod("p")) == ["a", "b", "c"]


def test_counting_across_nodes_without_a_group_breaks_the_promise():
    class Ungrouped(OnePerNamespace):
        group = Plugin.group

    cluster = cluster_of(Ungrouped)
    cluster.feasible(pod("p"))
    cluster.apply(pod("first", node="a"))
    with pytest.raises(BrokenPromiseError, match="group"):
        cluster.feasible(pod("p"))


def test_verdicts_outlast_a_what_if_and_the_changes_of_other_groups():
    cluster = cluster_of(OnePerNamespace, strict=False)
    cluster.apply(pod("first", node="a"))
    cluster.feasible(pod("p"))
    assert cluster.preempt(pod("p"), {"b": ["first"]}) == ["b"]
    before = cluster.plugin.calls
    # Of three groups, at most one can share a generation with this one by chance.
    calls = []
    for namespace in "x", "y", "z":
        cluster.apply(pod("stranger", namespace=namespace, node="c"))
        assert cluster.feasible(pod("p")) == []
        calls.append(cluster.plugin.calls - before)
        before = cluster.plugin.calls
    assert sorted(calls)[:2] == [1, 1]


def test_a_group_includes_the_pods_on_nodes_that_the_rule_does_not_select():
    cluster = cluster_of(OnePerNamespace, match={"nodeSelector": {"matchLabels": {"pool": "x"}}})
    assert cluster.group(pod("p")) == []
    cluster.apply(pod("first", node="c"), pod("stranger", namespace="other", node="a"))
    assert cluster.group(pod("p")) == ["default/first"]
    assert cluster.feasible(pod("p"), ["a", "b"]) == []
    cluster.delete("Node", "c")
    assert cluster.group(pod("p")) == []
    assert cluster.feasible(pod("p")) == ["a", "b"]


def test_groups_follow_the_feeds():
    class Listed(OnePerNamespace):
        def __init__(self, args):
            super().__init__(args)
            self.listed = WatchFeed("v1", "namespaces")

        def group(self, pod):
            return pod.namespace if pod.namespace in self.listed else None

    cluster = cluster_of(Listed)
    cluster.apply(pod("first", node="a"), pod("stranger", namespace="other", node="a"))
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "other"}})
    assert cluster.group(pod("p", namespace="other")) == ["other/stranger"]
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}})
    assert cluster.group(pod("p")) == ["default/first"]


@pytest.mark.parametrize(("namespace", "contended"), [("default", True), ("other", False)])
def test_a_rival_of_the_same_group_contends_from_another_node(namespace, contended):
    cluster = cluster_of(OnePerNamespace)
    own, rival = cluster._submit(pod("own")), cluster._submit(pod("rival", namespace=namespace))
    found = is_contended(cluster._engine, [Options(own, ["a"])], [Options(rival, ["b", "c"])])
    assert found == contended


def test_an_event_is_written_once_and_never_for_a_what_if():
    class Watchful(Plugin[Args]):
        def pod_added(self, pod, node):
            self.warn(pod, "Came", f"it is on {node.name}")

        def pod_removed(self, pod, node):
            if pod.name == "stays":
                self.warn(node, "Went", "a pod has left")

    cluster = cluster_of(Watchful)
    cluster.apply(pod("stays", node="a"), pod("updated", node="b"))
    cluster.preempt(pod("p"), {"a": ["stays"]})
    cluster.set_ready("updated")
    assert cluster.events == [
        ("stays", "Came", "Rule Watchful: it is on a"),
        ("updated", "Came", "Rule Watchful: it is on b"),
    ]


@pytest.mark.parametrize("cost", [-1, float("nan"), float("inf"), None])
def test_a_cost_that_is_no_amount_counts_as_none(cost):
    class Costly(Plugin[Args]):
        def victim_cost(self, pod):
            return cost

    cluster = cluster_of(Costly, strict=False)
    cluster.apply(pod("p", node="a"))
    assert cluster.victim_cost("p") == 0


def test_one_pod_on_a_card_is_cheaper_than_eight_or_than_a_job_of_four_cards():
    cluster = Cluster("GPUShare")
    cluster.apply(gpu_node("n", 6), pod("plain", node="n"))
    notebooks = [gpu_pod(f"notebook-{i}", mem=2000) for i in range(8)]
    for each in gpu_pod("one"), gpu_pod("job", 4), *notebooks:
        assert cluster.bind(each, "n") is None
    eight = sum(cluster.victim_cost(f"notebook-{i}") for i in range(8))
    assert 0 == cluster.victim_cost("plain") < cluster.victim_cost("one")
    assert cluster.victim_cost("one") < min(eight, cluster.victim_cost("job"))


def test_a_fresh_gpu_node_has_no_lock_cordon_or_failed_card():
    worn = gpu_node("n", [card("A", health=False), card("B")])
    worn["metadata"]["annotations"] |= {LOCK: "2026-01-01T00:00:00Z", "hami.io/device-cordon": "B"}
    cluster = Cluster("GPUShare")
    cluster.apply(worn)
    assert cluster.feasible(gpu_pod("p")) == []
    fresh = cluster.fresh_node("n")
    assert (fresh.allocatable["nvidia.com/gpu"], LOCK in fresh.annotations) == (20, False)
    cluster.apply(node("new", annotations=dict(fresh.annotations)))
    assert cluster.feasible(gpu_pod("p", 2)) == ["new"]
