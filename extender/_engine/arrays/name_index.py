"""Looks up thousands of names at once, exactly.

A dict waits for memory several times on each name, which would be most of a filter's cost at
5,000 nodes. Here each name is a row of 64-bit words: a hash of the row suggests a number, and
comparing rows confirms it. A collision or an unknown name is left to the dict.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

_END = "\0"
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


class NameIndex:
    """A snapshot of `numbers`, which start from 1. An unknown name gets 0."""

    def __init__(self, numbers: Mapping[str, int]) -> None:
        self._numbers = numbers
        names = [name for name in numbers if _END not in name] or [""]
        words = max(len(name.encode()) for name in names) // 8 + 1  # with room for the end mark
        self._width = 8 * words
        # Row n leaves a name of n bytes and its end mark as they are, and sets the bits after.
        kept = np.tri(self._width, dtype=np.uint8) * np.uint8(255)
        self._padding = (~kept).view(np.uint64)
        self._multipliers = np.cumprod(np.full(words, _GOLDEN_RATIO, np.uint64))
        self._bits = len(names).bit_length() + 4
        rows = self._rows(names)
        assert rows is not None
        known = np.array([numbers.get(name, 0) for name in names])
        self._rows_by_number = np.zeros((known.max() + 1, words), np.uint64)
        self._rows_by_number[known] = rows
        self._suggestions = np.zeros(2**self._bits, np.min_scalar_type(known.max()))
        self._suggestions[self._hash(rows)] = known

    def look_up(self, names: Sequence[str]) -> NDArray[np.intp]:
        if (rows := self._rows(names)) is None:
            return np.array([self._numbers.get(name, 0) for name in names], np.intp)
        found = self._suggestions.take(self._hash(rows)).astype(np.intp)
        differing = (self._rows_by_number.take(found, axis=0) != rows).ravel().nonzero()[0]
        unconfirmed = differing // rows.shape[1]
        found[unconfirmed] = [self._numbers.get(names[i], 0) for i in unconfirmed.tolist()]
        return found

    def _rows(self, names: Sequence[str]) -> NDArray[np.uint64] | None:
        """None if a name contains the end mark."""
        text = f"{_END}{_END.join(names)}{_END}{' ' * self._width}".encode()
        marks = (np.frombuffer(text, np.uint8) == 0).nonzero()[0]
        if len(marks) != len(names) + 1:
            return None
        starts = marks[:-1] + 1
        windows = np.ndarray(len(text) - self._width, f"V{self._width}", text, strides=1)
        rows: NDArray[np.uint64] = windows[starts].view(np.uint64).reshape(len(names), -1)
        rows |= self._padding.take(marks[1:] - starts, axis=0, mode="clip")
        return rows

    def _hash(self, rows: NDArray[np.uint64]) -> NDArray[np.intp]:
        mixed = (rows ^ (rows >> 29)) @ self._multipliers
        return (mixed >> (64 - self._bits)).astype(np.intp)
