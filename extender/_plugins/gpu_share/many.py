"""Fits a pod of many GPU containers greedily, on plain numbers.

A search would take milliseconds on each node, while every other pod waits.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from extender._plugins.gpu_share.cards import Amounts, Card
from extender._plugins.gpu_share.request import ALL_CORES, Consumer, Request

Chosen = dict[int, tuple[int, ...]]  # by the container's position, the positions of its cards


class _Room:
    """What each card has free. It agrees with `cards.obstacle`."""

    def __init__(self, cards: Sequence[Card]) -> None:
        self._cards = cards
        self.slots = [card.capacity.slots - card.used.slots for card in cards]
        self.memory = [card.capacity.memory - card.used.memory for card in cards]
        self.cores = [card.capacity.cores - card.used.cores for card in cards]

    def first(self, consumer: Consumer, order: Iterable[int]) -> tuple[int, ...] | None:
        ask, found = consumer.ask, []
        for at in order:
            slots, cores, whole = self.slots[at], self.cores[at], self._cards[at].capacity
            if slots <= 0 or cores < ask.cores or cores == 0 < whole.cores:
                continue
            if slots < whole.slots and (ask.idle or ask.cores == whole.cores == ALL_CORES):
                continue
            if self.memory[at] >= ask.memory_of(whole.memory):
                found.append(at)
                if len(found) == consumer.cards:
                    return tuple(found)
        return None

    def take(self, consumer: Consumer, positions: Iterable[int]) -> None:
        for at in positions:
            self.slots[at] -= 1
            self.memory[at] -= consumer.ask.memory_of(self._cards[at].capacity.memory)
            self.cores[at] -= consumer.ask.cores

    def cards(self) -> list[Card]:
        free = zip(self._cards, self.slots, self.memory, self.cores, strict=True)
        return [card.using(Amounts(*map(int.__sub__, card.capacity, left))) for card, *left in free]


def pack(request: Request, cards: Sequence[Card]) -> tuple[Chosen, list[Card]] | None:
    """The largest container first, on the fullest cards. If that fails, on the emptiest."""
    models, groups = request.consumers[0].ask.models, dict[int, list[int]]()
    for at, card in enumerate(cards):
        if not card.closed and models.accept(card.model, card.mode):
            groups.setdefault(card.numa if request.same_numa else 0, []).append(at)
    prefers_spread = request.order[:1] == ("spread",)
    for spread in prefers_spread, not prefers_spread:
        if found := _pack(request, cards, list(groups.values()), spread):
            return found
    return None


def _pack(
    request: Request, cards: Sequence[Card], groups: list[list[int]], spread: bool
) -> tuple[Chosen, list[Card]] | None:
    room, chosen = _Room(cards), Chosen()

    def choose(consumer: Consumer, room: _Room) -> bool:
        for group in groups:
            group.sort(key=room.memory.__getitem__, reverse=spread)
            if positions := room.first(consumer, group):
                chosen[consumer.position] = positions
                return True
        return False

    for consumer in _largest_first(request, cards[0].capacity.memory):
        if not choose(consumer, room):
            return None
        room.take(consumer, chosen[consumer.position])
    if len(chosen) < len(request.consumers):
        during_init = _Room(cards)  # one runs beside the sidecars before it, and nothing else
        for consumer in request.consumers:
            if not consumer.init:
                during_init.take(consumer, chosen[consumer.position])
            elif not choose(consumer, during_init):
                return None
    return chosen, room.cards()


@lru_cache(maxsize=256)
def _largest_first(request: Request, size: int) -> list[Consumer]:
    """Without the init containers."""
    lasting = (each for each in request.consumers if not each.init)
    return sorted(lasting, key=lambda c: (-c.cards, -c.ask.memory_of(size), -c.ask.cores))
