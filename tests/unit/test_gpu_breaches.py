"""What counts only when a GPU pod is placed never makes it a breach, or has it moved."""

import pytest

from extender._engine.breaches import BreachScan
from extender.sandbox._device_plugin import card, gpu_node
from extender.testing import Move, replicas
from tests.support.gpus import LEDGER, LOCK, cluster_with, gpu_pod, limits, quota

MUTEX = {"hami.io/gpu-scheduler-policy": "mutex"}


def shared(annotations=None, first=None, second=None):
    """The extender puts two workloads on the one card of node a. Then an empty node joins."""
    cluster = cluster_with(gpu_node("a", [card("A")]), repair=True)
    for name, notes, asked in ("x", annotations, first), ("y", None, second):
        asked = limits(**asked or {"mem": 3000})
        notes = {"kube-extender/movable": "true", **(notes or {})}
        (pod,) = replicas(name, ["a"], limits=asked, annotations=notes)
        del pod["spec"]["nodeName"], pod["status"]
        assert cluster.bind(pod, "a") is None
        cluster.set_ready(f"{name}-0")
        cluster.advance(1)
    cluster.apply(gpu_node("b", 2))
    cluster.advance("1h")
    return cluster


def breaches(cluster):
    scan = BreachScan(cluster._engine, cluster._engine.rules[0])
    list(scan.update())
    return [(each.tally, [pod.name for pod in each.excess]) for each in scan.breaches]


def annotate(kind, name, notes):
    return lambda cluster: cluster.patch(kind, name, {"metadata": {"annotations": notes}})


def test_a_mutex_pod_stays_when_others_join_its_card():
    cluster = shared(MUTEX)

    assert (breaches(cluster), cluster.repairs()) == ([], [])


def test_a_pod_without_cores_stays_when_others_take_them_all():
    cluster = shared(second={"mem": 3000, "cores": 50})
    assert cluster.bind(gpu_pod("z", mem=3000, cores=50), "a") is None

    assert (breaches(cluster), cluster.repairs()) == ([], [])


@pytest.mark.parametrize(
    "change",
    [
        lambda cluster: cluster.apply(quota("q", mem=3000)),
        lambda cluster: cluster.apply(gpu_node("a", [card("A", health=False)])),
        lambda cluster: cluster.apply(gpu_node("a", [card("another", devmem=1000)])),
        lambda cluster: cluster.apply(gpu_pod("foreign", mem=1, node="a")),
        annotate("Node", "a", {"hami.io/device-cordon": "A"}),
        annotate("Node", "a", {"hami.io/node-nvidia-register": "junk"}),
        annotate("Node", "a", {LOCK: "2020-01-01T00:00:00Z,default,x-0"}),
        annotate("Pod", "x-0", {"nvidia.com/nouse-gpuuuid": "A"}),
        annotate("Pod", "x-0", {"nvidia.com/use-gputype": "H100"}),
        annotate("Pod", "x-0", {LEDGER: "junk"}),
    ],
)
def test_pods_stay_when_their_node_would_no_longer_take_them(change):
    cluster = shared()
    change(cluster)

    assert (breaches(cluster), cluster.repairs()) == ([], [])


@pytest.mark.parametrize(
    ("shrunk", "tally"),
    [({"devmem": 4000}, "GPU 0: 6000 of 4000 MiB"), ({"count": 1}, "GPU 0: 2 of 1 slots")],
)
def test_a_card_that_is_given_out_beyond_its_capacity_is_repaired(shrunk, tally):
    cluster = shared()
    cluster.apply(gpu_node("a", [card("A", **shrunk)]))

    assert breaches(cluster) == [(tally, ["y-0"])]
    assert cluster.repairs() == [Move("default/y-0", source="a", destination="b")]
