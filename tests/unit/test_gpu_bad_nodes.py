"""GPU pods stay off a node whose lock is stuck, or whose kubelet rejects them."""

import pytest

from extender.sandbox._device_plugin import gpu_node
from extender.testing import pod
from tests.support.gpus import LOCK, cluster_with, gpu_pod

START = "2026-01-01T00:00:00Z"


@pytest.fixture
def cluster():
    return cluster_with(gpu_node("a", 1), gpu_node("b", 1), shortlist=1)


def lock(cluster, text):
    cluster.patch("Node", "a", {"metadata": {"annotations": {LOCK: text}}})


def is_stuck(cluster):
    return "is stuck" in (cluster.filter(gpu_pod("p", mem=1))["a"] or "")


@pytest.mark.parametrize("end", ["unlocked", "deleted", "admitted"])
def test_node_is_closed_to_gpu_pods_while_its_kubelet_leaves_the_holder_waiting(cluster, end):
    cluster.bind(gpu_pod("holder", mem=1), "a")
    lock(cluster, f"{START},default,holder")
    assert not is_stuck(cluster)

    for wait in "6s", "1h":
        cluster.advance(wait)
        assert is_stuck(cluster)
    assert "default,holder" in cluster.figures(gpu_pod("p", mem=1), "a")
    assert cluster.preempt(gpu_pod("p", mem=1), {"a": ["holder"], "b": []}) == ["b"]
    assert cluster.feasible(pod("plain"), ["a"]) == ["a"]

    if end == "unlocked":
        lock(cluster, None)
    elif end == "deleted":
        cluster.delete("Pod", "holder")
    else:
        cluster.set_ready("holder")
    assert not is_stuck(cluster)


@pytest.mark.parametrize("holder", ["", ",default,foreign"], ids=["bare", "foreign"])
def test_lock_of_another_scheduler_closes_the_node_until_it_expires(cluster, holder):
    cluster.apply(gpu_pod("foreign", scheduler="hami-scheduler"))
    lock(cluster, START + holder)
    cluster.advance("6s")
    assert is_stuck(cluster)
    cluster.advance("5m")
    assert not is_stuck(cluster)


def test_abandoned_lock_leaves_the_node_open_for_the_bind_that_will_take_it(cluster):
    cluster.apply(gpu_pod("ours"), gpu_pod("foreign", scheduler="hami-scheduler"))
    cluster.bind(gpu_pod("elsewhere", mem=1), "b")
    cluster.advance("6s")
    for holder in "gone", "ours", "elsewhere", "foreign":
        lock(cluster, f"{START},default,{holder}")
        assert is_stuck(cluster) == (holder == "foreign")
    cluster.delete("Pod", "foreign")
    assert not is_stuck(cluster)


def fail_on_a(cluster, name, status, phase="allocating"):
    assert cluster.bind(gpu_pod(name, mem=1), "a") is None
    meta = {"labels": {"hami.io/vgpu-node": "a"}, "annotations": {"hami.io/bind-phase": phase}}
    cluster.patch("Pod", name, {"metadata": meta, "status": {"phase": "Failed", **status}})
    cluster.delete("Pod", name)


@pytest.mark.parametrize("status", [{"reason": "UnexpectedAdmissionError"}, {}])
def test_node_that_rejects_pods_is_avoided_and_then_closed_to_their_workload(cluster, status):
    own, stranger = gpu_pod("p", mem=1), gpu_pod("p", mem=1, namespace="other")
    fail_on_a(cluster, "first", status)
    assert cluster.feasible(own) == ["a"]

    fail_on_a(cluster, "second", status)
    assert cluster.feasible(own) == cluster.feasible(stranger) == ["b"]
    assert cluster.feasible(own, ["a"]) == ["a"]

    fail_on_a(cluster, "third", status)
    assert "has rejected" in cluster.filter(own)["a"]
    assert cluster.feasible(stranger, ["a"]) == ["a"]

    cluster.advance("61s")
    assert (cluster.feasible(own), cluster.feasible(own, ["a"])) == (["b"], ["a"])
    cluster.advance("10m")
    assert cluster.feasible(own) == ["a"]


@pytest.mark.parametrize(
    ("status", "phase"),
    [
        ({"containerStatuses": [{"name": "main"}]}, "allocating"),
        ({"reason": "SysctlForbidden"}, "allocating"),
        ({}, "success"),
    ],
)
def test_pods_that_fail_by_themselves_say_nothing_of_their_node(cluster, status, phase):
    for name in "pqr":
        fail_on_a(cluster, name, status, phase)
    assert cluster.feasible(gpu_pod("p", mem=1)) == ["a"]
