"""The class that every rule is written on, the built-in ones included."""

import math
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from extender._framework.args import Args
from extender._manifests import Manifest
from extender._model.node import Node
from extender._model.pod import Pod

A = TypeVar("A", bound=Args)


class Gauge(NamedTuple):
    """A sample of the metric `extender_plugin_<name>`. Labels must come from a small set."""

    name: str
    meaning: str
    value: float
    labels: Mapping[str, str] = {}
    foreign: bool = False
    """It stands in for another program's metric: it gets no prefix, and no standby exports it."""


class Objects:
    """A plugin's way to the API server."""

    async def list(self, api_version: str, plural: str) -> list[Manifest]:
        raise RuntimeError("there is no API server to list from")

    async def get(
        self, api_version: str, plural: str, namespace: str, name: str
    ) -> Manifest | None:
        raise RuntimeError("there is no API server to read from")

    async def patch(
        self, api_version: str, plural: str, namespace: str, name: str, patch: Mapping[str, Any]
    ) -> Manifest | None:
        raise RuntimeError("there is no API server to write to")


@dataclass
class Handle:
    """What the framework lends to a plugin."""

    now: Callable[[], float] = time.time
    matches: Callable[[Pod], bool] = lambda pod: True
    warn: Callable[[Pod | Node, str, str], None] = lambda subject, reason, message: None
    actual_pod: Callable[[str, Node], Pod | None] = lambda key, node: None
    objects: Objects = Objects()  # noqa: RUF009


class Plugin(Generic[A]):
    """Override what the rule needs. Verdicts and hooks are synchronous and do no I/O."""

    transient: ClassVar[bool] = False
    """It refuses for conditions that pass by themselves, so nobody is ever evicted for it."""

    redundant: bool = False
    """It refuses only what kube-scheduler does, so its pods need no protection from scale-down."""

    scores_on_request: ClassVar[bool] = False
    """An enforced rule scores only if it has a `weight`, a `shortlist` or the argument `strategy`.

    Set it if the plugin is there to refuse: a score outweighs the pod's own soft preferences.
    """

    unadvertised_resources: frozenset[str] = frozenset()
    """Resources that pods request from it and no node lists, which kube-scheduler must ignore.

    Set it in `__init__` if they depend on the arguments.
    """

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

    def picks_node(self, pod: Pod) -> bool:
        """Whether the pod goes to the best-scored node, though the rule has no `shortlist`.

        The pod's soft preferences still count, and nodes that score 100 are left to kube-scheduler.
        A plugin that overrides this scores no other pod, unless its rule has a `weight` or a
        `shortlist`.
        """
        return False

    def figures(self, pod: Pod, node: Node) -> str | None:
        """The numbers behind the verdict, for logs, Events and `extender explain`."""
        return None

    def filter_placed(self, pod: Pod, node: Node) -> str | None:
        """Why a pod that is on the node breaks the rule. It is lifted out for the question.

        Override it if `filter` also refuses for what matters only on arrival.
        """
        return self.filter(pod, node)

    def tally(self, pod: Pod, node: Node) -> str | None:
        """The numbers behind a breach. Unlike a candidate, this pod is counted on the node."""
        return None

    @staticmethod
    def keeps(pod: Pod) -> Collection[str]:
        """The fields of `pod.spec` that the plugin reads once this pod is placed."""
        return ()

    # Binding. None of these is called for a rule in audit.

    def allocate(self, pod: Pod, node: Node) -> Mapping[str, str]:
        """Annotations that record what the pod gets on a node that `filter` has passed.

        It must change nothing, as it also runs for holds and what-ifs. The hooks see the
        annotations at once, and the Binding stores them.
        """
        return {}

    async def pre_bind(self, pod: Pod, node: Node) -> Mapping[str, str] | None:
        """Write what must precede the Binding, such as a lock. Raising fails the bind.

        The pod has its allocation. The result is labels, to be put on it before the Binding.
        """
        return None

    async def undo_pre_bind(self, pod: Pod, node: Node) -> None:
        """Undo as much of `pre_bind` as was done. The Binding can no longer commit."""

    # For pods that cannot run without an allocation. Asked whatever the rule's `match` and mode.

    def needs_allocation(self, pod: Pod) -> bool:
        """Whether the pod asks for what this plugin allocates."""
        return False

    def filter_unallocated(self, pod: Pod, node: Node) -> str | None:
        """Why such a pod may not go on a node where no rule of this plugin would allocate."""
        return None

    # Hooks, for keeping counts. They see every pod of the selected nodes, reservations included.
    # An update is a removal and then an addition. A node comes before its pods and goes after.

    def node_added(self, node: Node) -> None:
        """Raising makes this rule refuse the node until its next update."""

    def node_removed(self, node: Node) -> None:
        """Undo `node_added`."""

    def pod_added(self, pod: Pod, node: Node) -> None:
        """Raising makes this rule refuse the node's domain until the pod changes or goes."""

    def pod_removed(self, pod: Pod, node: Node) -> None:
        """Undo `pod_added`."""

    # Counting across nodes.

    def group(self, pod: Pod) -> Hashable | None:
        """The pods that count against this one wherever they run are those of an equal group.

        It is asked of candidates and of placed pods, and may read the pod and the feeds alone.
        """
        return None

    def outside_pod_added(self, pod: Pod, node: Node) -> None:
        """`pod_added` for a node that the rule does not select, if the plugin has groups."""

    def outside_pod_removed(self, pod: Pod, node: Node) -> None:
        """Undo `outside_pod_added`."""

    # Making room.

    def victim_cost(self, pod: Pod) -> float:
        """What is lost by evicting a placed pod, from 0. Of equal priority, the cheapest go."""
        return 0

    def fresh_node(self, node: Node) -> Node:
        """The node with the annotations and allocatable that a new one of its kind would have."""
        return node

    # Promises that let verdicts be remembered, which matters from about a thousand nodes.

    def shape(self, pod: Pod) -> Hashable | None:
        """All that the verdicts read from the candidate. With None, nothing is remembered.

        A verdict is reused for an equal shape until a pod or node in its domain changes, a pod
        of the candidate's group changes, a feed changes, or it expires.
        """
        return None

    def domain(self, node: Node) -> Hashable:
        """Nodes with an equal domain get equal verdicts, which depend on no other domain."""
        return node.name

    def expires(self, node: Node) -> float:
        """The time at which the clock alone may change the node's verdicts."""
        return math.inf

    # What operators see.

    def report(self) -> Iterable[Mapping[str, str | float]]:
        """The rows of a table for `extender status`."""
        return ()

    def report_groups(self) -> Iterable[Mapping[str, str | float]]:
        """The rows of a second table, about groups of pods."""
        return ()

    def usage(self, node: Node) -> Mapping[str, tuple[float, float]]:
        """The use and the capacity of each resource for which the node's own counts mislead."""
        return {}

    def gauges(self) -> Iterable[Gauge]:
        """Samples for /metrics."""
        return ()

    # Services, available once `__init__` has returned.

    def now(self) -> float:
        """Unix time. Tests can set it."""
        return self._handle.now()

    def matches(self, pod: Pod) -> bool:
        """Whether the rule's `match` selects the pod."""
        return self._handle.matches(pod)

    def actual_pod(self, key: str, node: Node) -> Pod | None:
        """The pod `namespace/name`, if it is really bound to the node or is pending.

        Unlike `node.pods`, it ignores reservations, holds and the evictions that are tried out.
        """
        return self._handle.actual_pod(key, node)

    def warn(self, subject: Pod | Node, reason: str, message: str) -> None:
        """Write a Warning Event in the background. A repeat within an hour is dropped.

        A hook may call it: nothing is written while the extender only tries a change out.
        """
        self._handle.warn(subject, reason, message)

    async def list_objects(self, api_version: str, plural: str) -> list[dict[str, Any]]:
        """List a resource with the extender's credentials. For the function of a polled feed."""
        return await self._handle.objects.list(api_version, plural)

    async def get_object(
        self, api_version: str, plural: str, name: str, namespace: str = ""
    ) -> dict[str, Any] | None:
        """Read an object, uncached. None means that it does not exist."""
        return await self._handle.objects.get(api_version, plural, namespace, name)

    async def patch_object(
        self,
        api_version: str,
        plural: str,
        name: str,
        patch: Mapping[str, Any],
        namespace: str = "",
    ) -> dict[str, Any] | None:
        """Apply a merge patch. None means that the object is gone, or that the patch conflicts."""
        return await self._handle.objects.patch(api_version, plural, namespace, name, patch)


def overrides(plugin: type[Plugin[Any]], method: str) -> bool:
    return getattr(plugin, method) is not getattr(Plugin, method)
