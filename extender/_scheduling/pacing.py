"""Background work on the event loop that also answers the verbs."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from extender._clock import Clock
from extender._engine.steps import Steps

T = TypeVar("T")

_TIME_SLICE = 0.01


class Pace:
    """Gives long work at most half of the loop, in short slices. The verbs come first."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._resumed_at = clock.monotonic()

    async def pause(self) -> bool:
        """If the slice is used up. Returns whether it was."""
        if (busy := self._clock.monotonic() - self._resumed_at) <= _TIME_SLICE:
            return False
        await self._clock.sleep(min(busy, 2 * _TIME_SLICE))
        self._resumed_at = self._clock.monotonic()
        return True

    async def run(self, steps: Steps[T]) -> T:
        while True:
            try:
                next(steps)
            except StopIteration as finished:
                result: T = finished.value
                return result
            await self.pause()


class Tasks:
    """API calls that are under way. Each can take as long as the slowest admission webhook."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, call: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(call))
        return task

    def reap(self) -> None:
        """Raises what any of them raised, so that a fault in one ends the process."""
        for task in [task for task in self._tasks if task.done()]:
            self._tasks.remove(task)
            task.result()

    def cancel(self) -> None:
        while self._tasks:
            self._tasks.pop().cancel()
