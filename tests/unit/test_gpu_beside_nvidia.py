"""NVIDIA's own device plugin gives whole cards, and enforces no limit."""

import pytest

from extender.sandbox._device_plugin import gpu_node
from extender.testing import node
from tests.support.gpus import cluster_with, gpu_pod

SELECTED = {"match": {"nodeSelector": {"matchLabels": {"gpu": "on"}}}}
LEFT_OUT = [{"match": {"podSelector": {"matchLabels": {"a": "b"}}}}, {"mode": "audit"}]
PARTS = [
    {"mem": 3000},
    {"percent": 50},
    {"cores": 30},
    {"wants": {"use-gputype": "T4"}},
    {"wants": {"use-gpuuuid": "GPU-hami-0"}},
]


def mixed(rule):
    return cluster_with(
        gpu_node("hami", 1), node("nvidia", resources={"nvidia.com/gpu": 4}), **rule
    )


@pytest.mark.parametrize("rule", [{}, SELECTED, *LEFT_OUT])
@pytest.mark.parametrize("asked", PARTS)
def test_a_pod_that_wants_a_share_or_a_certain_card_stays_off_nvidias_nodes(rule, asked):
    cluster, pod = mixed(rule), gpu_pod("p", **asked)

    assert cluster.feasible(pod) == ([] if rule in LEFT_OUT else ["hami"])
    assert "the node cannot share its GPUs" in cluster.bind(pod, "nvidia")


@pytest.mark.parametrize("rule", [{}, SELECTED, *LEFT_OUT])
@pytest.mark.parametrize("asked", [{}, {"percent": 100}, {"cores": 100}])
def test_a_pod_that_wants_whole_cards_runs_on_nvidias_nodes(rule, asked):
    assert mixed(rule).bind(gpu_pod("p", 2, **asked), "nvidia") is None
