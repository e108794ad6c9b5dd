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
    host, places = rule.host, []
    promised = host.shape(own.pod) is not None  # if not, it may look beyond its domains
    domain_of, group = host.domains.by_node.get, host.group(own.pod)
    domains = set(map(domain_of, own.nodes))
    for other, nodes in others:
        anywhere = _one_per_domain([rule], nodes)
        near = [node for node in anywhere if not promised or domain_of(node) in domains]
        is_member = group is not None and host.group(other) == group  # it counts wherever it goes
        places += [(other, node) for node in near or (anywhere[:1] if is_member else ())]
    return places


def _one_per_domain(rules: Sequence[Rule], nodes: Sequence[str]) -> list[str]:
    domains = [rule.host.domains.by_node for rule in rules]
    return list({tuple(each.get(node) for each in domains): node for node in nodes}.values())
