"""A card with what is in use on it, and whether a container fits there."""

from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import msgspec

from extender._plugins.gpu_share.links import Links
from extender._plugins.gpu_share.request import ALL_CORES, Ask

EXCLUDED = "excluded by the pod"


class Amounts(NamedTuple):
    slots: int = 0
    memory: int = 0
    cores: int = 0

    def plus(self, other: "Amounts") -> "Amounts":
        return Amounts(*map(int.__add__, self, other))

    def at_least(self, other: "Amounts") -> "Amounts":
        return Amounts(*map(max, self, other))


class Obstacle(IntEnum):
    """Why a card cannot take a container. The higher, the nearer it came."""

    CLOSED = 1
    EXCLUDED = 2
    TOO_SMALL = 3
    SLOTS = 4
    MEMORY = 5
    CORES = 6
    SHARED = 7


class Card(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """It has no UUID, so that all cards in the same state share what is computed about them."""

    model: str
    mode: str
    numa: int
    capacity: Amounts
    closed: str = ""  # why it takes no new container
    used: Amounts = Amounts()

    @property
    def is_overfull(self) -> bool:
        return self.used.at_least(self.capacity) != self.capacity

    def needed_by(self, ask: Ask) -> Amounts:
        return Amounts(1, ask.memory_of(self.capacity.memory), ask.cores)

    def using(self, used: Amounts) -> "Card":
        return _shared(msgspec.structs.replace(self, used=used))

    def portion(self, amounts: Amounts) -> float:
        """How much of the card these amounts are: its memory or its cores, whichever is more."""
        memory, cores = self.capacity.memory or 1, self.capacity.cores or 1
        return min(1.0, max(amounts.memory / memory, amounts.cores / cores))


class Cards(msgspec.Struct, frozen=True, cache_hash=True):
    """A node's cards, as a key that is hashed only once."""

    each: tuple[Card, ...]
    links: Links = ()  # if the node tells them


def excluding(cards: Cards, excluded: Iterable[bool]) -> Cards:
    pairs = zip(cards.each, excluded, strict=True)
    each = (msgspec.structs.replace(card, closed=EXCLUDED) if out else card for card, out in pairs)
    return Cards(tuple(each), cards.links)


@lru_cache(maxsize=4096)
def free_portion(card: Card) -> float:
    if card.closed or card.used.slots >= card.capacity.slots:
        return 0.0
    return 1 - card.portion(card.used)


@lru_cache(maxsize=16384)
def obstacle(card: Card, ask: Ask) -> Obstacle | None:
    capacity, used, needed = card.capacity, card.used, card.needed_by(ask)
    if card.closed:
        return Obstacle.EXCLUDED if card.closed == EXCLUDED else Obstacle.CLOSED
    if not ask.models.accept(card.model, card.mode):
        return Obstacle.EXCLUDED
    if needed.memory > capacity.memory or needed.cores > capacity.cores:
        return Obstacle.TOO_SMALL
    if used.slots >= capacity.slots:
        return Obstacle.SLOTS
    if used.memory + needed.memory > capacity.memory:
        return Obstacle.MEMORY
    # A container that asks for no cores still needs some to be left.
    if used.cores + needed.cores > capacity.cores or 0 < capacity.cores == used.cores:
        return Obstacle.CORES
    if used.slots and (ask.idle or needed.cores == capacity.cores == ALL_CORES):
        return Obstacle.SHARED
    return None


@lru_cache(maxsize=16384)
def taken(card: Card, ask: Ask) -> Card:
    """The card with one more container on it."""
    return card.using(card.used.plus(card.needed_by(ask)))


@lru_cache(maxsize=4096)
def _shared(card: Card) -> Card:
    """Equal cards become one object, which the caches then compare by identity."""
    return card
