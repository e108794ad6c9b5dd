"""What GPUShare shows of its cards: gauges, rows and Events."""

import pytest

from extender.sandbox._device_plugin import card, gpu_node
from extender.testing import Cluster, node
from tests.support.gpus import gpu_pod

A, B = card("A"), card("B")
MIB = 2**20


@pytest.fixture
def cluster():
    """The pod `p` holds a quarter of card B."""
    cluster = Cluster.from_policy([{"name": "gpu", "plugin": "GPUShare"}])
    cluster.apply(gpu_node("a", 1), gpu_node("n", [A, B]))
    cluster.apply(gpu_pod("p", mem=4000, cores=30, node="n", ledger="B,NVIDIA,4000,30:;"))
    return cluster


def value(cluster, name, **labels):
    found = [g for g in cluster.plugin.gauges() if g.name == name]
    return sum(each.value for each in found if labels.items() <= each.labels.items())


def first_row(cluster):
    row = next(iter(cluster.plugin.report()))
    return row["node"], row["gpu"], row["state"]


def test_cards_have_hamis_gauges(cluster):
    found = [g for g in cluster.plugin.gauges() if g.labels.get("device_uuid") == "B"]
    assert {each.name: each.value for each in found if each.foreign} == {
        "hami_gpu_memory_limit_bytes": 16000 * MIB,
        "hami_gpu_memory_allocated_bytes": 4000 * MIB,
        "hami_gpu_core_allocated_ratio": 30,
        "hami_gpu_shared_count": 1,
        "hami_node_gpu_memory_allocated_ratio": 0.25,
    }
    labels = {"node": "n", "device_index": "1", "device_type": "NVIDIA-Tesla T4", "zone": "vGPU"}
    assert all(labels.items() <= each.labels.items() for each in found)


def test_namespaces_show_their_use_and_their_quotas(cluster):
    spec = {"hard": {"limits.nvidia.com/gpumem": "10k"}}
    metadata = {"name": "team", "namespace": "default"}
    cluster.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec})

    assert value(cluster, "gpu_namespace_memory_bytes", pod_namespace="default") == 4000 * MIB
    assert value(cluster, "gpu_namespace_cores", pod_namespace="default") == 30
    quota = {"pod_namespace": "default", "quota": "team", "resource": "memory"}
    assert value(cluster, "gpu_quota_used", **quota) == 4000
    assert value(cluster, "gpu_quota_allowed", **quota) == 10000
    assert [list(row.values()) for row in cluster.plugin.report_groups()] == [
        ["default", "<all pods>", "4000", "30"],
        ["default", "team", "4000/10000", "-"],
    ]


def test_failed_card_is_named_until_it_recovers(cluster):
    cluster.apply(gpu_node("n", [A, B | {"health": False}]))
    assert value(cluster, "gpu_unhealthy_cards", node="n") == 1
    assert first_row(cluster) == ("n", "B", "unhealthy")
    assert len(cluster.events) == 2
    assert all("GPUUnhealthy" in each and "B" in str(each) for each in cluster.events)

    cluster.apply(gpu_node("n", [A, B]))
    assert value(cluster, "gpu_unhealthy_cards") == 0


@pytest.mark.parametrize("left", [[A], []], ids=["one card", "every card"])
def test_vanished_card_is_named_until_its_pod_goes(cluster, left):
    cluster.apply(gpu_node("n", left, cpu=7))
    assert value(cluster, "gpu_vanished_cards", node="n") == 1
    assert first_row(cluster) == ("n", "B", "vanished, held by default/p")
    assert len(cluster.events) == 2
    assert all("GPU B has vanished from node n" in str(each) for each in cluster.events)

    cluster.delete("Pod", "p")
    assert value(cluster, "gpu_vanished_cards") == 0
    assert first_row(cluster)[2] == "open"


def test_unreadable_register_is_not_taken_for_vanished_cards(cluster):
    cluster.apply(node("n", annotations={"hami.io/node-nvidia-register": "[{"}))
    assert (value(cluster, "gpu_vanished_cards"), cluster.events) == (0, [])


@pytest.mark.parametrize("amount", ["3Gi", "512Mi", "3G"])
def test_memory_in_bytes_is_called_that(cluster, amount):
    assert "counts MiB" in cluster.filter(gpu_pod("q", mem=amount))["n"]
