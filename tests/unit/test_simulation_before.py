"""Every table of a simulation leaves the added nodes out of what was there before."""

from types import SimpleNamespace

import pytest

from extender._cli.simulate_report import _print_reports
from extender._simulation import kinds
from extender._simulation.result import state_of
from extender.sandbox._device_plugin import gpu_node
from tests.support.gpus import cluster_with


@pytest.mark.parametrize(("added", "was"), [(["b"], "0/16,000"), (["a", "b"], "0/0")])
def test_an_added_nodes_cards_count_only_after(added, was, capsys):
    nodes = {name: gpu_node(name, 1) for name in "ab"}
    host = cluster_with(*nodes.values())._engine.rules[0].host
    status = {"rules": [{"name": "gpu", "report": host.rows(), "usage": list(host.usage())}]}
    for name, manifest in nodes.items():
        manifest["metadata"] |= {"uid": name, "resourceVersion": "1"}
    cluster = {kinds.NODE: nodes, kinds.POD: {}}

    before = state_of(cluster, status, without=added)
    _print_reports([SimpleNamespace(before=before, after=state_of(cluster, status))])

    cards = sum(use.allocatable["nvidia.com/gpu"] for use in before.zones.values())
    assert len(before.reports["gpu"]) == cards == 2 - len(added)
    assert f"{was} -> 0/32,000" in capsys.readouterr().out
