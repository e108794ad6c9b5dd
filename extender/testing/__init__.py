"""Tests a rule in memory, on the engine that `extender serve` runs.

    cluster = Cluster(Scratch, {"maxGib": 100})
    cluster.apply(node("a"), node("b"), pod("db", node="a", annotations={"scratch-gib": "80"}))
    assert cluster.feasible(pod("job", annotations={"scratch-gib": "30"})) == ["b"]

For the real kube-scheduler, see `extender.testing.fixtures`.
"""

from extender._framework.policy import PolicyError
from extender._framework.registry import PluginError
from extender._manifests import node, pod
from extender.testing._cluster import BrokenPromiseError, Cluster
from extender.testing._feeds import GateClosedError
from extender.testing._moves import Move, replicas

__all__ = [
    "BrokenPromiseError",
    "Cluster",
    "GateClosedError",
    "Move",
    "PluginError",
    "PolicyError",
    "node",
    "pod",
    "replicas",
]
