"""A plugin that picks a pod's node leaves kube-scheduler the choice that the pod itself asks for.

Of nodes that the pod's soft preferences cannot tell apart, only the best goes back. So a pod with
none gets one node, and one that prefers a pool gets the best inside the pool and the best outside.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any

from msgspec import UNSET

from extender._engine.arrays.memo import Values
from extender._engine.arrays.offer import Offer
from extender._engine.rule import Rule
from extender._framework.plugin import overrides
from extender._model.bounded import size_of
from extender._model.filters.node_affinity import HOSTNAME, matches_terms
from extender._model.node import Node
from extender._model.pod import Pod
from extender._model.selector import matches_selector

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
# That is 100 of kube-scheduler's points at the extender's default weight: as much as its liking
# for empty nodes, and half of what a soft preference is worth.
_MAX_LEAD = 20
_MAX_PREFERENCES = 4096  # bytes; to try more on every node would hold up the other pods

_Trait = Callable[[Node], Hashable]


def picks_node(rule: Rule, pod: Pod) -> bool:
    return _may_pick(rule) and rule.applies_to(pod) and rule.host.picks_node(pod)


def scores_only_picks(rule: Rule) -> bool:
    return _may_pick(rule) and rule.spec.entry.weight is UNSET


def scores(rule: Rule, pod: Pod) -> bool:
    """Whether the rule has a say in prioritize."""
    concerned = picks_node(rule, pod) if scores_only_picks(rule) else rule.applies_to(pod)
    return rule.scores_nodes and concerned


def pick(
    pod: Pod, rule: Rule, offer: Offer, tried: Mapping[str, int], nodes: Mapping[str, Node]
) -> tuple[Offer, list[str]]:
    """What is left of the offer, and the rule's choices. Nodes that score 100 all stay."""
    merits = rule.scores(pod, offer.slots)
    domains = rule.host.domains.of(offer.slots) * (merits < 100)
    narrowed = copy(offer)
    best = narrowed.shortlist(1, merits, domains, tried, pod.nominated_node)
    traits = [*_traits(pod)]
    if not best or not (traits or _soft_taints(pod, nodes[best[0]])):
        return narrowed, best
    if size_of((pod.spec.affinity, pod.spec.topology_spread_constraints)) > _MAX_PREFERENCES:
        return offer, []
    traits.append(partial(_soft_taints, pod))
    ranked = sorted(
        (-merit, name)
        for name, merit, domain in zip(offer.names, merits.tolist(), domains.tolist(), strict=True)
        if domain and tried.get(name, 0) == tried.get(best[0], 0)
    )
    by_traits: dict[Hashable, str] = {}
    for _, name in ranked:
        by_traits.setdefault(tuple([trait(nodes[name]) for trait in traits]), name)
    chosen = list(by_traits.values())
    offer.drop(set(offer.names).difference(chosen, narrowed.names))
    return offer, chosen


def yielding(merits: Values) -> Values:
    """The scores, drawn so close together that a soft preference outweighs them."""
    return merits.clip(min=float(merits.max(initial=0)) - _MAX_LEAD)


def _may_pick(rule: Rule) -> bool:
    picks = overrides(rule.spec.plugin, "picks_node")
    return picks and rule.mode == "enforce" and not rule.spec.entry.shortlist


def _traits(pod: Pod) -> Iterator[_Trait]:
    """What each of the pod's soft preferences sees of a node."""
    for term in _preferred(pod, "nodeAffinity"):
        yield partial(matches_terms, [term.get("preference") or {}])
    for term in (*_preferred(pod, "podAffinity"), *_preferred(pod, "podAntiAffinity")):
        yield _among_pods(pod, term.get("podAffinityTerm") or {})
    for constraint in pod.spec.topology_spread_constraints:
        if constraint.get("whenUnsatisfiable") == "ScheduleAnyway":
            yield _among_pods(pod, constraint)


def _preferred(pod: Pod, kind: str) -> Sequence[Mapping[str, Any]]:
    return (pod.spec.affinity.get(kind) or {}).get(_PREFERRED) or ()


def _among_pods(pod: Pod, term: Mapping[str, Any]) -> _Trait:
    """The node's domain. Nodes that are domains of their own are alike if they count alike."""
    if (key := term.get("topologyKey", "")) != HOSTNAME:
        return lambda node: node.labels.get(key)
    if term.get("namespaces") or term.get("namespaceSelector") is not None:
        return lambda node: node.name
    keys = term.get("matchLabelKeys") or ()
    own = {name: value for name, value in pod.labels.items() if name in keys}.items()
    return lambda node: sum(
        own <= other.labels.items() and matches_selector(term.get("labelSelector"), other.labels)
        for other in node.pods
        if other.namespace == pod.namespace
    )


def _soft_taints(pod: Pod, node: Node) -> int:
    return sum(
        not pod.tolerates([taint]) for taint in node.taints if taint.effect == "PreferNoSchedule"
    )
