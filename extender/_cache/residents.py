"""The pods that name one node, whether or not that node is known."""

from collections import Counter
from types import MappingProxyType

import msgspec

from extender._model.node import Node
from extender._model.pod import Pod


class Residents:
    __slots__ = ("limits", "pods", "requests")

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.requests: Counter[str] = Counter()
        self.limits: Counter[str] = Counter()

    def add(self, pod: Pod) -> None:
        self.pods[pod.uid] = pod
        self._charge(pod, 1)

    def remove(self, pod: Pod) -> None:
        del self.pods[pod.uid]
        self._charge(pod, -1)

    def view(self, node: Node) -> Node:
        """The node as plugins see it, with read-only views that follow these residents."""
        return msgspec.structs.replace(
            node,
            pods=self.pods.values(),
            requests=MappingProxyType(self.requests),
            limits=MappingProxyType(self.limits),
        )

    def _charge(self, pod: Pod, sign: int) -> None:
        for totals, amounts in (self.requests, pod.requests), (self.limits, pod.limits):
            for resource, amount in amounts.items():
                if total := totals.get(resource, 0) + sign * amount:
                    totals[resource] = total
                else:  # or the keys would depend on which pods have come and gone
                    totals.pop(resource, None)
