"""Which nodes get a DaemonSet's pod, and what its controller does to that pod."""

from collections.abc import Iterable

import msgspec

from extender._manifests import Manifest
from extender._model.filters import REQUIRED, suits
from extender._model.node import decode_node
from extender._model.pod import decode_candidate

_TOLERATED = {
    "not-ready": "NoExecute",
    "unreachable": "NoExecute",
    "disk-pressure": "NoSchedule",
    "memory-pressure": "NoSchedule",
    "pid-pressure": "NoSchedule",
    "unschedulable": "NoSchedule",
}


def daemon_nodes(spec: Manifest, nodes: Iterable[Manifest]) -> list[str]:
    """By the template alone: what admission adds to the pod comes too late to count."""
    manifest = {"metadata": {"name": "daemon"}, "spec": with_daemon_tolerations(spec)}
    pod = decode_candidate(msgspec.json.encode(manifest))
    decoded = (decode_node(msgspec.json.encode(node)) for node in nodes)
    return [each.name for each in decoded if pod.node_name in ("", each.name) and suits(pod, each)]


def with_daemon_tolerations(spec: Manifest) -> Manifest:
    on_host = {"network-unavailable": "NoSchedule"} if spec.get("hostNetwork") else {}
    added = [
        {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
        for name, effect in (_TOLERATED | on_host).items()
    ]
    own = [each for each in spec.get("tolerations", ()) if each not in added]
    return spec | {"tolerations": own + added}


def pinned(spec: Manifest, node: str) -> Manifest:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    affinity = spec.get("affinity", {})
    by_node = affinity.get("nodeAffinity", {}) | {REQUIRED: {"nodeSelectorTerms": [term]}}
    unbound = {field: value for field, value in spec.items() if field != "nodeName"}
    return unbound | {"affinity": affinity | {"nodeAffinity": by_node}}


def node_of_daemon(pod: Manifest) -> str:
    """The node that it runs on, or waits for."""
    try:
        spec = pod["spec"]
        if node := spec.get("nodeName"):
            return str(node)
        [term] = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
        return str(term["matchFields"][0]["values"][0])
    except (LookupError, TypeError, ValueError):  # written by hand
        return ""
