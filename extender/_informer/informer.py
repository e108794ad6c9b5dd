"""A shared informer that knows when its view cannot be trusted.

The view is current from the end of a consistent list, for as long as a watch from that list shows
signs of life. A 410, or silence for `max_staleness`, ends that, and only another list restores it:
the first event after a silence says nothing about the backlog behind it.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import aclosing
from typing import Generic

from extender._informer.registration import Change, Handler, Registration
from extender._informer.source import Source, T, WatchEvent
from extender._kube.backoff import Backoff
from extender._kube.errors import ApiError
from extender._model.duration import format_duration
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle, log


class Informer(Generic[T]):
    def __init__(self, name: str, source: Source[T], max_staleness: float) -> None:
        self.name = name
        self.store: dict[str, T] = {}
        self.registrations: list[Registration[T]] = []
        self.error = ""  # why the last list or watch failed, until one succeeds
        self._source = source
        self._max_staleness = max_staleness
        self._resource_version = ""
        self._has_listed = False
        self._listed_so_far = 0
        self._gap = True
        self._last_sign_of_life = time.monotonic()
        self._relist_requested = asyncio.Event()
        self._tasks: asyncio.TaskGroup | None = None
        self._failures = LogThrottle(interval=30)

    def add_handler(self, name: str, handler: Handler[T]) -> Registration[T]:
        """A handler added late gets the store as its initial list."""
        registration: Registration[T] = Registration(name, handler)
        self.registrations.append(registration)
        if self._has_listed:
            registration.deliver_list((None, item) for item in self.store.values())
        if self._tasks is not None:
            self._tasks.create_task(registration.run())
        return registration

    @property
    def staleness(self) -> float:
        return time.monotonic() - self._last_sign_of_life

    def not_ready_reason(self) -> str | None:
        """What must happen before the handlers' view can be trusted, or None if it can."""
        if self._gap:
            progress = f"{'re' * self._has_listed}listing, {self._listed_so_far} so far"
            return self.error or progress
        if self.staleness > self._max_staleness:
            return f"no sign of life for {format_duration(self.staleness)}"
        for registration in self.registrations:
            if not registration.caught_up or registration.stuck_for > self._max_staleness:
                return f"handler {registration.name} has {registration.backlog} objects to go"
        return None

    def relist(self) -> None:
        """Distrust the view until a list that starts after this call has been handled."""
        self._gap = True
        self._relist_requested.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            for registration in self.registrations:
                self._tasks.create_task(registration.run())
            while True:
                reflecting = self._tasks.create_task(self._reflect())
                await self._relist_requested.wait()
                self._relist_requested.clear()
                reflecting.cancel()
                self._gap = True  # a list that began before the request may have ended since

    async def _reflect(self) -> None:
        backoff = Backoff()
        while True:
            listing = self._gap = self._gap or self.staleness > self._max_staleness
            try:
                if listing:
                    await self._list()
                else:
                    await self._watch()
                    backoff.reset()  # not after a list: a watch that always fails would hammer
                self.error = ""
            except ApiError as error:
                self._report(error, listing)
                # 504 is how the server says that our resourceVersion is from its future.
                self._gap = self._gap or error.status in (410, 504)
                await asyncio.sleep(max(backoff.next(), error.retry_after))

    async def _list(self) -> None:
        started, self._listed_so_far = time.monotonic(), 0
        listed: dict[str, T] = {}
        async with aclosing(self._source.list()) as pages:
            async for page in pages:
                if page.first:
                    listed.clear()
                for item in page.items:
                    # Keeping the old copy of what is unchanged stops a relist doubling our memory.
                    old = self.store.get(key := item.key)
                    listed[key] = old if old is not None and _same(old, item) else item
                self.error, self._listed_so_far = "", len(listed)
                resource_version = page.resource_version
        self._replace(listed, resource_version)
        elapsed = format_duration(time.monotonic() - started)
        log.info("Listed", resource=self.name, count=len(listed), duration=elapsed)

    def _replace(self, listed: dict[str, T], resource_version: str) -> None:
        changes: list[Change[T]] = [(o, None) for k, o in self.store.items() if k not in listed]
        for key, item in listed.items():
            changes.extend(_changes(self.store.get(key), item))
        for registration in self.registrations:
            registration.deliver_list(changes)
        if self._has_listed:
            metrics.RELISTS.labels(self.name).inc()
        self.store, self._resource_version, self._has_listed = listed, resource_version, True
        self._last_sign_of_life = time.monotonic()
        self._gap = self._relist_requested.is_set()

    async def _watch(self) -> None:
        period = self._max_staleness / 3
        # After a failure, a short watch gives the quickest proof that all is well again.
        timeout_seconds = 1 if self.error else max(1, int(period))
        started, received = time.monotonic(), False
        events = self._source.watch(
            self._resource_version, timeout_seconds, timeout_seconds + period
        )
        async with aclosing(events):
            async for event in events:
                if not self._note_sign_of_life():
                    return
                self._apply(event)
                received = True
        if time.monotonic() - started >= 0.9 * timeout_seconds:
            self._note_sign_of_life()
        elif not received:
            raise ApiError(f"cannot watch {self.name}: the server closed the watch early")

    def _note_sign_of_life(self) -> bool:
        """Refuse one that comes too late, such as what a socket buffered while we were paused."""
        if self.staleness > self._max_staleness:
            return False
        self._last_sign_of_life = time.monotonic()
        return True

    def _apply(self, event: WatchEvent[T]) -> None:
        self._resource_version = event.resource_version
        if not event.key:
            return
        old = self.store.pop(event.key, None)
        if event.current is not None:
            self.store[event.key] = event.current
        for registration in self.registrations:
            registration.deliver(_changes(old, event.current))

    def _report(self, error: ApiError, listing: bool) -> None:
        self.error = str(error)
        if self._failures.should_log(listing, self.error) or error.status == 410:
            message = "Failed to list" if listing else "Failed to watch"
            log.warning(message, resource=self.name, err=self.error)


def _same(old: T, new: T) -> bool:
    return old.resource_version == new.resource_version and old.uid == new.uid


def _changes(old: T | None, new: T | None) -> Iterator[Change[T]]:
    if old is not None and new is not None and old.uid != new.uid:
        yield old, None
        yield None, new
    elif old is not new:
        yield old, new
