"""One handler's ordered queue, and whether the handler has worked through it."""

import asyncio
import inspect
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Generic, NamedTuple

from extender._informer.progress import Progress
from extender._informer.source import T
from extender._telemetry.logs import describe, log

# (None, new) is an addition, (old, None) a deletion. An update never changes the UID.
Change = tuple[T | None, T | None]
Handler = Callable[[T | None, T | None], Awaitable[None] | None]

_TIME_SLICE = 0.02
_SHORT_QUEUE = 256


def reraise_if_cancelled() -> None:
    """For an except block around others' code, which may raise CancelledError of its own."""
    if (task := asyncio.current_task()) is not None and task.cancelling():
        raise asyncio.CancelledError


def changes_between(old: T | None, new: T | None) -> Iterator[Change[T]]:
    if old is not None and new is not None and old.uid != new.uid:
        yield old, None
        yield None, new
    elif old is not new:
        yield old, new


class _Queued(NamedTuple, Generic[T]):
    old: T | None
    new: T | None
    serial: int
    as_of: float  # of a view that has everything before this change

    @property
    def key(self) -> str:
        return next(each.key for each in (self.new, self.old) if each is not None)


class Registration(Generic[T]):
    """A handler that falls far behind skips the states between an object's first and last, so
    the queue grows with the objects that exist and not with the changes made to them."""

    def __init__(self, name: str, handler: Handler[T], progress: Progress) -> None:
        self.name = name
        self._handler, self._progress = handler, progress
        self._queue: deque[_Queued[T]] = deque()  # a change leaves it when the handler has returned
        self._filled = asyncio.Event()
        self._delivered = 0
        self._first_list_end: int | None = None
        self._last_list_end = 0
        self._merge_at = _SHORT_QUEUE

    @property
    def has_synced(self) -> bool:
        """Whether the handler has finished every item of its initial list. Never reverts."""
        return self._first_list_end is not None and self._has_handled(self._first_list_end)

    @property
    def caught_up(self) -> bool:
        """Whether it has also finished every relist, so that what it built is whole."""
        return self._first_list_end is not None and self._has_handled(self._last_list_end)

    @property
    def backlog(self) -> int:
        return len(self._queue)

    @property
    def as_of(self) -> float:
        """The handler has finished with every change that was made before this time."""
        return self._queue[0].as_of if self._queue else self._progress.as_of

    def deliver(self, changes: Iterable[Change[T]]) -> None:
        self._enqueue(changes)
        if len(self._queue) > self._merge_at:
            self._merge()

    def deliver_list(self, changes: Iterable[Change[T]]) -> None:
        waiting = len(self._queue)
        self._enqueue(changes)
        if waiting > _SHORT_QUEUE:
            self._merge()
        self._merge_at = _SHORT_QUEUE + 2 * len(self._queue)
        self._last_list_end = self._delivered
        if self._first_list_end is None:
            self._first_list_end = self._last_list_end

    async def run(self) -> None:
        while True:
            await self._filled.wait()
            yield_at = time.monotonic() + _TIME_SLICE
            while self._queue:
                change = self._queue[0]
                try:
                    outcome = self._handler(change.old, change.new)
                    if outcome is not None and inspect.isawaitable(outcome):
                        await outcome
                except (Exception, asyncio.CancelledError) as error:
                    reraise_if_cancelled()
                    failure = {"handler": self.name, "object": change.key, "err": describe(error)}
                    log.error("Handler failed", **failure, exc_info=error)
                self._queue.popleft()
                if time.monotonic() > yield_at:  # a long list must not starve the probes
                    await asyncio.sleep(0)
                    yield_at = time.monotonic() + _TIME_SLICE
            self._merge_at = _SHORT_QUEUE
            self._filled.clear()

    def _has_handled(self, serial: int) -> bool:
        return not self._queue or self._queue[0].serial > serial

    def _enqueue(self, changes: Iterable[Change[T]]) -> None:
        for old, new in changes:
            self._delivered += 1
            self._queue.append(_Queued(old, new, self._delivered, self._progress.as_of))
        self._filled.set()

    def _merge(self) -> None:
        """Leave one change for each object, in the place of its first."""
        head = self._queue.popleft()  # the handler may be working on it
        merged: dict[str, _Queued[T]] = {}
        for change in self._queue:
            if (first := merged.setdefault(key := change.key, change)) is not change:
                merged[key] = first._replace(new=change.new)
        self._queue = deque([head])
        for first in merged.values():
            for old, new in changes_between(first.old, first.new):
                self._queue.append(_Queued(old, new, first.serial, first.as_of))
        self._merge_at = _SHORT_QUEUE + 2 * len(self._queue)
