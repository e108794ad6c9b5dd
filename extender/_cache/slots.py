"""Small numbers for nodes, so that thousands can be judged at once in arrays."""

from collections.abc import Hashable, Sequence
from itertools import repeat
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from extender._model.node import Node

K = TypeVar("K", bound=Hashable)
D = TypeVar("D", bound=np.generic)

Indexes = NDArray[np.intp]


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

    def add(self, node: Node) -> None:
        slot = self._numbering.add(node.name)
        self.nodes[slot] = node
        self.ordinary = grown(self.ordinary, slot + 1)

    def remove(self, name: str) -> None:
        slot = self._numbering.remove(name)
        del self.nodes[slot]
        self.ordinary[slot] = False

    def of(self, names: Sequence[str]) -> Indexes:
        return np.fromiter(map(self.by_name.get, names, repeat(0)), np.intp, len(names))
