"""The shortest GPUShare rule, before a kube-scheduler that would rather spread every pod."""

import pytest

from extender._plugins import GPUShare
from extender._server.scheduler_config import scheduler_config
from extender.sandbox import pod, wait_until
from extender.sandbox._device_plugin import DevicePlugin, gpu_node
from tests.support.gpus import gpu_pod
from tests.support.scenes import placements, pods_per_node

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
REQUESTS = {"cpu": "500m", "memory": "1Gi"}


@pytest.fixture(autouse=True)
def ten_nodes_of_four_cards(sandbox, api):
    pools = ["usual"] * 8 + ["fast"] * 2
    api.create_all([gpu_node(f"n{at}", 4, labels={"pool": pool}) for at, pool in enumerate(pools)])
    extender = sandbox.start_extender(policy=[{"name": "gpu", "plugin": "GPUShare"}])
    profiles = scheduler_config(unadvertised=GPUShare.unadvertised_resources)["profiles"]
    sandbox.start_scheduler(extender, config={"profiles": profiles})
    with DevicePlugin(api):
        yield


def place(api, app, count, make=gpu_pod, annotations=None, **options):
    """How many of these replicas each node gets."""
    for index in range(count):
        replica = make(f"{app}-{index}", labels={"app": app}, requests=REQUESTS, **options)
        replica["metadata"].setdefault("annotations", {}).update(annotations or {})
        api.create(replica)
    wait_until(
        lambda: len(placements(api, f"app={app}")) == count, f"the pods of {app}", timeout=90
    )
    return pods_per_node(api, f"app={app}")


def test_small_pods_leave_room_for_large_jobs_and_pods_without_a_gpu_still_spread(api):
    assert sorted(place(api, "small", 20, mem=4000).values()) == [4, 16]
    assert len(place(api, "plain", 8, make=pod)) == 8
    assert len(place(api, "job", 8, gpu=4)) == 8


def test_pods_own_wishes_count_and_it_is_packed_within_them(api):
    fast = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["fast"]}]}
    pool = {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": fast}]}}
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"app": "ha"}},
    }
    apart = {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term}]}}
    spread = {"hami.io/node-scheduler-policy": "spread"}

    assert place(api, "first", 2, mem=2000) == {"n0": 2}
    assert place(api, "pooled", 4, mem=2000, affinity=pool) == {"n8": 4}
    assert place(api, "ha", 3, mem=2000, affinity=apart) == {"n0": 1, "n8": 1, "n1": 1}
    assert len(place(api, "spread", 4, mem=2000, annotations=spread)) == 4
