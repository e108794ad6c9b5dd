"""What a pod would rather have. kube-scheduler weighs these together; here they go in order."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from extender._model.filters.cluster import Cluster
from extender._model.filters.node_affinity import matches_terms
from extender._model.filters.spread import constraints_of
from extender._model.footprint import PodTerm
from extender._model.node import Node
from extender._model.pod import Pod

Distaste = tuple[int, int, float]
_Weights = Mapping[str, Counter[str]]  # by topology key and domain


class Preferences:
    def __init__(self, pod: Pod, cluster: Cluster) -> None:
        self._pod, self._cluster = pod, cluster
        self._attraction = self._weigh(
            (PodTerm.of(each["podAffinityTerm"], pod.namespace), sign * each["weight"])
            for kind, sign in (("podAffinity", 1), ("podAntiAffinity", -1))
            for each in self._preferred(kind)
        )
        self._peers = self._weigh((each.peers, 1) for each in constraints_of(pod, "ScheduleAnyway"))

    def distaste(self, node: Node) -> Distaste:
        """Soft taints that it does not tolerate, then its affinities, and then its spread."""
        taints = sum(not self._pod.tolerates([taint]) for taint in node.taints)
        terms = self._preferred("nodeAffinity")
        liking = sum(each["weight"] for each in terms if matches_terms([each["preference"]], node))
        is_spread = self._peers.keys() <= node.labels.keys()
        peers = _weight_at(node, self._peers) if is_spread else float("inf")
        return taints, -liking - _weight_at(node, self._attraction), peers

    def _preferred(self, kind: str) -> Iterable[Mapping[str, Any]]:
        affinity = self._pod.spec.affinity.get(kind) or {}
        return affinity.get("preferredDuringSchedulingIgnoredDuringExecution") or ()

    def _weigh(self, terms: Iterable[tuple[PodTerm, int]]) -> _Weights:
        weights: dict[str, Counter[str]] = defaultdict(Counter)
        for term, weight in terms:
            by_domain = weights[term.topology_key]
            for _, node in self._cluster.matching(term, but=self._pod.uid):
                if term.topology_key in node.labels:
                    by_domain[node.labels[term.topology_key]] += weight
        return weights


def _weight_at(node: Node, weights: _Weights) -> int:
    return sum(each[node.labels[key]] for key, each in weights.items() if key in node.labels)
