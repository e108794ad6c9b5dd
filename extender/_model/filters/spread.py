"""Topology spread constraints of the kind `DoNotSchedule`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from extender._model.filters.answer import Objection, no
from extender._model.filters.cluster import Cluster
from extender._model.filters.node_affinity import (
    HOSTNAME,
    Expression,
    required_terms,
    selects,
    tolerates,
)
from extender._model.footprint import PodTerm
from extender._model.node import Node
from extender._model.pod import Pod

_UNLABELLED = no("the node lacks a label that the pod is spread over")
_SKEWED = no("the pod would exceed the skew of a spread constraint")


class Constraint(NamedTuple):
    peers: PodTerm
    max_skew: int
    min_domains: int
    honours_affinity: bool
    honours_taints: bool


def constraints_of(pod: Pod, kind: str = "DoNotSchedule") -> list[Constraint]:
    return [
        Constraint(
            PodTerm(each.get("topologyKey", ""), _selector(each, pod), (pod.namespace,), None),
            each.get("maxSkew", 1),
            each.get("minDomains") or 1,
            honours_affinity=each.get("nodeAffinityPolicy") != "Ignore",
            honours_taints=each.get("nodeTaintsPolicy") == "Honor",
        )
        for each in pod.spec.topology_spread_constraints
        if each.get("whenUnsatisfiable") == kind
    ]


class Spread:
    """A still picture, which takes a look at every node to make."""

    def __init__(self, pod: Pod, cluster: Cluster) -> None:
        constraints = constraints_of(pod)
        keys = {each.peers.topology_key for each in constraints}
        nodes = [n for n in cluster.nodes.values() if keys <= n.labels.keys()] if keys else []
        self._full = {c.peers.topology_key: _full(pod, c, nodes, cluster) for c in constraints}

    def objections(self, node: Node) -> Iterator[Objection]:
        for key, full in self._full.items():
            if key not in node.labels:
                yield _UNLABELLED
            elif node.labels[key] in full:
                yield _SKEWED

    def open_domains(self) -> Iterator[Expression]:
        for key, full in self._full.items():
            if key != HOSTNAME:
                yield {"key": key, "operator": "Exists"}
                if full:
                    yield {"key": key, "operator": "NotIn", "values": sorted(full)}


def _full(pod: Pod, constraint: Constraint, nodes: list[Node], cluster: Cluster) -> set[str]:
    """The domains in which the pod would exceed the skew."""
    key, selector, terms = (
        constraint.peers.topology_key,
        pod.spec.node_selector,
        required_terms(pod),
    )
    if constraint.honours_affinity and (selector or terms):
        nodes = [node for node in nodes if selects(selector, terms, node)]
    if constraint.honours_taints:
        nodes = [node for node in nodes if tolerates(pod, node)]
    domains = {node.name: node.labels[key] for node in nodes}
    counts = dict.fromkeys(domains.values(), 0)
    for other, node in cluster.matching(constraint.peers, but=pod.uid):
        if node.name in domains and not other.terminating:
            counts[domains[node.name]] += 1
    fewest = min(counts.values()) if len(counts) >= constraint.min_domains else 0
    most = fewest + constraint.max_skew - cluster.matches(constraint.peers, pod)
    return {value for value, count in counts.items() if count > most}


def _selector(constraint: Mapping[str, Any], pod: Pod) -> Mapping[str, Any] | None:
    if (selector := constraint.get("labelSelector")) is None:
        return None
    alike = (
        {"key": key, "operator": "In", "values": [pod.labels[key]]}
        for key in constraint.get("matchLabelKeys") or ()
        if key in pod.labels
    )
    expressions = (*(selector.get("matchExpressions") or ()), *alike)
    if not (expressions or selector.get("matchLabels")):
        return None  # here alone, an empty selector counts no pod
    return {**selector, "matchExpressions": expressions}
