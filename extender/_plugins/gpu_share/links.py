"""Chooses cards by the links between them, for pods that ask for HAMi's `topology-aware`."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from math import comb

Links = tuple[tuple[int, ...], ...]  # by the positions of two cards; higher is faster

_MAX_SETS = 256  # all sets of up to ten cards are tried


def strength(links: Links, positions: Sequence[int]) -> int:
    """The sum over all pairs."""
    return sum(links[one][other] for one, other in combinations(positions, 2)) if links else 0


@lru_cache(maxsize=1024)
def by_links(
    links: Links, groups: tuple[tuple[int, ...], ...], count: int
) -> list[tuple[int, ...]]:
    """Sets of `count` cards from within one group, the best first. Equals keep their order.

    A single card is best if it is worst connected, which leaves the good links to others.
    """
    if count == 1:
        cards = [at for group in groups for at in group]
        return [(at,) for at in sorted(cards, key=lambda at: sum(links[at][to] for to in cards))]
    sets = [each for group in groups for each in _sets(links, group, count)]
    return sorted(sets, key=lambda each: -strength(links, each))


def _sets(links: Links, group: tuple[int, ...], count: int) -> Iterator[tuple[int, ...]]:
    if comb(len(group), count) <= _MAX_SETS:
        yield from combinations(group, count)
        return
    for seed in group:  # grow a set around each card
        chosen = [seed]
        pull = {at: links[seed][at] for at in group if at != seed}
        while len(chosen) < count:
            chosen.append(nearest := max(pull, key=pull.__getitem__))
            pull = {at: total + links[nearest][at] for at, total in pull.items() if at != nearest}
        yield tuple(chosen)
