"""Jittered exponential backoff."""

import random


class Backoff:
    # The ceiling is low because scheduling stands still until the retry succeeds.
    def __init__(self, first: float = 0.2, ceiling: float = 3.0) -> None:
        self._first = self._next = first
        self._ceiling = ceiling

    def next(self) -> float:
        delay, self._next = self._next, min(self._next * 2, self._ceiling)
        return delay * random.uniform(1, 2)

    def reset(self) -> None:
        self._next = self._first
