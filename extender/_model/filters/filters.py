"""All the filters together, for one pod."""

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from functools import cached_property

from extender._model.filters import node_affinity
from extender._model.filters.answer import Answer, Objection, no, unknown
from extender._model.filters.cluster import Cluster
from extender._model.filters.node_affinity import Expression, Terms, required_terms
from extender._model.filters.pod_affinity import PodAffinity, affinity_terms
from extender._model.filters.preferences import Preferences
from extender._model.filters.resources import port_conflicts, short_of
from extender._model.filters.spread import Spread, constraints_of
from extender._model.filters.volumes import Volumes
from extender._model.node import Node
from extender._model.pod import Pod

_FULL = no("the node lacks the resources for the pod")
_GATED = unknown("the pod has a scheduling gate")
_DEVICES = unknown("the pod has a device claim")
_UNCOUNTED = unknown("a pod on the node is unreadable or unreachable")
_NOMINATED = unknown("another pod is nominated for the node")


def depends_on_other_pods(pod: Pod) -> bool:
    """Whether it has required pod affinity, anti-affinity or spread constraints of its own."""
    return bool(pod.footprint.anti_affinity or affinity_terms(pod) or constraints_of(pod))


def wishes_of(pod: Pod) -> Hashable:
    """Equal for pods that get equal answers. The replicas of a workload are taken to be alike."""
    spec = pod.spec
    own = pod.requests, pod.tolerations, pod.priority, pod.footprint, pod.scheduler_name
    places = spec.node_selector, spec.affinity, spec.topology_spread_constraints, spec.claims
    return pod.namespace, pod.owner or pod.labels, *own, *places, spec.scheduling_gates


class Filters:
    """For a pod with its whole spec, which never counts against itself, wherever it is placed.

    It works out what it needs at first use, and so is valid only until the cluster changes.
    """

    def __init__(
        self,
        pod: Pod,
        cluster: Cluster,
        ignored_resources: Container[str],
        volume_terms: Sequence[Terms] | None,
        attach_limit: Callable[[str], float],
    ) -> None:
        self._pod, self._cluster, self._ignored = pod, cluster, ignored_resources
        self._terms = required_terms(pod)
        self._volumes = Volumes(pod, volume_terms, attach_limit)

    def prepare(self) -> Iterator[None]:
        """Optional short steps that spare the first answer a look at every pod of the cluster."""
        peers = (each.peers for each in constraints_of(self._pod))
        for term in *self._pod.footprint.anti_affinity, *affinity_terms(self._pod)[:1], *peers:
            yield from self._cluster.prepare(term)

    def answer(self, node: Node) -> Answer:
        found = self._strongest(node)
        return found.answer if found else Answer.YES

    def objection(self, node: Node) -> str | None:
        """Why the answer is not yes."""
        found = self._strongest(node)
        return found.text if found else None

    @cached_property
    def preferences(self) -> Preferences:
        return Preferences(self._pod, self._cluster)

    def open_domains(self) -> list[Expression]:
        """What affinity and spread demand of a new node's labels, as a placeholder has no peers.

        `In` without values, or with host names, means that no new node would do.
        """
        return [*self._affinity.open_domains(), *self.spread.open_domains()]

    def relies_on(self, node: Node, other: Pod) -> bool:
        """Whether the node may pass only because the other pod is where it is.

        Unlike the rest, this stays valid while pods come and go.
        """
        matches, home = self._cluster.matches, self._cluster.nodes.get(other.node_name)
        terms = affinity_terms(self._pod)
        return bool(terms and all(matches(term, other) for term in terms)) or any(
            matches(each.peers, other)
            and node.labels.get(key := each.peers.topology_key) != (home and home.labels.get(key))
            for each in constraints_of(self._pod)
        )

    def _strongest(self, node: Node) -> Objection | None:
        doubt = None
        for objection in self._objections(self._cluster.nodes.get(node.name, node)):
            if objection.answer is Answer.NO:
                return objection
            doubt = doubt or objection
        return doubt

    def _objections(self, node: Node) -> Iterator[Objection]:
        pod, cluster = self._pod, self._cluster
        yield from node_affinity.objections(pod, self._terms, node)
        counted = cluster.pods.get(pod.uid)
        own = counted if counted and counted.node_name == node.name else None
        if any(short_of(pod, node, self._ignored, own)):
            yield _FULL
        if pod.footprint.host_ports:
            yield from port_conflicts(pod, node)
        yield from self._volumes.objections(node)
        yield from self._affinity.objections(node)
        yield from self.spread.objections(node)
        if pod.spec.scheduling_gates:
            yield _GATED
        if pod.footprint.devices:
            yield _DEVICES
        if node.name in cluster.undecodable or node.name in cluster.dead:
            yield _UNCOUNTED
        if node.name in self._promised:
            yield _NOMINATED

    @cached_property
    def _affinity(self) -> PodAffinity:
        return PodAffinity(self._pod, self._cluster)

    @cached_property
    def spread(self) -> Spread:
        return Spread(self._pod, self._cluster)

    @cached_property
    def _promised(self) -> set[str]:
        """The nodes on which kube-scheduler counts a nominated pod that we do not."""
        return {
            other.nominated_node
            for uid, other in self._cluster.nominated.items()
            if other.priority >= self._pod.priority and uid != self._pod.uid
            if uid not in self._cluster.pods
        }
