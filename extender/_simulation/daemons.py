"""Which nodes get a DaemonSet's pod, and what its controller does to that pod."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from extender._manifests import Manifest
from extender._model.taints import Taint, Toleration

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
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
        "nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": [term]}}
    }
    return {k: v for k, v in spec.items() if k != "nodeName"} | {"affinity": affinity}


def _selects(spec: Manifest, node: Manifest) -> bool:
    name, labels = node["metadata"]["name"], node["metadata"].get("labels", {})
    if spec.get("nodeName", name) != name or spec.get("nodeSelector", {}).items() - labels.items():
        return False
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED)
    return not required or any(
        term
        and all(_holds(each, labels) for each in term.get("matchExpressions", ()))
        and all(_holds(each, {"metadata.name": name}) for each in term.get("matchFields", ()))
        for term in required["nodeSelectorTerms"]
    )


def _holds(requirement: Manifest, labels: Mapping[str, str]) -> bool:
    operator, values = requirement["operator"], requirement.get("values", ())
    value = labels.get(requirement["key"])
    if operator in ("Gt", "Lt"):
        try:
            difference = int(value or "") - int(values[0])
        except ValueError:
            return False
        return difference > 0 if operator == "Gt" else difference < 0
    found = value in values if operator in ("In", "NotIn") else value is not None
    return found == (operator in ("In", "Exists"))
