"""Small numbers for nodes, so that thousands can be judged at once in arrays."""

from collections.abc import Hashable, Sequence
from itertools import repeat
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from extender._cache.name_index import NameIndex
from extender._model.node import Node

K = TypeVar("K", bound=Hashable)
D = TypeVar("D", bound=np.generic)

Indexes = NDArray[np.intp]

_INDEXED = range(1500, 50_000)  # fewer names are quicker without it, and more are no real cluster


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

    def remove(self, key: K) -> int:
        self._free.append(self.numbers.pop(key))
        return self._free[-1]


class NodeSlots:
    """Slot 0 stands for every node that is not registered."""

    def __init__(self) -> None:
        self._numbering: Numbering[str] = Numbering()
        self.by_name = self._numbering.numbers
        self.nodes: dict[int, Node] = {}
        self.ordinary = np.zeros(1, np.bool_)  # no pod is barred from it before the rules are asked
        self._index: NameIndex | None = None  # built when it is next needed
        self._last: tuple[Sequence[str], Indexes] | None = None

    def add(self, node: Node) -> None:
        slot = self._numbering.add(node.name)
        self.nodes[slot] = node
        self._index = self._last = None
        self.ordinary = grown(self.ordinary, slot + 1)

    def remove(self, name: str) -> None:
        slot = self._numbering.remove(name)
        del self.nodes[slot]
        self.ordinary[slot] = False
        self._index = self._last = None

    def of(self, names: Sequence[str]) -> Indexes:
        """Callers change neither the names nor the result: the same object gets the same again."""
        if self._last is None or self._last[0] is not names:
            self._last = names, self._look_up(names)
        return self._last[1]

    def _look_up(self, names: Sequence[str]) -> Indexes:
        if len(names) not in _INDEXED:
            return np.fromiter(map(self.by_name.get, names, repeat(0)), np.intp, len(names))
        self._index = self._index or NameIndex(self.by_name)
        return self._index.look_up(names)
