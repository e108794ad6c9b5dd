"""Scores a node for a pod, by the rule's strategy or by the one that the pod names.

Least fragmentation alone suits a cluster that is filled once. Where pods also leave, it puts a pod
on nearly every node, and then no node is ever free for a large job or for the autoscaler. So the
default also charges a pod for keeping its node from becoming empty.
"""

from functools import lru_cache
from math import comb
from typing import Literal

from extender import Pod
from extender._plugins.gpu_share.cards import Cards, free_portion
from extender._plugins.gpu_share.fit import Preference, fit
from extender._plugins.gpu_share.fragmentation import Mix, fragment, room_after
from extender._plugins.gpu_share.links import strength
from extender._plugins.gpu_share.request import Request

Strategy = Literal["fragmentation", "binpack", "spread"]

_NODE_POLICY = "hami.io/node-scheduler-policy"
_POLICIES: dict[str, Strategy] = {"binpack": "binpack", "spread": "spread"}
# What opening an empty node of the usual size costs, in fragmented cards. Much more would fill a
# cluster less well, and much less would let small pods open a node to avoid an awkward gap.
_RENT = 0.4
_NVLINK = 100  # HAMi's score for one such link
_TIE = 1e-5  # among equals the fuller node wins


def strategy_for(pod: Pod, default: Strategy) -> Strategy:
    return _POLICIES.get(pod.annotations.get(_NODE_POLICY, "").strip(), default)


@lru_cache(maxsize=256)  # nodes that are alike, as all empty ones of a type are, come in a row
def merit(
    mix: Mix,
    request: Request | None,
    cards: Cards,
    tenants: int,
    cpu: int,
    memory: int,
    asked: tuple[int, int],
) -> float:
    """The score of a node with so many GPU pods, and this CPU and memory free.

    It is 50 if the pod costs nothing there, and more if it makes use of what was fragmented.
    """
    if (after := room_after(mix, request, cards)) is None:
        return 0
    cost = mix.fragment(after, cpu - asked[0], memory - asked[1]) + _TIE * after.free
    cost += _rent(len(cards.each) / mix.node_size, tenants) - fragment(mix, cards, cpu, memory)
    cost = round(cost, 9)  # or rounding errors would break the ties
    return 50 - 49 * cost / (1 + abs(cost))


def _rent(size: float, tenants: int) -> float:
    """A new pod keeps a node in use if it outlives all the others: a chance of 1 in `tenants + 1`.

    The size counts twice: a larger node frees more cards, and takes jobs that no smaller one can.
    """
    return _RENT * size * size / (tenants + 1)


def by_use(strategy: Strategy, request: Request, cards: Cards, preference: Preference) -> float:
    if (found := fit(request, cards, preference)) is None:
        return 0
    after = sum(map(free_portion, found.cards)) / len(cards.each)
    if strategy == "binpack":
        return 1 + 98 * (1 - after)
    # By the use before, or a large node would take several replicas while a small one is empty.
    before = sum(map(free_portion, cards.each)) / len(cards.each)
    return 1 + 98 * (before - _TIE * (before - after))


def by_links(score: float, request: Request, cards: Cards, preference: Preference) -> float:
    """For a pod that asks for well linked cards. The score so far only breaks the ties."""
    pairs = sum(comb(each.cards, 2) for each in request.consumers)
    if not pairs or (found := fit(request, cards, preference)) is None:
        return score
    link = max(0, sum(strength(cards.links, each) for each in found.chosen.values())) / pairs
    return 99 * link / (link + _NVLINK) + score / 1000
