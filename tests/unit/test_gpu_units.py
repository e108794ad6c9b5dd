"""Amounts that do not mean what they seem to."""

import pytest

from extender.sandbox._device_plugin import gpu_node
from tests.support.gpus import cluster_with, gpu_pod, place, quota


def told(amount):
    cluster = cluster_with(gpu_node("a", 1), quota("q", mem=amount))
    assert cluster.schedule(gpu_pod("p", mem=3000)) == "a"
    return cluster.events, list(cluster.plugin.report_groups())[-1].get("problem")


@pytest.mark.parametrize("amount", ["4Gi", "4000Mi", "512Mi", "4G", "1Ti", "4294967296"])
def test_a_quota_in_bytes_is_pointed_out(amount):
    [(subject, reason, message)], problem = told(amount)

    assert (subject, reason) == ("p", "GPUQuotaInBytes")
    assert problem.startswith("limits.nvidia.com/gpumem counts MiB")
    assert message == f"Rule gpu: Quota q limits no GPU memory: {problem}"


@pytest.mark.parametrize("amount", ["4000", "10k", "2M", "1310720"])
def test_a_large_quota_in_mib_is_not(amount):
    assert told(amount) == ([], None)


def test_a_count_of_zero_switches_the_gpu_off_as_under_hami():
    cluster = cluster_with(gpu_node("a", 1))

    assert place(cluster, gpu_pod("off", 0, mem=3000)) is None
    assert place(cluster, gpu_pod("whole")) == "GPU-a-0,NVIDIA,16000,100:;"
