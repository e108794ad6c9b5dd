"""Gives each of a pod's containers its cards on one node."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations, islice
from typing import Any, NamedTuple

from extender._plugins.gpu_share import many
from extender._plugins.gpu_share.cards import (
    Card,
    Cards,
    Obstacle,
    free_portion,
    obstacle,
    taken,
)
from extender._plugins.gpu_share.links import Links, by_links
from extender._plugins.gpu_share.request import Ask, Consumer, Request

Preference = Callable[[Card, Ask], float]  # the card with the lowest value is tried first
_Ranking = Callable[[Card, Ask], Any]

# Packing several containers is bin packing. Past this many dead ends, the node is refused.
_MAX_RETRIES = 32
_MAX_SEARCHED = 4  # containers; more are fitted greedily

_REASONS = {
    Obstacle.CLOSED: "too few healthy GPUs",
    Obstacle.EXCLUDED: "too few GPUs of a model or UUID that the pod accepts",
    Obstacle.TOO_SMALL: "the GPUs are smaller than the request",
    Obstacle.SLOTS: "no free GPU slot",
    Obstacle.MEMORY: "insufficient GPU memory",
    Obstacle.CORES: "insufficient GPU cores",
    Obstacle.SHARED: "no GPU is free for exclusive use",
}


class Fit(NamedTuple):
    chosen: dict[int, tuple[int, ...]]  # by the container's position, the positions of its cards
    cards: Sequence[Card]  # as they are once the init containers have ended


def fullest(card: Card, ask: Ask) -> float:
    return free_portion(card)


def emptiest(card: Card, ask: Ask) -> float:
    return -free_portion(card)


@lru_cache(maxsize=16384)
def refusal(request: Request, cards: Cards) -> str | None:
    """Why the pod does not fit. No preference has a say in that."""
    is_large = len(request.consumers) > _MAX_SEARCHED
    if is_large and _packed(request, cards):
        return None
    for consumer in request.consumers[:_MAX_SEARCHED]:
        if consumer.cards > len(cards.each):
            return "too few GPUs" if cards.each else "no GPUs are registered"
        obstacles = [found for card in cards.each if (found := obstacle(card, consumer.ask))]
        if (missing := consumer.cards - len(cards.each) + len(obstacles)) > 0:
            return _REASONS[sorted(obstacles)[-missing]]
    if len(request.consumers) == 1 and not request.same_numa:
        return None
    if not is_large and _search(request, cards, fullest):
        return None
    if request.same_numa and any(each.cards > 1 for each in request.consumers):
        return "the GPUs that fit are not on one NUMA node, or not all at once"
    return "the containers do not all fit on the GPUs at once"


def fit(request: Request, cards: Cards, preference: Preference) -> Fit | None:
    """It is None only if there is a refusal."""
    if refusal(request, cards):
        return None
    if len(request.consumers) > _MAX_SEARCHED:
        return _packed(request, cards)
    wished = _in_order(request.order, preference) if request.order else preference
    return _search(request, cards, wished) or _search(request, cards, fullest)


@lru_cache(maxsize=1024)
def _packed(request: Request, cards: Cards) -> Fit | None:
    found = many.pack(request, cards.each) if cards.each else None
    return Fit(*found) if found else None


def _in_order(order: tuple[str, ...], preference: Preference) -> _Ranking:
    """By the pod's own policy, and among equals by the rule's."""
    keys: dict[str, Preference] = {
        "binpack": fullest,
        "spread": emptiest,
        "numa": lambda card, ask: card.numa,
    }
    chain = [*map(keys.__getitem__, order), preference]
    return lambda card, ask: tuple(key(card, ask) for key in chain)


def _search(request: Request, cards: Cards, preference: _Ranking) -> Fit | None:
    """Depth first, and the init containers last, so that they can borrow the others' cards."""
    order = sorted(request.consumers, key=lambda consumer: consumer.init)

    def steps(so_far: Fit) -> Iterator[Fit]:
        consumer = order[len(so_far.chosen)]
        seen = _during_init(consumer, order, cards, so_far) if consumer.init else so_far.cards
        ask = consumer.ask
        ranked = [at for at, card in enumerate(seen) if not obstacle(card, ask)]
        ranked.sort(key=lambda at: preference(seen[at], ask))
        if consumer.init:
            held = {at for positions in so_far.chosen.values() for at in positions}
            ranked.sort(key=lambda at: at not in held)
        for positions in _choices(seen, ranked, consumer.cards, request, cards.links):
            after = list(so_far.cards)
            for at in () if consumer.init else positions:
                after[at] = taken(after[at], ask)
            yield Fit({**so_far.chosen, consumer.position: positions}, after)

    stack, retries = [steps(Fit({}, cards.each))], 0
    while stack and retries <= _MAX_RETRIES:
        if (step := next(stack[-1], None)) is None:
            stack.pop()
            retries += 1
        elif len(step.chosen) == len(order):
            return step
        else:
            stack.append(steps(step))
    return None


def _during_init(init: Consumer, order: list[Consumer], cards: Cards, so_far: Fit) -> list[Card]:
    """An init container runs beside the sidecars that come before it, and nothing else."""
    seen = list(cards.each)
    for sidecar in order:
        if not sidecar.init and sidecar.position < init.position:
            for at in so_far.chosen[sidecar.position]:
                seen[at] = taken(seen[at], sidecar.ask)
    return seen


def _choices(
    cards: Sequence[Card], ranked: list[int], count: int, request: Request, links: Links
) -> Iterator[tuple[int, ...]]:
    """Sets of `count` cards, the preferred first, and of sets that are alike only one."""
    groups: dict[int, list[int]] = {}
    for at in ranked:
        groups.setdefault(cards[at].numa if request.same_numa else 0, []).append(at)
    if request.linked and links:
        yield from by_links(links, tuple(map(tuple, groups.values())), count)
        return
    tried = set()
    for group in groups.values():
        for positions in islice(combinations(group, count), 4 * _MAX_RETRIES):
            if (alike := tuple([cards[at] for at in positions])) not in tried:
                yield positions
                tried.add(alike)
