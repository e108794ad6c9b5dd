"""Which nodes get a DaemonSet's pod, and what its controller does to that pod."""

from collections.abc import Iterable, Iterator

import msgspec

from extender._manifests import Manifest
from extender._model.affinity import REQUIRED
from extender._model.selector import matches_expression
from extender._model.taints import Taint, Toleration

_TOLERATED = {
    "not-ready": "NoExecute",
    "unreachable": "NoExecute",
    "disk-pressure": "NoSchedule",
    "memory-pressure": "NoSchedule",
    "pid-pressure": "NoSchedule",
    "unschedulable": "NoSchedule",
}


def daemon_specs(spec: Manifest, nodes: Iterable[Manifest]) -> Iterator[Manifest]:
    on_host = {"network-unavailable": "NoSchedule"} if spec.get("hostNetwork") else {}
    added = [
        {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
        for name, effect in (_TOLERATED | on_host).items()
    ]
    spec = spec | {"tolerations": [*spec.get("tolerations", ()), *added]}
    tolerations = msgspec.convert(spec["tolerations"], list[Toleration])
    for node in nodes:
        taints = msgspec.convert(node["spec"].get("taints", []), list[Taint])
        barring = [taint for taint in taints if taint.effect != "PreferNoSchedule"]
        if _selects(spec, node) and all(any(t.tolerates(b) for t in tolerations) for b in barring):
            yield pinned(spec, node["metadata"]["name"])


def pinned(spec: Manifest, node: str) -> Manifest:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    affinity = spec.get("affinity", {}) | {
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}
    }
    return {k: v for k, v in spec.items() if k != "nodeName"} | {"affinity": affinity}


def _selects(spec: Manifest, node: Manifest) -> bool:
    name, labels = node["metadata"]["name"], node["metadata"].get("labels", {})
    if spec.get("nodeName", name) != name or spec.get("nodeSelector", {}).items() - labels.items():
        return False
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED)
    fields = {"metadata.name": name}
    return not required or any(
        term
        and all(matches_expression(each, labels) for each in term.get("matchExpressions", ()))
        and all(matches_expression(each, fields) for each in term.get("matchFields", ()))
        for term in required["nodeSelectorTerms"]
    )
