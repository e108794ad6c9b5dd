"""Only so many pods may be starting on a node at once."""

import math
from collections.abc import Hashable, Iterable
from fractions import Fraction
from typing import Annotated

from msgspec import Meta

from extender import Args, Duration, Node, Plugin, Pod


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
        self._deadlines: dict[str, dict[str, float]] = {}  # by node and UID: when it stops counting

    def filter(self, pod: Pod, node: Node) -> str | None:
        full = self._starting(node) >= self._limits[node.name]
        return "too many pods are starting" if full else None

    def score(self, pod: Pod, node: Node) -> float:
        return 100 * (1 - self._starting(node) / self._limits[node.name])

    def figures(self, pod: Pod, node: Node) -> str:
        return f"{self._starting(node)} of {self._limits[node.name]} pods starting"

    def node_added(self, node: Node) -> None:
        # Exact arithmetic: in floats, 0.29 per core on 100 cores rounds down to 28.
        by_cores = Fraction(str(self.args.per_core or 0)) * node.allocatable["cpu"] // 1000
        self._limits[node.name] = self.args.max or max(1, by_cores)
        self._deadlines[node.name] = {}

    def node_removed(self, node: Node) -> None:
        del self._limits[node.name], self._deadlines[node.name]

    def pod_added(self, pod: Pod, node: Node) -> None:
        if not pod.ready and self.matches(pod):
            deadline = (pod.scheduled or pod.created) + self.args.max_startup_time
            self._deadlines[node.name][pod.uid] = deadline

    def pod_removed(self, pod: Pod, node: Node) -> None:
        self._deadlines[node.name].pop(pod.uid, None)

    def shape(self, pod: Pod) -> Hashable:
        return ()

    def expires(self, node: Node) -> float:
        return min(self._deadlines_ahead(node), default=math.inf)

    def _starting(self, node: Node) -> int:
        return len(self._deadlines_ahead(node))

    def _deadlines_ahead(self, node: Node) -> list[float]:
        now = self.now()
        return [deadline for deadline in self._deadlines[node.name].values() if deadline > now]
