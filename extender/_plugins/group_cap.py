"""A node, a zone or any other domain may hold only so many pods of a group."""

from collections.abc import Hashable, Iterable
from typing import Annotated

from msgspec import Meta

from extender import Args, Node, Plugin, Pod, label_key_mistake

_NAMESPACE = "metadata.namespace"


class GroupCapArgs(Args):
    max: Annotated[int, Meta(ge=0)]
    topology_key: Annotated[str, Meta(min_length=1)] | None = None
    group_by: tuple[str, ...] = ()
    count_terminating: bool = True

    def find_mistakes(self) -> Iterable[tuple[str, str]]:
        if self.topology_key and (problem := label_key_mistake(self.topology_key, "node")):
            yield "topologyKey", problem
        for index, key in enumerate(self.group_by):
            if key == _NAMESPACE:
                continue
            if key.lower() in ("namespace", "kubernetes.io/metadata.name"):
                yield f"groupBy[{index}]", "a pod's namespace is written metadata.namespace"
            elif problem := label_key_mistake(key, "pod"):
                yield f"groupBy[{index}]", problem
            elif key.lower().startswith(("metadata.", "spec.")) and "/" not in key:
                problem = f"{key!r} is a field, not a label; the only field allowed is {_NAMESPACE}"
                yield f"groupBy[{index}]", problem


class GroupCap(Plugin[GroupCapArgs]):
    scores_on_request = True

    def __init__(self, args: GroupCapArgs) -> None:
        super().__init__(args)
        self._counts: dict[Hashable, int] = {}  # by domain and group, leaving nodes left out

    def filter(self, pod: Pod, node: Node) -> str | None:
        if self.domain(node) is None:
            return f"node has no label {self.args.topology_key}"
        return "the group is at its cap" if self._count(pod, node) >= self.args.max else None

    def score(self, pod: Pod, node: Node) -> float:
        return 100 * (1 - self._count(pod, node) / (self.args.max or 1))

    def figures(self, pod: Pod, node: Node) -> str | None:
        if (domain := self.domain(node)) is None:
            return None
        labels = ",".join(map("=".join, zip(self.args.group_by, self.shape(pod), strict=True)))
        group = f" with {labels}" if labels else ""
        place = f" in {domain}" if self.args.topology_key else ""
        return f"{self._count(pod, node)} of {self.args.max} pods{group}{place}"

    tally = figures

    def pod_added(self, pod: Pod, node: Node) -> None:
        if not node.leaving and self._is_counted(pod):
            key = self.domain(node), self.shape(pod)
            self._counts[key] = self._counts.get(key, 0) + 1

    def pod_removed(self, pod: Pod, node: Node) -> None:
        if not node.leaving and self._is_counted(pod):
            key = self.domain(node), self.shape(pod)
            if remaining := self._counts.pop(key) - 1:
                self._counts[key] = remaining

    def shape(self, pod: Pod) -> tuple[str, ...]:
        keys = self.args.group_by
        return tuple([pod.namespace if k == _NAMESPACE else pod.labels.get(k, "") for k in keys])

    def domain(self, node: Node) -> str | None:
        key = self.args.topology_key
        return node.name if key is None else node.labels.get(key)

    def _count(self, pod: Pod, node: Node) -> int:
        group = self.shape(pod)
        count = self._counts.get((self.domain(node), group), 0)
        if node.leaving:  # its pods make way for replacements elsewhere, but not on itself
            count += sum(self._is_counted(p) and self.shape(p) == group for p in node.pods)
        return count

    def _is_counted(self, pod: Pod) -> bool:
        return self.matches(pod) and (self.args.count_terminating or not pod.terminating)
