"""The class that every rule is written on, the built-in ones included."""

import math
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from extender._framework.args import Args
from extender._model.node import Node
from extender._model.pod import Pod

A = TypeVar("A", bound=Args)


async def _no_cluster(api_version: str, plural: str) -> list[dict[str, Any]]:
    raise RuntimeError("there is no API server to list from")


@dataclass
class Handle:
    """What the framework lends to a plugin."""

    now: Callable[[], float] = time.time
    matches: Callable[[Pod], bool] = lambda pod: True
    list_objects: Callable[[str, str], Awaitable[list[dict[str, Any]]]] = _no_cluster


class Plugin(Generic[A]):
    """Override what the rule needs. Verdicts and hooks are synchronous and do no I/O."""

    _handle = Handle()

    def __init__(self, args: A) -> None:
        self.args = args

    # Verdicts. They are asked only about the pods and nodes that the rule's `match` selects.

    def filter(self, pod: Pod, node: Node) -> str | None:
        """Why the pod may not go on the node, or None if it may.

        Keep the text constant: kube-scheduler retries a pod whenever its reason changes.
        """
        return None

    def score(self, pod: Pod, node: Node) -> float:
        """From 0 to 100, higher being better."""
        return 100

    def figures(self, pod: Pod, node: Node) -> str | None:
        """The numbers behind the verdict, for logs, Events and `extender explain`."""
        return None

    # Hooks, for keeping counts. They see every pod of the selected nodes, reservations included.
    # An update is a removal and then an addition. A node comes before its pods and goes after.

    def node_added(self, node: Node) -> None:
        """Raising rejects the node until its next update."""

    def node_removed(self, node: Node) -> None:
        """Undo `node_added`."""

    def pod_added(self, pod: Pod, node: Node) -> None:
        """Raising makes this rule refuse the node's domain until the pod changes or goes."""

    def pod_removed(self, pod: Pod, node: Node) -> None:
        """Undo `pod_added`."""

    # Promises that let verdicts be remembered, which matters from about a thousand nodes.

    def shape(self, pod: Pod) -> Hashable | None:
        """All that the verdicts read from the candidate. With None, nothing is remembered.

        A verdict is reused for an equal shape until a pod or node in its domain changes, a feed
        changes, or it expires.
        """
        return None

    def domain(self, node: Node) -> Hashable:
        """Nodes with an equal domain get equal verdicts, which depend on no other domain."""
        return node.name

    def expires(self, node: Node) -> float:
        """The time at which the clock alone may change the node's verdicts."""
        return math.inf

    # Services, available once `__init__` has returned.

    def now(self) -> float:
        """Unix time. Tests can set it."""
        return self._handle.now()

    def matches(self, pod: Pod) -> bool:
        """Whether the rule's `match` selects the pod."""
        return self._handle.matches(pod)

    async def list_objects(self, api_version: str, plural: str) -> list[dict[str, Any]]:
        """List a resource with the extender's credentials. For the function of a polled feed."""
        return await self._handle.list_objects(api_version, plural)


def overrides(plugin: type[Plugin[Any]], method: str) -> bool:
    return getattr(plugin, method) is not getattr(Plugin, method)
