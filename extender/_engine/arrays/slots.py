"""Small numbers for nodes, so that thousands can be judged at once in arrays."""

from collections.abc import Hashable, Sequence
from itertools import count, repeat
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from extender._cache.listener import Listener
from extender._model.node import Node

K = TypeVar("K", bound=Hashable)
D = TypeVar("D", bound=np.generic)

Indexes = NDArray[np.intp]

_MAX_UNKNOWN, _MAX_NAME = 100, 253


def grown(array: NDArray[D], size: int) -> NDArray[D]:
    """The array itself if it has `size` cells, else a copy padded with zeros to spare."""
    return array if size <= len(array) else np.pad(array, (0, size + size // 8 - len(array)))


class Numbering(Generic[K]):
    """Gives each key a number from 1, and reuses the numbers of departed keys."""

    def __init__(self) -> None:
        self.numbers: dict[K, int] = {}
        self._free: list[int] = []

    def add(self, key: K) -> int:
        if key not in self.numbers:
            self.numbers[key] = self._free.pop() if self._free else len(self.numbers) + 1
        return self.numbers[key]

    def remove(self, key: K) -> None:
        self._free.append(self.numbers.pop(key))


class NodeSet(NamedTuple):
    """Nodes at a bit each, as thousands of pods may wait for thousands of nodes. It is opaque."""

    bits: bytes
    newest: int  # a slot that was assigned later belongs to some other node
    unknown: tuple[str, ...]


class NodeSlots(Listener):
    """Slot 0 stands for every node that is not registered."""

    def __init__(self) -> None:
        self._numbering: Numbering[str] = Numbering()
        self.by_name = self._numbering.numbers
        self.names = [""]  # by slot; a free slot keeps its last name
        self.in_service = np.zeros(1, np.bool_)  # registered, and not draining
        self._assigned = np.zeros(1, np.int64)
        self._serial = count(1)
        self._ranks: Indexes | None = None
        self._last: tuple[Sequence[str], Indexes] | None = None

    def node_added(self, node: Node) -> None:
        slot = self._numbering.add(node.name)
        self.in_service = grown(self.in_service, slot + 1)
        self._assigned = grown(self._assigned, slot + 1)
        self.in_service[slot] = not node.draining
        if self.names[slot : slot + 1] != [node.name]:  # an update gets its old slot back
            self.names[slot : slot + 1] = [node.name]
            self._assigned[slot], self._ranks = next(self._serial), None
        self._last = None

    def node_removed(self, node: Node) -> None:
        self.in_service[self.by_name[node.name]] = False
        self._numbering.remove(node.name)
        self._last = None

    def of(self, names: Sequence[str]) -> Indexes:
        """The result is shared, and must not be changed."""
        if self._last is not None and self._last[0] is names:  # prioritize, after its filter
            return self._last[1]
        slots = np.fromiter(map(self.by_name.get, names, repeat(0)), np.intp, len(names))
        # A list could change, and unknown names could be of any size.
        if type(names) is tuple and np.count_nonzero(slots) == len(slots):
            self._last = names, slots
        return slots

    def ranks(self, slots: Indexes) -> Indexes:
        """Each one's place in the order of names."""
        if self._ranks is None:
            self._ranks = np.argsort(sorted(range(len(self.names)), key=self.names.__getitem__))
        return self._ranks.take(slots)

    def pack(self, names: Sequence[str]) -> NodeSet:
        slots = self.of(names)
        mask = np.zeros(slots.max(initial=0) + 1, np.bool_)
        mask[slots], mask[0] = True, False
        unknown = sorted(names[at][:_MAX_NAME] for at in (slots == 0).nonzero()[0][:_MAX_UNKNOWN])
        newest = int(self._assigned.take(slots).max(initial=0))
        return NodeSet(np.packbits(mask).tobytes(), newest, tuple(unknown))

    def unpack(self, nodes: NodeSet) -> list[str]:
        slots = np.unpackbits(np.frombuffer(nodes.bits, np.uint8)).nonzero()[0]
        slots = slots[self._assigned.take(slots) <= nodes.newest]
        return [*map(self.names.__getitem__, slots.tolist()), *nodes.unknown]
