"""The filters that read only a node's name, labels and taints."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from extender._model.filters.answer import Objection, no, unknown
from extender._model.footprint import REQUIRED
from extender._model.frozen import freeze
from extender._model.node import Node
from extender._model.pod import Pod
from extender._model.selector import matches_expression
from extender._model.taints import CORDON

HOSTNAME = "kubernetes.io/hostname"

Expression = dict[str, Any]  # as in a node selector term
Terms = Sequence[Mapping[str, Any]]  # a node must match one of them; with none, any node does

_NO_NODE: Terms = freeze(
    [{"matchExpressions": [{"key": HOSTNAME, "operator": o} for o in ("Exists", "DoesNotExist")]}]
)
_UNSELECTED = no("the node does not match the pod's node selector or affinity")
_CORDONED = no("the node is cordoned")
_TAINTED = no("the node has a taint that the pod does not tolerate")
_COMPARED = unknown("the pod has a toleration that compares numbers")


def terms_of(node_selector: Mapping[str, Any] | None) -> Terms:
    terms: Terms = freeze((node_selector or {}).get("nodeSelectorTerms") or ())
    # To Kubernetes, an empty term matches no node.
    return terms and (tuple(term for term in terms if term and any(term.values())) or _NO_NODE)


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


def selects(node_selector: Mapping[str, str], terms: Terms, node: Node) -> bool:
    return node_selector.items() <= node.labels.items() and matches_terms(terms, node)


def tolerates(pod: Pod, node: Node) -> bool:
    return not node.taints or pod.tolerates(
        taint for taint in node.taints if taint.effect != "PreferNoSchedule"
    )


def suits(pod: Pod, node: Node) -> bool:
    """By selector, affinity and taints, which no other pod's coming or going can change."""
    return selects(pod.spec.node_selector, required_terms(pod), node) and tolerates(pod, node)


def objections(pod: Pod, terms: Terms, node: Node) -> Iterator[Objection]:
    if node.unschedulable and not pod.tolerates([CORDON]):
        yield _CORDONED
    if not tolerates(pod, node):
        compares = any(each.operator in ("Gt", "Lt") for each in pod.tolerations)
        yield _COMPARED if compares else _TAINTED
    if not selects(pod.spec.node_selector, terms, node):
        yield _UNSELECTED
