"""A pod's affinity to other pods, and its spread constraints. Only the hard ones count."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from extender._model.affinity import HOSTNAME, REQUIRED, selects, tolerates
from extender._model.metadata import Metadata
from extender._model.node import Node
from extender._model.pod import Pod
from extender._model.selector import matches_selector

Expression = dict[str, Any]
Term = Mapping[str, Any]


def depends_on_other_pods(pod: Pod) -> bool:
    return bool(_terms(pod, "podAffinity") or _terms(pod, "podAntiAffinity") or _constraints(pod))


def relies_on(pod: Pod, node: Node, other: Pod, others_node: Node) -> bool:
    """Whether kube-scheduler may have passed the node only because the other pod is where it is."""
    for term in _terms(pod, "podAffinity"):
        if matches_selector(term.get("labelSelector"), other.labels):
            return True
    return other.namespace == pod.namespace and any(
        node.labels.get(key := each.get("topologyKey", "")) != others_node.labels.get(key)
        and matches_selector(each.get("labelSelector"), other.labels)
        for each in _constraints(pod)
    )


def open_domains(
    pod: Pod, nodes: Collection[Node], namespaces: Mapping[str, Metadata]
) -> list[Expression]:
    """What they demand of a new node's labels, for a placeholder that cannot carry them itself."""
    matches = partial(_matches, namespaces, pod)
    return [*_attracted(pod, nodes, matches), *_repelled(pod, nodes, matches), *_spread(pod, nodes)]


def closed_by(
    pod: Pod,
    newcomers: Sequence[tuple[Pod, Node]],
    nodes: Collection[Node],
    namespaces: Mapping[str, Metadata],
) -> set[str]:
    """The nodes that kube-scheduler will refuse the pod once it knows of the newcomers.

    Each of those comes with its whole spec, and counts on its node already.
    """
    closed, ports = set(), _host_ports(pod)
    domains: dict[str, set[str]] = defaultdict(set)  # by topology key
    for other, node in newcomers:
        if ports & _host_ports(other):
            closed.add(node.name)
        for owner, target in (pod, other), (other, pod):
            for term in _terms(owner, "podAntiAffinity"):
                key = term.get("topologyKey", "")
                if key in node.labels and _matches(namespaces, owner, term, target):
                    domains[key].add(node.labels[key])
    for constraint in _constraints(pod):
        if any(_is_peer(pod, other, constraint) for other, _ in newcomers):
            domains[constraint.get("topologyKey", "")].update(_full(pod, nodes, constraint))
    for key, values in domains.items():
        closed.update(node.name for node in nodes if node.labels.get(key) in values)
    return closed


def _host_ports(pod: Pod) -> set[tuple[str, int]]:
    running = (*pod.spec.containers, *(each for each in pod.spec.init_containers if each.sidecar))
    return {(p.protocol, p.host_port) for each in running for p in each.ports if p.host_port}


def _matches(namespaces: Mapping[str, Metadata], pod: Pod, term: Term, other: Pod) -> bool:
    named, selector = term.get("namespaces") or (), term.get("namespaceSelector")
    if other.namespace not in (named if named or selector is not None else [pod.namespace]):
        namespace = namespaces.get(other.namespace)
        if namespace is None or not matches_selector(selector, namespace.labels):
            return False
    return matches_selector(term.get("labelSelector"), other.labels)


def _attracted(
    pod: Pod, nodes: Collection[Node], matches: Callable[[Term, Pod], bool]
) -> Iterator[Expression]:
    if not (terms := _terms(pod, "podAffinity")):
        return
    found = [(n, p) for n in nodes for p in n.pods if all(matches(term, p) for term in terms)]
    for key in (term.get("topologyKey", "") for term in terms):
        values = sorted({node.labels[key] for node, _ in found if key in node.labels})
        # The first pod of a group may go anywhere, and a new node gets its own daemons.
        if not values or any(other.daemon for _, other in found):
            yield {"key": key, "operator": "Exists"}
        else:
            yield {"key": key, "operator": "In", "values": values}


def _repelled(
    pod: Pod, nodes: Collection[Node], matches: Callable[[Term, Pod], bool]
) -> Iterator[Expression]:
    for term in _terms(pod, "podAntiAffinity"):
        if (key := term.get("topologyKey", "")) != HOSTNAME:
            taken = (n for n in nodes if any(matches(term, other) for other in n.pods))
            if values := sorted({node.labels[key] for node in taken if key in node.labels}):
                yield {"key": key, "operator": "NotIn", "values": values}


def _spread(pod: Pod, nodes: Collection[Node]) -> Iterator[Expression]:
    for constraint in _constraints(pod):
        if (key := constraint.get("topologyKey", "")) != HOSTNAME:
            yield {"key": key, "operator": "Exists"}
            if full := _full(pod, nodes, constraint):
                yield {"key": key, "operator": "NotIn", "values": full}


def _full(pod: Pod, nodes: Collection[Node], constraint: Term) -> list[str]:
    """The domains in which the pod would exceed the skew."""
    key = constraint.get("topologyKey", "")
    keys = {each.get("topologyKey", "") for each in _constraints(pod)}
    counts: Counter[str] = Counter()
    for node in nodes:
        if keys <= node.labels.keys() and _takes_part(pod, node, constraint):
            counts[node.labels[key]] += sum(_is_peer(pod, p, constraint) for p in node.pods)
    fewest = min(counts.values()) if len(counts) >= (constraint.get("minDomains") or 1) else 0
    most = fewest + constraint.get("maxSkew", 1) - _is_peer(pod, pod, constraint)
    return sorted(value for value, count in counts.items() if count > most)


def _takes_part(pod: Pod, node: Node, constraint: Term) -> bool:
    return (constraint.get("nodeAffinityPolicy") == "Ignore" or selects(pod, node)) and (
        constraint.get("nodeTaintsPolicy") != "Honor" or tolerates(pod, node)
    )


def _is_peer(pod: Pod, other: Pod, constraint: Term) -> bool:
    return (
        other.namespace == pod.namespace
        and not other.terminating
        and matches_selector(constraint.get("labelSelector"), other.labels)
        and all(
            other.labels.get(key) == pod.labels[key]
            for key in constraint.get("matchLabelKeys") or ()
            if key in pod.labels
        )
    )


def _terms(pod: Pod, kind: str) -> Sequence[Term]:
    return (pod.spec.affinity.get(kind) or {}).get(REQUIRED) or ()


def _constraints(pod: Pod) -> Sequence[Term]:
    constraints = pod.spec.topology_spread_constraints
    return [each for each in constraints if each.get("whenUnsatisfiable") == "DoNotSchedule"]
