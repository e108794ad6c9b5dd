"""A cache that is bounded in bytes, since its keys are users' text and can be any size."""

from collections.abc import Callable, Hashable
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_OVERHEAD = 200  # of an entry, beyond its text


def size_of(value: object) -> int:
    """Roughly the bytes that its text takes."""
    try:
        return len(repr(value))
    except Exception:  # a plugin's own type
        return 0


class BoundedCache(dict[K, V]):
    """`cache[key]` computes what is missing, and a hit runs at the speed of a dict.

    When it is full it starts again, which costs less than keeping its entries in order of use.
    """

    def __init__(self, compute: Callable[[K], V], max_bytes: int) -> None:
        self._compute, self._max_bytes, self._bytes = compute, max_bytes, 0

    def __missing__(self, key: K) -> V:
        value, size = self._compute(key), _OVERHEAD + size_of(key)
        if size <= self._max_bytes // 16:  # one giant must not push out all the rest
            if self._bytes + size > self._max_bytes:
                self.clear()
                self._bytes = 0
            self[key] = value
            self._bytes += size
        return value
