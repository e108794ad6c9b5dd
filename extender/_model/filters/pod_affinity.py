"""Required affinity and anti-affinity between pods. Terminating pods count, as they do there."""

from collections import defaultdict
from collections.abc import Iterator

from extender._model.filters.answer import Objection, no
from extender._model.filters.cluster import Cluster
from extender._model.filters.node_affinity import HOSTNAME, Expression
from extender._model.footprint import REQUIRED, PodTerm
from extender._model.node import Node
from extender._model.pod import Pod

_UNATTRACTED = no("the node does not match the pod's affinity to other pods")
_REPELLED = no("the pod's anti-affinity, or another pod's, rules the node out")


def affinity_terms(pod: Pod) -> list[PodTerm]:
    terms = (pod.spec.affinity.get("podAffinity") or {}).get(REQUIRED) or ()
    return [PodTerm.of(term, pod.namespace) for term in terms]


class PodAffinity:
    def __init__(self, pod: Pod, cluster: Cluster) -> None:
        self._closed: dict[str, set[str]] = defaultdict(set)  # this and the next by topology key
        for key, value in cluster.repelling(pod):
            self._closed[key].add(value)
        for term in pod.footprint.anti_affinity:
            for _, node in cluster.matching(term, but=pod.uid):
                if term.topology_key in node.labels:
                    self._closed[term.topology_key].add(node.labels[term.topology_key])

        terms = affinity_terms(pod)
        self._open: dict[str, set[str]] = {term.topology_key: set() for term in terms}
        self._follows_daemon = False
        for other, node in cluster.matching(terms[0], but=pod.uid) if terms else ():
            if all(cluster.matches(term, other) for term in terms[1:]):  # one pod must match all
                self._follows_daemon |= other.daemon
                for key in self._open.keys() & node.labels.keys():
                    self._open[key].add(node.labels[key])
        # Or a group that is attracted only to itself could never start.
        self._is_first = not any(self._open.values()) and all(
            cluster.matches(term, pod) for term in terms
        )

    def objections(self, node: Node) -> Iterator[Objection]:
        for key, values in self._open.items():
            if key not in node.labels or not (self._is_first or node.labels[key] in values):
                yield _UNATTRACTED
        for key, values in self._closed.items():
            if node.labels.get(key) in values:
                yield _REPELLED

    def open_domains(self) -> Iterator[Expression]:
        for key, values in self._open.items():
            if self._is_first or self._follows_daemon:  # a new node gets its own daemons
                yield {"key": key, "operator": "Exists"}
            else:
                yield {"key": key, "operator": "In", "values": sorted(values)}
        for key, values in sorted(self._closed.items()):
            if key != HOSTNAME:
                yield {"key": key, "operator": "NotIn", "values": sorted(values)}
