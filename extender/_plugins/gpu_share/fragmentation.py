"""How much of a node's free GPU capacity the pods that are likely to come could not use.

The measure follows Weng et al., "Beware of Fragmentation", USENIX ATC 2023, with two changes. The
mix of pods is learned from the cluster. And it counts the cards that would be left over when the
node's CPU or memory runs out, which shows that loss many pods before it happens.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from extender import Pod
from extender._plugins.gpu_share.cards import Card, Cards, free_portion, obstacle, taken
from extender._plugins.gpu_share.fit import fit
from extender._plugins.gpu_share.request import Ask, Consumer, Request

_MAX_ASKS = 128  # the commonest; each new state of a card is tried against them all
_MIN_OVERLAP = 0.75  # of a snapshot with the present mix
_MAX_GROWTH = 8  # of the number of pods since a snapshot, which may have missed the rare kinds
_TIE = 1e-5  # among equals the fuller card wins, which keeps the others whole


class Kind(NamedTuple):
    """A placed pod, as far as it tells what later pods will ask for."""

    ask: Ask
    cards: int
    portion: float  # of a card, summed over its cards
    cpu: int
    memory: int


def kind_of(pod: Pod, request: Request, card: Card) -> Kind:
    """Its largest container stands for the pod."""

    def portion(consumer: Consumer) -> float:
        return consumer.cards * card.portion(card.needed_by(consumer.ask))

    largest = max(request.consumers, key=portion)
    total = max(portion(largest), sum(portion(each) for each in request.consumers if not each.init))
    return Kind(largest.ask, largest.cards, total, pod.requests["cpu"], pod.requests["memory"])


class Room(NamedTuple):
    """What a node's cards have left, in cards."""

    free: float
    unusable: float


class _Distribution:
    def __init__(self, weighted: Iterable[tuple[float, float]]) -> None:
        pairs = sorted((value, weight) for value, weight in weighted if value > 0)
        self._values = [value for value, _ in pairs]
        self._weights = _sums_from_each([weight for _, weight in pairs])
        self._inverses = _sums_from_each([weight / value for value, weight in pairs])

    def above(self, value: float) -> float:
        """The share of pods whose value is greater."""
        return self._weights[bisect_right(self._values, value)]

    def left_over(self, cards: float, supply: float) -> float:
        """The mean of `max(0, cards - supply / value)`, where the values are amounts per card."""
        first = bisect_right(self._values, supply / cards)
        return self._weights[first] * cards - self._inverses[first] * supply


def _sums_from_each(values: list[float]) -> list[float]:
    return [*accumulate(reversed(values), initial=0.0)][::-1]


class Mix:
    """A snapshot of the kinds of pod. It never changes, so it can be part of a pod's shape."""

    def __init__(self, counts: Mapping[Kind, int], node_size: int = 1) -> None:
        self.node_size = node_size  # how many cards the usual node has
        self.total = sum(counts.values())
        self.shares = {kind: count / self.total for kind, count in counts.items()}
        kinds = self.shares.items()
        self._cards = _Distribution((kind.cards, share) for kind, share in kinds)
        self._cpu = _Distribution((kind.cpu, share) for kind, share in kinds)
        self._cpu_per_card = _Distribution((k.cpu / k.portion, share) for k, share in kinds)
        self._memory_per_card = _Distribution((k.memory / k.portion, share) for k, share in kinds)
        asks = Counter([Ask()])  # whatever has come so far, a pod may want a whole card
        for kind, count in counts.items():
            asks[kind.ask] += count
        self._asks = asks.most_common(_MAX_ASKS)
        self._asked = sum(count for _, count in self._asks)
        self._ladders: dict[int, list[tuple[Ask, list[int], list[int]]]] = {}  # by a card's MiB

    def misfits(self, card: Card) -> float:
        """The share of pods that the card could not take."""
        free = card.capacity.memory - card.used.memory
        fitting = sum(
            counts[bisect_right(sizes, free)]
            for least, sizes, counts in self._by_memory(card.capacity.memory)
            if not obstacle(card, least)
        )
        return (self._asked - fitting) / self._asked

    def _by_memory(self, whole: int) -> list[tuple[Ask, list[int], list[int]]]:
        """Asks that differ only in memory are tried at once: their MiB, and running counts."""
        if whole not in self._ladders:
            alike: dict[Ask, list[tuple[int, int]]] = {}
            for ask, count in sorted(self._asks, key=lambda each: each[0].memory_of(whole)):
                least = replace(ask, memory=1, percentage=0)
                alike.setdefault(least, []).append((ask.memory_of(whole), count))
            self._ladders[whole] = [
                (least, [size for size, _ in steps], [0, *accumulate(n for _, n in steps)])
                for least, steps in alike.items()
            ]
        return self._ladders[whole]

    def short_of_cpu(self, cpu: int) -> float:
        return self._cpu.above(cpu)

    def preference(self, card: Card, ask: Ask) -> float:
        return _card_growth(self, card, ask)

    def room(self, cards: Sequence[Card]) -> Room:
        free = lost = 0.0
        whole = 0
        for card in cards:
            if portion := free_portion(card):
                free += portion
                lost += unusable(self, card)
                whole += not card.used.slots
        return Room(free, lost + whole * self._cards.above(whole))

    def fragment(self, room: Room, cpu: int, memory: int) -> float:
        """In cards, given the CPU and memory that the node has left."""
        free, lost = room
        if not free:
            return 0.0
        by_cpu = self._cpu_per_card.left_over(free, cpu)
        by_memory = self._memory_per_card.left_over(free, memory)
        return lost + free * self._cpu.above(cpu) + max(by_cpu, by_memory)


@lru_cache(maxsize=4096)
def unusable(mix: Mix, card: Card) -> float:
    return free_portion(card) * mix.misfits(card)


@lru_cache(maxsize=16384)
def _card_growth(mix: Mix, card: Card, ask: Ask) -> float:
    return unusable(mix, taken(card, ask)) - unusable(mix, card) + _TIE * free_portion(card)


@lru_cache(maxsize=16384)
def room_after(mix: Mix, request: Request | None, cards: Cards) -> Room | None:
    """What is left once the pod has the cards that suit it best, or None if it does not fit."""
    if request is None:
        return mix.room(cards.each)
    found = fit(request, cards, mix.preference)
    return mix.room(found.cards) if found else None


@lru_cache(maxsize=8192)
def fragment(mix: Mix, cards: Cards, cpu: int, memory: int) -> float:
    return mix.fragment(mix.room(cards.each), cpu, memory)


class Census:
    """Counts the placed pods by kind, and takes a new snapshot when the last is far off.

    Each new snapshot outdates every remembered verdict, and a rough mix places nearly as well.
    """

    def __init__(self) -> None:
        self._counts: dict[Kind, int] = {}
        self._total = 0
        self._changes = 0  # since the snapshot was last compared with the counts
        self._cards: Counter[int] = Counter()  # by the size of their node
        self._nodes_changed = False
        self._mix = Mix({})

    def count_node(self, cards: int, change: int) -> None:
        self._cards[cards] += change * cards
        self._nodes_changed = True

    def count(self, kind: Kind, change: int) -> None:
        if remaining := self._counts.pop(kind, 0) + change:
            self._counts[kind] = remaining
        self._total += change
        self._changes += 1

    def mix(self) -> Mix:
        # Not done in `count`: an update of a node removes all its pods before it adds them again.
        if self._nodes_changed:
            self._nodes_changed = False
            if (size := self._node_size()) != self._mix.node_size:
                self._take_snapshot(size)
        if self._changes > self._total // 4 and self._total:
            self._changes = 0
            if self._total > _MAX_GROWTH * self._mix.total or self._overlap() < _MIN_OVERLAP:
                self._take_snapshot(self._mix.node_size)
        return self._mix

    def _take_snapshot(self, node_size: int) -> None:
        self._mix = Mix(self._counts, node_size)
        for cached in unusable, _card_growth, room_after, fragment:
            cached.cache_clear()  # their keys would keep thousands of old snapshots alive

    def _node_size(self) -> int:
        """That of the median card's node."""
        sizes = sorted(+self._cards)
        sums = list(accumulate(self._cards[size] for size in sizes))
        return sizes[bisect_right(sums, sums[-1] / 2)] if sizes else 1

    def _overlap(self) -> float:
        return sum(
            min(count / self._total, self._mix.shares.get(kind, 0))
            for kind, count in self._counts.items()
        )
