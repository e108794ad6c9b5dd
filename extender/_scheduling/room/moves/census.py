"""Which pods belong to which workload."""

from collections import defaultdict
from collections.abc import Sequence

from extender._cache.cluster import ClusterCache
from extender._engine.steps import Steps
from extender._model.pod import Pod
from extender._model.workload import workload_of

_BATCH = 5000


class Census:
    """Of the pods that have a controller, as they were when it was taken."""

    def __init__(self) -> None:
        self._workloads: dict[str, str] = {}  # by the UID of a controller
        self._pods: dict[str, list[Pod]] = defaultdict(list)

    def take(self, cache: ClusterCache) -> Steps[None]:
        unplaced = [pod for uid, pod in cache.pending.items() if uid not in cache.placed]
        for index, pod in enumerate([*cache.placed.values(), *unplaced]):
            if pod.owner and not pod.terminating:
                self._pods[self.workload_of(pod)].append(pod)
            if index % _BATCH == 0:
                yield

    def workload_of(self, pod: Pod) -> str:
        if pod.owner is None:
            return workload_of(pod)
        if (workload := self._workloads.get(pod.owner.uid)) is None:
            workload = self._workloads[pod.owner.uid] = workload_of(pod)
        return workload

    def pods_of(self, workload: str) -> Sequence[Pod]:
        """Pending ones too, but none that is terminating."""
        return self._pods.get(workload, ())


def siblings_of(cache: ClusterCache, pod: Pod) -> list[Pod]:
    """What a census would list for the pod's workload now."""
    workload = workload_of(pod)
    name = workload.partition("/")[2]  # which the name of each of its controllers begins with
    unplaced = (each for uid, each in cache.pending.items() if uid not in cache.placed)
    return [
        each
        for each in (*cache.placed.values(), *unplaced)
        if each.owner and each.owner.name.startswith(name) and each.namespace == pod.namespace
        if not each.terminating and workload_of(each) == workload
    ]


def is_steady(pods: Sequence[Pod]) -> bool:
    """Whether a workload's pods are all Ready, and it is not being rolled out."""
    return all(pod.ready and pod.owner == pods[0].owner for pod in pods)
