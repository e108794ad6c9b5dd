"""A preemptor's hold counts beside its victim in verdicts, and not in what users see."""

from unittest.mock import MagicMock

from extender._engine.holds import hold_for
from extender._server.gauges import Scrape
from extender._server.status import status
from extender.sandbox._device_plugin import gpu_node
from tests.support.gpus import cluster_with, gpu_pod, quota


def test_status_and_gauges_count_a_victim_and_not_the_hold_that_replaces_it():
    cluster = cluster_with(gpu_node("a", 1), quota("q", mem=20000))
    assert cluster.schedule(gpu_pod("low", mem=12000)) == "a"
    engine, preemptor = cluster._engine, cluster._submit(gpu_pod("high", mem=16000))
    hold = hold_for(engine, preemptor, "a", "eviction", cluster.now + 60, cluster.nodes["a"].pods)
    engine.cache.set_hold(preemptor.uid, hold)
    extender = MagicMock(engine=engine)
    extender.permit.held_by_peer.return_value = False

    report = status(extender)
    gauges = {each.name: each.samples for each in Scrape(extender).collect()}

    assert [row["MiB"] for row in report.rules[0].report] == ["12000/16000"]
    assert [row["MiB"] for row in report.rules[0].groups] == ["12000", "12000/20000"]
    assert report.rules[0].usage == [("a", "nvidia.com/gpu", 0.75, 1)]
    assert gauges["hami_node_gpu_memory_allocated_ratio"][0].value == 0.75
    assert gauges["extender_plugin_gpu_quota_used"][0].value == 12000
    assert cluster.feasible(gpu_pod("small", mem=1000)) == []  # the hold is back
