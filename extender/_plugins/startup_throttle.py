"""Only so many pods may be starting on a node at once."""

import math
from collections.abc import Hashable, Iterable
from fractions import Fraction
from typing import Annotated, NamedTuple

from msgspec import Meta

from extender import Args, Duration, Node, Plugin, Pod

_SLOW = 60  # seconds, after which a pod may just as well never turn Ready


class _Start(NamedTuple):
    since: float
    workload: Hashable


class StartupThrottleArgs(Args):
    max: Annotated[int, Meta(ge=1)] | None = None
    per_core: Annotated[float, Meta(gt=0, le=1000)] | None = None
    max_startup_time: Duration = Duration("5m")

    def __post_init__(self) -> None:
        if (self.max is None) == (self.per_core is None):
            raise ValueError("give exactly one of max and perCore")

    def find_mistakes(self) -> Iterable[tuple[str, str]]:
        if self.max_startup_time < 1:
            yield "maxStartupTime", "no pod counts for under a second; minutes are written as in 5m"


class StartupThrottle(Plugin[StartupThrottleArgs]):
    transient = True
    scores_on_request = True

    def __init__(self, args: StartupThrottleArgs) -> None:
        super().__init__(args)
        self._limits: dict[str, int] = {}
        self._starts: dict[str, dict[str, _Start]] = {}  # by node and UID
        self._workloads: dict[Hashable, dict[tuple[str, str], float]] = {}  # the same, as times

    def filter(self, pod: Pod, node: Node) -> str | None:
        if len(starting := self._starting(node)) < self._limits[node.name]:
            return None
        # A failing probe or a missing volume looks like a slow start, and must not stop others.
        # The pod that passes is not slow, so they pass one at a time.
        now, workload = self.now(), _workload(pod)
        if all(each.since + _SLOW <= now and each.workload != workload for each in starting):
            return None
        return "too many pods are starting"

    def score(self, pod: Pod, node: Node) -> float:
        return 100 * (1 - len(self._starting(node)) / self._limits[node.name])

    def figures(self, pod: Pod, node: Node) -> str:
        return f"{len(self._starting(node))} of {self._limits[node.name]} pods starting"

    tally = figures

    def node_added(self, node: Node) -> None:
        # Exact arithmetic: in floats, 0.29 per core on 100 cores rounds down to 28.
        by_cores = Fraction(str(self.args.per_core or 0)) * node.allocatable["cpu"] // 1000
        self._limits[node.name] = self.args.max or max(1, by_cores)
        self._starts[node.name] = {}

    def node_removed(self, node: Node) -> None:
        for uid in list(self._starts[node.name]):
            self._forget(uid, node)
        del self._limits[node.name], self._starts[node.name]

    def pod_added(self, pod: Pod, node: Node) -> None:
        if not (pod.ready or pod.failing or pod.terminating) and self.matches(pod):
            start = _Start(pod.scheduled or pod.created, _workload(pod))
            self._starts[node.name][pod.uid] = start
            self._workloads.setdefault(start.workload, {})[node.name, pod.uid] = start.since

    def pod_removed(self, pod: Pod, node: Node) -> None:
        self._forget(pod.uid, node)

    def shape(self, pod: Pod) -> Hashable:
        """Workloads fare alike until one has a slow start, which this foresees by some time."""
        times = self._workloads.get(workload := _workload(pod), {}).values()
        return workload if min(times, default=math.inf) + _SLOW / 2 <= self.now() else ()

    def expires(self, node: Node) -> float:
        now, ages = self.now(), (_SLOW, self.args.max_startup_time)
        times = (each.since + age for each in self._starting(node) for age in ages)
        return min((time for time in times if time > now), default=math.inf)

    def _starting(self, node: Node) -> list[_Start]:
        now, limit = self.now(), self.args.max_startup_time
        return [each for each in self._starts[node.name].values() if each.since + limit > now]

    def _forget(self, uid: str, node: Node) -> None:
        if start := self._starts[node.name].pop(uid, None):
            del self._workloads[start.workload][node.name, uid]
            if not self._workloads[start.workload]:
                del self._workloads[start.workload]


def _workload(pod: Pod) -> Hashable:
    return pod.namespace, pod.owner
