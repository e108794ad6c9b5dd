"""Which of a workload's pods its controller keeps, once a new manifest has been applied."""

from dataclasses import dataclass
from typing import Self

from extender._manifests import Manifest
from extender._simulation import kinds
from extender._simulation.cluster import Cluster
from extender._simulation.daemons import daemon_nodes, node_of_daemon
from extender._simulation.kinds import key_of
from extender._simulation.kubelet import is_ready
from extender._simulation.workloads import Template

_ANY_NO_SCHEDULE = {"operator": "Exists", "effect": "NoSchedule"}
REVISION_LABELS = {
    "Deployment": "pod-template-hash",
    "StatefulSet": "controller-revision-hash",
    "DaemonSet": "controller-revision-hash",
}


@dataclass(frozen=True)
class Rollout:
    template: Template
    staying: list[Manifest]
    leaving: list[Manifest]
    revision: str  # of the pods that it has, if new ones will be like them

    @classmethod
    def of(cls, template: Template, pods: list[Manifest], cluster: Cluster) -> Self:
        label = REVISION_LABELS.get(template.workload.kind)
        revisions = {pod["metadata"].get("labels", {}).get(label, "") for pod in pods}
        # With several revisions, a rollout is under way, and nothing says which is the last.
        unchanged = len(revisions) == 1 and _is_unchanged(template)
        kept = pods if unchanged else [pod for pod in pods if _outlives_change(template, pod)]
        if len(kept) < len(pods):
            effect = "replaced, as when a rollout has ended; its surge is not tried"
            cluster.notes.add("Workloads that exist", effect, str(template.workload))
        staying = _within_scale(template, kept, cluster)
        keys = set(map(key_of, staying))
        leaving = [pod for pod in pods if key_of(pod) not in keys]
        return cls(template, staying, leaving, revisions.pop() if unchanged else "")


def _is_unchanged(template: Template) -> bool:
    return template.live is not None and template.live["spec"]["template"] == template.pod


def _outlives_change(template: Template, pod: Manifest) -> bool:
    if template.workload.kind in ("ReplicaSet", "ReplicationController"):
        return True
    strategy = template.spec.get("updateStrategy", {})
    if strategy.get("type") == "OnDelete" or template.spec.get("paused"):
        return True
    partition = strategy.get("rollingUpdate", {}).get("partition", 0)
    return _ordinal(pod) in template.ordinals[:partition]


def _within_scale(template: Template, pods: list[Manifest], cluster: Cluster) -> list[Manifest]:
    if template.workload.kind == "StatefulSet":
        return [pod for pod in pods if _ordinal(pod) in template.ordinals]
    if template.workload.kind == "DaemonSet":
        # A NoSchedule taint keeps a new pod away, and leaves a running one alone.
        nodes = cluster[kinds.NODE].values() if pods else ()
        tolerations = [*template.pod["spec"].get("tolerations", ()), _ANY_NO_SCHEDULE]
        allowed = set(daemon_nodes(template.pod["spec"] | {"tolerations": tolerations}, nodes))
        return [pod for pod in pods if node_of_daemon(pod) in allowed]
    return sorted(pods, key=_expendability)[: template.replicas]


def _expendability(pod: Manifest) -> tuple[bool, bool, str]:
    """A controller removes the pending, the unready, and then the young."""
    return not pod["spec"].get("nodeName"), not is_ready(pod), pod["metadata"]["creationTimestamp"]


def _ordinal(pod: Manifest) -> int:
    suffix = pod["metadata"]["name"].rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else -1
