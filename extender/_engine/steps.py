"""A long search, as a generator that its caller can pause."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")

Steps = Generator[None, None, T]  # the cluster may change at each yield, so no what-if spans one


def finish(steps: Steps[T]) -> T:
    """Without a pause, so that the result is true of the cluster as it is now."""
    while True:
        try:
            next(steps)
        except StopIteration as finished:
            result: T = finished.value
            return result
