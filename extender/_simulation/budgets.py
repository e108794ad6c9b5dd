"""Stands in for the disruption controller, which would need every pod's owner."""

import math
from collections import defaultdict
from collections.abc import Collection

import msgspec

from extender._manifests import Manifest
from extender._model.selector import LabelSelector
from extender._simulation import kinds
from extender._simulation.cluster import Cluster
from extender._simulation.kubelet import is_ready


def refresh_budgets(cluster: Cluster, namespaces: Collection[str]) -> None:
    """A write that loses to an eviction is skipped: the victim's deletion brings us back."""
    budgets = [
        b for b in cluster[kinds.BUDGET].values() if b["metadata"]["namespace"] in namespaces
    ]
    if not budgets:
        return
    pods = defaultdict(list)
    for pod in cluster[kinds.POD].values():
        pods[pod["metadata"]["namespace"]].append(pod)
    changed = []
    for budget in budgets:
        status = budget_status(budget, pods[budget["metadata"]["namespace"]])
        if status != budget.get("status"):
            changed.append(budget | {"status": status})
    cluster.replace(kinds.BUDGET, changed)


def budget_status(budget: Manifest, pods: list[Manifest]) -> Manifest:
    """A lost pod is replaced at once, so the pods that exist are the workload's scale."""
    spec = budget["spec"]
    selector = selector_of(spec)
    covered = [p for p in pods if selector and selector.matches(p["metadata"].get("labels", {}))]
    ready = {pod["metadata"]["name"] for pod in covered if is_ready(pod)}
    # The API server lists here those whose eviction it has granted, before it deletes them.
    granted = budget.get("status", {}).get("disruptedPods", {})
    leaving = {name: time for name, time in granted.items() if name in ready}
    if "maxUnavailable" in spec:
        desired = max(0, len(covered) - _scaled(spec["maxUnavailable"], len(covered)))
    else:
        desired = _scaled(spec.get("minAvailable", 0), len(covered))
    healthy = len(ready) - len(leaving)
    status = {
        "observedGeneration": budget["metadata"].get("generation"),
        "disruptedPods": leaving,
        "expectedPods": len(covered),
        "currentHealthy": healthy,
        "desiredHealthy": desired,
        "disruptionsAllowed": max(0, healthy - desired),
    }
    return {field: value for field, value in status.items() if value not in (None, {})}


def selector_of(spec: Manifest) -> LabelSelector | None:
    try:
        return msgspec.convert(spec.get("selector"), LabelSelector)
    except ValueError:  # absent, or one that Kubernetes too takes to match nothing
        return None


def _scaled(amount: int | str, total: int) -> int:
    if isinstance(amount, int):
        return amount
    percent = amount.removesuffix("%")
    return math.ceil(int(percent) * total / 100) if percent.isdecimal() else 0
