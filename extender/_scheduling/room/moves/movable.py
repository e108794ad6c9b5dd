"""Who may be moved. Not moving is always better than moving wrongly."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

from extender._engine.allowances import Allowances
from extender._engine.engine import Engine
from extender._engine.victims import may_disturb
from extender._model.marks import author_forbids_eviction
from extender._model.pod import Pod
from extender._scheduling.room.moves.census import Census, is_steady

MOVABLE = "kube-extender/movable"
BUSY = "another move of the workload is under way"
TOLD_TO_STAY = "the pod is annotated to stay"
_REPLACING = ("ReplicaSet", "ReplicationController", "StatefulSet", "Job")


@dataclass(kw_only=True)
class Movable:
    """For one search. A reason is told to users, so it has no figures."""

    engine: Engine
    census: Census
    schedulers: Container[str]  # those that call us
    allowances: Allowances
    with_spec: Callable[[Pod], Pod | None]  # None if its spec has not been read
    resting: Mapping[str, str]  # by a workload's name or a pod's UID, why it is left alone
    reasons: set[str] = field(default_factory=set)  # all that were given
    unread: list[Pod] = field(default_factory=list)  # whose specs the search is waiting for
    _steady: dict[str, bool] = field(default_factory=dict)
    _barred: set[str] = field(default_factory=set)

    def allows(self, pod: Pod) -> bool:
        """As far as is known: a pod whose spec is unread is given the benefit of the doubt."""
        if pod.uid in self._barred or not may_disturb(self.engine, pod):
            return False
        if reason := self.objection(pod):
            self.reasons.add(reason)
        return reason is None

    def bar(self, pod: Pod, reason: str) -> None:
        self._barred.add(pod.uid)
        self.reasons.add(reason)

    def objection(self, pod: Pod) -> str | None:
        workload = self.census.workload_of(pod)
        if reason := self.resting.get(workload) or self.resting.get(pod.uid) or self.pin_of(pod):
            return reason
        if workload not in self._steady:
            self._steady[workload] = is_steady(self.census.pods_of(workload))
        if not (pod.ready and self._steady[workload]):
            return "the workload is being rolled out, or has a pod that is not Ready"
        return None

    def pin_of(self, pod: Pod) -> str | None:
        """What speaks against evicting it, whatever state its workload is in."""
        if pod.owner is None or pod.owner.kind not in _REPLACING:
            return "no controller would replace the pod"
        if pod.scheduler_name not in self.schedulers:
            return "the pod has another scheduler"
        if is_told_to_stay(self.engine, pod):
            return TOLD_TO_STAY
        if self.allowances.beyond([pod], ()):
            return "a disruption budget protects the pod"
        if not _wishes(self.engine, pod) and (risk := self._risk(pod)):
            return f'{risk}, and lacks {MOVABLE}: "true"'
        return None

    def _risk(self, pod: Pod) -> str | None:
        siblings = self.census.pods_of(self.census.workload_of(pod))
        if pod.owner and pod.owner.kind == "Job":
            return "the pod is a Job's"
        if pod.ready and not any(each.ready and each.uid != pod.uid for each in siblings):
            return "the pod is its workload's last Ready one"
        if (whole := self.with_spec(pod)) and _has_local_data(whole):
            return "the pod has data on its node's disk"
        return None


def is_told_to_stay(engine: Engine, pod: Pod) -> bool:
    return bool(_wishes(engine, pod) - {"true"}) or author_forbids_eviction(pod.annotations)


def _wishes(engine: Engine, pod: Pod) -> set[str]:
    """The pod's and its namespace's. A label serves as well as an annotation."""
    places = [pod.annotations, pod.labels]
    if namespace := engine.cache.namespaces.get(pod.namespace):
        places += [namespace.annotations, namespace.labels]
    return {place[MOVABLE] for place in places if MOVABLE in place}


def _has_local_data(pod: Pod) -> bool:
    scratch = [volume["emptyDir"] for volume in pod.spec.volumes if "emptyDir" in volume]
    on_disk = any(each.get("medium") != "Memory" for each in scratch)
    return on_disk or any("hostPath" in volume for volume in pod.spec.volumes)
