"""Limits may add up to only so many times a node's allocatable."""

from collections.abc import Hashable, Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Literal

from msgspec import Meta

from extender import Args, Node, Plugin, Pod, format_amount
from extender._plugins.resource_names import check_resource_names, resource_name_mistake

# Without a limit, a container can use all of these, and none of any other resource.
_UNBOUNDED = ("cpu", "memory", "ephemeral-storage")
_LEAST_PERCENTAGE = 50  # nobody means such a multiple


class LimitsOvercommitArgs(Args):
    ratios: Annotated[dict[str, Annotated[float, Meta(gt=0, le=1000)]], Meta(min_length=1)]
    missing_limit: Literal["request", "zero", "node"] = "request"

    def __post_init__(self) -> None:
        check_resource_names(self.ratios)

    def find_mistakes(self) -> Iterable[tuple[str, str]]:
        for name, ratio in self.ratios.items():
            field = f"ratios.{name}"
            if problem := resource_name_mistake(name):
                yield field, problem
            elif name == "pods":
                yield field, "no container has a limit of pods; GroupCap caps their number"
            elif ratio >= _LEAST_PERCENTAGE:
                yield (
                    field,
                    f"it is a multiple of allocatable; {ratio:g}% is written {ratio / 100:g}",
                )


class LimitsOvercommit(Plugin[LimitsOvercommitArgs]):
    scores_on_request = True

    def __init__(self, args: LimitsOvercommitArgs) -> None:
        super().__init__(args)
        self._ceilings: dict[str, dict[str, int]] = {}  # by node and resource
        self._room: dict[str, dict[str, int]] = {}  # what is left below the ceiling
        self._shared_ceilings = lru_cache(maxsize=64)(self._ceilings_for)  # by a pool's nodes

    def filter(self, pod: Pod, node: Node) -> str | None:
        limits = self._limits(pod, node)
        for name, room in self._room[node.name].items():
            # A pod that adds nothing to a resource cannot be what overcommits it.
            if (limit := limits[name]) and limit > room:
                return f"{name} limits would be overcommitted"
        return None

    def score(self, pod: Pod, node: Node) -> float:
        room, limits, least = self._room[node.name], self._limits(pod, node), 1.0
        for name, ceiling in self._ceilings[node.name].items():
            if ceiling and (left := (room[name] - limits[name]) / ceiling) < least:
                least = left
        return 100 * least

    def figures(self, pod: Pod, node: Node) -> str:
        return ", ".join(
            f"{name} limits {format_amount(name, ceiling - self._room[node.name][name])}"
            f" + {format_amount(name, self._limits(pod, node)[name])}"
            f" of {format_amount(name, ceiling)}"
            for name, ceiling in self._ceilings[node.name].items()
        )

    def tally(self, pod: Pod, node: Node) -> str:
        return ", ".join(
            f"{name} limits {format_amount(name, ceiling - room)} of {format_amount(name, ceiling)}"
            for name, ceiling in self._ceilings[node.name].items()
            if (room := self._room[node.name][name]) < 0
        )

    def node_added(self, node: Node) -> None:
        self._ceilings[node.name] = self._shared_ceilings(node.allocatable)
        self._room[node.name] = dict(self._ceilings[node.name])

    def node_removed(self, node: Node) -> None:
        del self._room[node.name], self._ceilings[node.name]

    def pod_added(self, pod: Pod, node: Node) -> None:
        room, limits = self._room[node.name], self._limits(pod, node)
        for name in room:
            room[name] -= limits[name]

    def pod_removed(self, pod: Pod, node: Node) -> None:
        room, limits = self._room[node.name], self._limits(pod, node)
        for name in room:
            room[name] += limits[name]

    def shape(self, pod: Pod) -> Hashable:
        return pod.limits, pod.limits_or_requests, pod.limited

    def _ceilings_for(self, allocatable: Mapping[str, int]) -> dict[str, int]:
        ratios = self.args.ratios.items()
        return {name: int(Fraction(str(ratio)) * allocatable[name]) for name, ratio in ratios}

    def _limits(self, pod: Pod, node: Node) -> Mapping[str, int]:
        if self.args.missing_limit == "request":
            return pod.limits_or_requests
        if self.args.missing_limit == "zero":
            return pod.limits
        return {
            name: node.allocatable[name]
            if name in _UNBOUNDED and name not in pod.limited
            else pod.limits[name]
            for name in self.args.ratios
        }
