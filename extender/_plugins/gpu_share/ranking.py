"""Scores a node for a pod, by the rule's strategy or by the one that the pod names.

Least fragmentation alone suits a cluster that is filled once. Where pods also leave, it puts a pod
on nearly every node, and then no node is ever free for a large job or for the autoscaler. So the
default also charges a pod for keeping its node from becoming empty.
"""

import math
from functools import lru_cache
from typing import Literal

from extender import Pod
from extender._plugins.gpu_share.cards import Cards, free_portion
from extender._plugins.gpu_share.fit import Preference, fit
from extender._plugins.gpu_share.fragmentation import Mix, fragment, room_after
from extender._plugins.gpu_share.request import Request

Strategy = Literal["fragmentation", "binpack", "spread"]

_NODE_POLICY = "hami.io/node-scheduler-policy"
_POLICIES: dict[str, Strategy] = {"binpack": "binpack", "spread": "spread"}
# In fragmented cards, for each card taken on an empty node of the usual size. More than this
# fills a cluster less well, and less refuses more large jobs.
_RENT = 0.3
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
    free, before = fragment(mix, cards, cpu, memory)
    cost = mix.fragment(after, cpu - asked[0], memory - asked[1]) - before + _TIE * after.free
    taken = free - after.free if request else 1  # a pod without a GPU is in a large job's way too
    cost += taken * _rent(len(cards.each) / mix.node_size, tenants)
    cost = round(cost, 9)  # or rounding errors would break the ties
    return 50 - 49 * cost / (1 + abs(cost))


def _rent(size: float, tenants: int) -> float:
    """The fewer pods a node has, the sooner it would be empty.

    Its size counts twice: a larger node frees more cards, and takes jobs that no smaller one can.
    """
    return _RENT * size * size / math.sqrt(1 + tenants)


def by_use(strategy: Strategy, request: Request, cards: Cards, preference: Preference) -> float:
    if (found := fit(request, cards, preference)) is None:
        return 0
    after = sum(map(free_portion, found.cards)) / len(cards.each)
    if strategy == "binpack":
        return 1 + 99 * (1 - after)
    # By the use before, or a large node would take several replicas while a small one is empty.
    before = sum(map(free_portion, cards.each)) / len(cards.each)
    return 1 + 99 * (before - _TIE * (before - after))
