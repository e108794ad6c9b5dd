"""Which node GPUShare ranks first."""

import gc
import json
from collections import Counter

import pytest

from extender._plugins.gpu_share.fragmentation import Mix
from extender.sandbox._device_plugin import card, gpu_node
from extender.testing import Cluster
from tests.support.gpus import gpu_pod

RULE = {"name": "gpu", "plugin": "GPUShare", "shortlist": 1}


@pytest.mark.parametrize(
    ("strategy", "policy", "nodes"),
    [
        ("fragmentation", "spread", 4),
        ("binpack", "spread", 4),
        ("spread", "binpack", 1),
        ("spread", "no-such-policy", 4),
        ("fragmentation", "no-such-policy", 1),
    ],
)
def test_hamis_annotation_overrides_the_strategy_for_nodes(strategy, policy, nodes):
    cluster = Cluster.from_policy([RULE | {"args": {"strategy": strategy}}])
    cluster.apply(*(gpu_node(f"n{cards}", cards) for cards in (1, 2, 4, 8)))
    cluster.feasible(gpu_pod("unannotated", percent=10))  # its scores must not be reused
    placed = Counter()
    for index in range(4):
        replica = gpu_pod(f"p{index}", percent=10)
        replica["metadata"]["annotations"] = {"hami.io/node-scheduler-policy": policy}
        placed[cluster.schedule(replica)] += 1
    assert len(placed) == nodes


def test_past_mixes_of_pods_are_not_kept():
    cluster = Cluster.from_policy([RULE])
    cluster.apply(gpu_node("a", 1))

    def mixes_after(sizes):
        for size in sizes:  # each pod is of a new kind, and makes up the whole mix
            assert cluster.schedule(gpu_pod("p", mem=size)) == "a"
            cluster.feasible(gpu_pod("other", mem=1))
            cluster.delete("Pod", "p")
            cluster.advance(60)
        gc.collect()
        return sum(isinstance(each, Mix) for each in gc.get_objects())

    early = mixes_after(range(1000, 1300))
    assert mixes_after(range(2000, 2100)) <= early + 10


def test_small_nodes_are_opened_before_large_ones():
    cluster = Cluster.from_policy([RULE])
    cluster.apply(gpu_node("a", 8), gpu_node("b", 2), gpu_node("c", 4))
    assert [cluster.schedule(gpu_pod(f"p{index}")) for index in range(7)] == list("bbcccca")


def test_node_that_is_about_to_empty_is_left_to_do_so():
    cluster = Cluster.from_policy([RULE])
    cluster.apply(gpu_node("a", 8), gpu_node("b", 8))
    cluster.bind(gpu_pod("job", 4), "a")
    for index in range(3):
        cluster.bind(gpu_pod(f"p{index}"), "b")
    assert cluster.schedule(gpu_pod("next")) == "b"


@pytest.mark.parametrize("size", [2, 4, 8, 16])
def test_awkward_gap_does_not_open_an_empty_node_whatever_the_nodes_size(size):
    """Beside the first pod, the second leaves 10% that no pod can use."""
    cluster = Cluster.from_policy([RULE])
    cluster.apply(gpu_node("empty", size), gpu_node("used", size))
    for index in range(size - 1):
        cluster.bind(gpu_pod(f"whole-{index}"), "used")
    cluster.bind(gpu_pod("first", percent=45), "used")
    assert cluster.schedule(gpu_pod("second", percent=45)) == "used"


@pytest.mark.parametrize(
    ("policy", "cards", "chosen"),
    [("topology-aware", 2, "fast"), ("topology-aware", 1, "slow"), ("binpack", 2, "slow")],
)
def test_links_sway_the_node_only_for_a_pod_that_asks_and_has_several_cards(policy, cards, chosen):
    cluster = Cluster.from_policy([RULE])
    for name, link in ("fast", 20), ("slow", 10):
        uuids = [f"{name}-{at}" for at in range(4)]
        scores = [{"uuid": each, "score": dict.fromkeys(uuids, link)} for each in uuids]
        notes = {"hami.io/node-nvidia-score": json.dumps(scores)}
        cluster.apply(gpu_node(name, [*map(card, uuids)], annotations=notes))
    cluster.bind(gpu_pod("first"), "slow")
    candidate = gpu_pod("p", cards)
    candidate["metadata"]["annotations"] = {"hami.io/gpu-scheduler-policy": policy}
    assert cluster.schedule(candidate) == chosen
