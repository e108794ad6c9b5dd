"""kube-scheduler may go on ignoring a plugin's resources after its rule has gone."""

import pytest

from extender.sandbox._device_plugin import gpu_node
from extender.testing import Cluster, node, pod
from tests.support.gpus import cluster_with, gpu_pod

GPU = {"name": "gpu", "plugin": "GPUShare"}
CAP = {"name": "cap", "plugin": "GroupCap", "args": {"max": 9}}


@pytest.mark.parametrize("asked", [{"mem": 3000}, {"percent": 50}, {"cores": 30}])
def test_a_pod_that_asks_for_a_share_waits_until_the_rule_is_back(asked):
    cluster, waiting = cluster_with(gpu_node("a", 1)), gpu_pod("p", **asked)
    cluster.set_policy([CAP])

    assert cluster.feasible(waiting) == []
    assert "no rule allocates it" in cluster.bind(waiting, "a")
    assert cluster.schedule(pod("plain")) == "a"

    cluster.set_policy([GPU])
    assert cluster.schedule(waiting) == "a"


def test_what_plain_kube_scheduler_would_place_is_placed():
    cluster = Cluster.from_policy([CAP])
    cluster.apply(node("a", resources={"nvidia.com/gpu": 2, "nvidia.com/gpumem": 8000}))

    assert cluster.feasible(gpu_pod("share", mem=3000)) == ["a"]
    assert cluster.feasible(gpu_pod("whole")) == ["a"]
