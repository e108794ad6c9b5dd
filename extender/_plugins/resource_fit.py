"""Requests must fit in allocatable, less headroom."""

from collections.abc import Hashable
from typing import Literal

from extender import Args, Node, Plugin, Pod, format_amount
from extender._plugins.portion import Portion
from extender._plugins.resource_names import check_resource_names


class ResourceFitArgs(Args):
    strategy: Literal["LeastAllocated", "MostAllocated"] = "LeastAllocated"
    headroom: dict[str, Portion] = {}
    ignored_resources: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        check_resource_names([*self.headroom, *self.ignored_resources])


class ResourceFit(Plugin[ResourceFitArgs]):
    def filter(self, pod: Pod, node: Node) -> str | None:
        if (resource := self._short_of(pod, node)) is None:
            return None
        if resource == "pods":
            return "too many pods"
        # Pod authors can invent resources, and reasons must come from a small set.
        return f"insufficient {resource if resource in node.allocatable else 'resources'}"

    def score(self, pod: Pod, node: Node) -> float:
        used = 50 * (self._used("cpu", pod, node) + self._used("memory", pod, node))
        return used if self.args.strategy == "MostAllocated" else 100 - used

    def figures(self, pod: Pod, node: Node) -> str:
        short_of = self._short_of(pod, node)
        if short_of == "pods":
            return f"{len(node.pods)} of {self._usable('pods', node)} pods"
        return ", ".join(
            f"{name} requests {format_amount(name, node.requests[name])}"
            f" + {format_amount(name, pod.requests[name])}"
            f" of {format_amount(name, self._usable(name, node))}"
            for name in ([short_of] if short_of else ["cpu", "memory"])
        )

    def shape(self, pod: Pod) -> Hashable:
        return pod.requests

    def _short_of(self, pod: Pod, node: Node) -> str | None:
        ignored = self.args.ignored_resources
        if len(node.pods) >= self._usable("pods", node) and "pods" not in ignored:
            return "pods"
        # As in kube-scheduler, only what the pod asks for can be short. Sorted, so that equal
        # shapes get equal reasons.
        for name, amount in sorted(pod.requests.items()):
            free = max(0, self._usable(name, node) - node.requests[name])
            if amount > free and name not in ignored:
                return name
        return None

    def _usable(self, resource: str, node: Node) -> int:
        allocatable = node.allocatable[resource]
        headroom = self.args.headroom.get(resource)
        return max(0, allocatable - headroom.of(resource, allocatable)) if headroom else allocatable

    def _used(self, resource: str, pod: Pod, node: Node) -> float:
        wanted, usable = (
            node.requests[resource] + pod.requests[resource],
            self._usable(resource, node),
        )
        return wanted / usable if wanted < usable else 1
