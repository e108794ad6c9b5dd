"""Requests must fit in allocatable, less headroom."""

from collections.abc import Hashable, Iterable
from typing import Annotated, Literal

from msgspec import Meta

from extender import Args, Node, Plugin, Pod, format_amount
from extender._plugins.portion import Portion
from extender._plugins.resource_names import check_resource_names, resource_name_mistake

_ALWAYS_LISTED = ("cpu", "memory", "ephemeral-storage")


class ResourceFitArgs(Args):
    only_for_scores = frozenset({"strategy", "resources"})

    strategy: Literal["LeastAllocated", "MostAllocated"] = "LeastAllocated"
    headroom: dict[str, Portion] = {}
    ignored_resources: frozenset[str] = frozenset()
    resources: (
        Annotated[dict[str, Annotated[int, Meta(ge=1, le=100)]], Meta(min_length=1)] | None
    ) = None

    def __post_init__(self) -> None:
        check_resource_names([*self.headroom, *self.ignored_resources, *(self.resources or ())])

    def find_mistakes(self) -> Iterable[tuple[str, str]]:
        for name, portion in self.headroom.items():
            if problem := resource_name_mistake(name) or portion.mistake(name):
                yield f"headroom.{name}", problem
            elif name in self.ignored_resources:
                yield f"headroom.{name}", "it is never kept free, as ignoredResources has it too"
        for field, names in (
            ("ignoredResources", self.ignored_resources),
            ("resources", self.resources),
        ):
            for name in sorted(names or ()):
                if problem := resource_name_mistake(name):
                    yield f"{field}.{name}", problem


class ResourceFit(Plugin[ResourceFitArgs]):
    scores_on_request = True

    def __init__(self, args: ResourceFitArgs) -> None:
        super().__init__(args)
        self.redundant = not args.headroom

    def filter(self, pod: Pod, node: Node) -> str | None:
        if (resource := self._short_of(pod, node)) is None:
            return None
        return "too many pods" if resource == "pods" else f"insufficient {resource}"

    def score(self, pod: Pod, node: Node) -> float:
        weights = self._weights(pod, node)
        used = sum(weight * self._used(name, pod, node) for name, weight in weights.items())
        used *= 100 / (sum(weights.values()) or 1)
        return used if self.args.strategy == "MostAllocated" else 100 - used

    def figures(self, pod: Pod, node: Node) -> str:
        short_of = self._short_of(pod, node)
        if short_of == "pods":
            return f"{len(node.pods)} of {self._usable('pods', node)} pods"
        return ", ".join(
            f"{name} requests {format_amount(name, node.requests[name])}"
            f" + {format_amount(name, pod.requests[name])}"
            f" of {format_amount(name, self._usable(name, node))}"
            for name in ([short_of] if short_of else self.args.resources or ["cpu", "memory"])
        )

    def tally(self, pod: Pod, node: Node) -> str:
        used = {name: node.requests[name] for name in sorted(pod.requests)} | {
            "pods": len(node.pods)
        }
        return ", ".join(
            f"{name} {format_amount(name, amount)} of {format_amount(name, usable)}"
            for name, amount in used.items()
            if node.allocatable[name] and amount > (usable := self._usable(name, node))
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
            # Something else may supply what the node does not list, such as a DeviceClass, and
            # kube-scheduler has judged that. It also keeps invented names out of our reasons.
            if not node.allocatable[name] and name not in _ALWAYS_LISTED:
                continue
            free = max(0, self._usable(name, node) - node.requests[name])
            if amount > free and name not in ignored:
                return name
        return None

    def _weights(self, pod: Pod, node: Node) -> dict[str, int]:
        """As in kube-scheduler, a device counts only for the pods that ask for it."""
        if self.args.resources is None:
            return {"cpu": 1, "memory": 1}
        return {
            name: weight
            for name, weight in self.args.resources.items()
            if node.allocatable[name] and (pod.requests[name] or "/" not in name)
        }

    def _usable(self, resource: str, node: Node) -> int:
        allocatable = node.allocatable[resource]
        headroom = self.args.headroom.get(resource)
        return max(0, allocatable - headroom.of(resource, allocatable)) if headroom else allocatable

    def _used(self, resource: str, pod: Pod, node: Node) -> float:
        wanted = node.requests[resource] + pod.requests[resource]
        if resource == "pods":
            wanted = len(node.pods) + 1
        usable = self._usable(resource, node)
        return wanted / usable if wanted < usable else 1
