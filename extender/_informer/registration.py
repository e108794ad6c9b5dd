"""One handler's ordered queue, and whether the handler has worked through it."""

import asyncio
import inspect
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Generic

from extender._informer.source import T
from extender._telemetry.logs import describe, log

# (None, new) is an addition, (old, None) a deletion. An update never changes the UID.
Change = tuple[T | None, T | None]
Handler = Callable[[T | None, T | None], Awaitable[None] | None]

_TIME_SLICE = 0.02


def reraise_if_cancelled() -> None:
    """For an except block around others' code, which may raise CancelledError of its own."""
    if (task := asyncio.current_task()) is not None and task.cancelling():
        raise asyncio.CancelledError


class Registration(Generic[T]):
    def __init__(self, name: str, handler: Handler[T]) -> None:
        self.name = name
        self._handler = handler
        self._queue: deque[Change[T]] = deque()  # a change leaves it when the handler has returned
        self._filled = asyncio.Event()
        self._handled = 0
        self._first_list_end: int | None = None
        self._last_list_end = 0
        self._awaiting_since: float | None = None

    @property
    def has_synced(self) -> bool:
        """Whether the handler has finished every item of its initial list. Never reverts."""
        return self._first_list_end is not None and self._handled >= self._first_list_end

    @property
    def caught_up(self) -> bool:
        """Whether it has also finished every relist, so that what it built is whole."""
        return self._first_list_end is not None and self._handled >= self._last_list_end

    @property
    def backlog(self) -> int:
        return len(self._queue)

    @property
    def stuck_for(self) -> float:
        """For how long an async handler has been working on one change."""
        return 0 if self._awaiting_since is None else time.monotonic() - self._awaiting_since

    def deliver(self, changes: Iterable[Change[T]]) -> None:
        self._queue.extend(changes)
        self._filled.set()

    def deliver_list(self, changes: Iterable[Change[T]]) -> None:
        self.deliver(changes)
        self._last_list_end = self._handled + len(self._queue)
        if self._first_list_end is None:
            self._first_list_end = self._last_list_end

    async def run(self) -> None:
        while True:
            await self._filled.wait()
            yield_at = time.monotonic() + _TIME_SLICE
            while self._queue:
                old, new = self._queue[0]
                try:
                    outcome = self._handler(old, new)
                    if outcome is not None and inspect.isawaitable(outcome):
                        self._awaiting_since = time.monotonic()
                        await outcome
                except (Exception, asyncio.CancelledError) as error:
                    reraise_if_cancelled()
                    key = next(each.key for each in (new, old) if each is not None)
                    failure = {"handler": self.name, "object": key, "err": describe(error)}
                    log.error("Handler failed", **failure, exc_info=error)
                self._queue.popleft()
                self._awaiting_since = None
                self._handled += 1
                if time.monotonic() > yield_at:  # a long list must not starve the probes
                    await asyncio.sleep(0)
                    yield_at = time.monotonic() + _TIME_SLICE
            self._filled.clear()
