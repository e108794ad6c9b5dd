"""Whether pods whose nodes are still to be chosen could take one another's place."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from extender._engine.engine import Engine
from extender._engine.rule import Rule
from extender._model.pod import Pod

_MAX_TRIALS = 3000  # beyond this it is quicker for all if the newcomer waits


class Options(NamedTuple):
    pod: Pod
    nodes: Sequence[str]


def is_contended(engine: Engine, protected: Sequence[Options], rivals: Sequence[Options]) -> bool:
    """Whether, for some choice of nodes by all the others, a protected pod would lose one of its.

    The worst case for a rule is that every other pod is in each of its domains that it could be in.
    """
    trials = 0
    for pod, nodes in protected:
        others = [each for each in (*protected, *rivals) if each.pod.uid != pod.uid]
        for rule in engine.rules_for(pod):
            places = _threats(rule, Options(pod, nodes), others)
            if (trials := trials + len(places)) > _MAX_TRIALS:
                return True
            with engine.what_if(without=[each.pod.uid for each in others]):  # they may have holds
                assumed = filter(None, (engine.assume(other, node) for other, node in places))
                copies = [replace(each, uid=f"{each.uid}/{each.node_name}") for each in assumed]
                alone = len(engine.accepted(pod, nodes, [rule]))
                with engine.what_if(pods=copies):
                    if len(engine.accepted(pod, nodes, [rule])) < alone:
                        return True
    return False


def is_one_place(engine: Engine, nodes: Sequence[str]) -> bool:
    """Whether no enforced rule tells these nodes apart."""
    return len(_one_per_domain([r for r in engine.rules if r.mode == "enforce"], nodes)) <= 1


def _threats(rule: Rule, own: Options, others: Sequence[Options]) -> list[tuple[Pod, str]]:
    places = [(each.pod, node) for each in others for node in _one_per_domain([rule], each.nodes)]
    if rule.host.shape(own.pod) is None:  # it may look beyond its domains, having promised nothing
        return places
    domain_of = rule.host.domains.by_node.get
    domains = set(map(domain_of, own.nodes))
    return [(other, node) for other, node in places if domain_of(node) in domains]


def _one_per_domain(rules: Sequence[Rule], nodes: Sequence[str]) -> list[str]:
    domains = [rule.host.domains.by_node for rule in rules]
    return list({tuple(each.get(node) for each in domains): node for node in nodes}.values())
