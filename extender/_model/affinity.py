"""Node affinity, and the little else of kube-scheduler's filters that the extender must foresee."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from extender._model.frozen import freeze
from extender._model.node import Node
from extender._model.pod import Pod
from extender._model.selector import matches_expression

HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

Terms = Sequence[Mapping[str, Any]]  # a node must match one of them; with none, any node does


def terms_of(node_selector: Mapping[str, Any] | None) -> Terms:
    terms: Terms = freeze((node_selector or {}).get("nodeSelectorTerms") or ())
    # To Kubernetes, an empty term matches no node.
    return tuple(term for term in terms if term and any(term.values()))


def required_terms(pod: Pod) -> Terms:
    return terms_of((pod.spec.affinity.get("nodeAffinity") or {}).get(REQUIRED))


def matches_terms(terms: Terms, node: Node) -> bool:
    return not terms or any(
        all(matches_expression(each, node.labels) for each in term.get("matchExpressions") or ())
        and all(
            matches_expression(each, {"metadata.name": node.name})
            for each in term.get("matchFields") or ()
        )
        for term in terms
    )


def selects(pod: Pod, node: Node) -> bool:
    selected = pod.spec.node_selector.items() <= node.labels.items()
    return selected and matches_terms(required_terms(pod), node)


def tolerates(pod: Pod, node: Node) -> bool:
    return pod.tolerates(taint for taint in node.taints if taint.effect != "PreferNoSchedule")


def suits(pod: Pod, node: Node) -> bool:
    """By selector, affinity and taints."""
    return selects(pod, node) and tolerates(pod, node)


def has_resources_for(pod: Pod, node: Node, names: Iterable[str] | None = None) -> bool:
    return len(node.pods) < node.allocatable["pods"] and not any(
        pod.requests[name] and 0 < node.allocatable[name] < node.requests[name] + pod.requests[name]
        for name in (pod.requests if names is None else names)
    )
