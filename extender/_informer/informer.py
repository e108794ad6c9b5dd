"""A shared informer that knows how old its view may be, and when it cannot be trusted at all.

The view starts from a consistent list, and a watch keeps it up. Three things end the trust in it:

- A gap: a 410, silence for `max_staleness`, or storage at a lower revision than some seconds ago.
  Only another list mends that, and one that is merely late is not taken.
- A lost connection, during which etcd may have been restored from a snapshot. A resumed watch would
  not say so, and the revision may have passed ours again. So the watch resumes one event early. If
  that event comes again, the history is the same, and no list is needed.
- Lag: see `staleness`. It ends when the watch and the handlers catch up.
"""

import asyncio
from contextlib import aclosing
from typing import Generic, NamedTuple

from extender._clock import SYSTEM_CLOCK, Clock
from extender._informer.progress import Progress, revision
from extender._informer.registration import Change, Handler, Registration, changes_between
from extender._informer.source import Source, T, WatchEvent
from extender._kube.backoff import Backoff
from extender._kube.errors import ApiError
from extender._model.duration import format_duration
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle, log

# So few events fit in the sockets' buffers: the server cannot have had to keep any back.
_FEW_EVENTS = 32
# How often storage is asked for its revision, at the least, while a watch is busy or quiet.
_BUSY_PROBE, _QUIET_PROBE = 2.0, 10.0
_MAX_LIST_LAG, _LATE_LIST_RETRY = 5.0, 0.5


class _LastEvent(NamedTuple, Generic[T]):
    event: WatchEvent[T]
    after: str  # the resourceVersion from which a watch delivers it first


class Informer(Generic[T]):
    def __init__(
        self, name: str, source: Source[T], max_staleness: float, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self.name = name
        self.store: dict[str, T] = {}
        self.registrations: list[Registration[T]] = []
        self.error = ""  # why the last list or watch failed, until one succeeds
        self.error_status = 0  # the HTTP status of that failure
        self._source, self._clock = source, clock
        self._max_staleness = max_staleness
        self._period = max_staleness / 3  # of a watch
        self._resource_version = ""
        self._has_listed = False
        self._listed_so_far = self._watched_so_far = 0
        self._gap = True
        self._last_event: _LastEvent[T] | None = None
        self._awaited: _LastEvent[T] | None = None  # from a lost connection until it comes again
        self._last_sign_of_life = clock.monotonic()
        self._progress = Progress(clock.monotonic(), min(self._period, _MAX_LIST_LAG))
        self._probe_was_late = False
        self._relist_requested = asyncio.Event()
        self._tasks: asyncio.TaskGroup | None = None
        self._failures = LogThrottle(interval=30)

    def add_handler(self, name: str, handler: Handler[T]) -> Registration[T]:
        """A handler added late gets the store as its initial list."""
        registration: Registration[T] = Registration(name, handler, self._progress)
        self.registrations.append(registration)
        if self._has_listed:
            registration.deliver_list((None, item) for item in self.store.values())
        if self._tasks is not None:
            self._tasks.create_task(registration.run())
        return registration

    @property
    def staleness(self) -> float:
        """How old the handlers' view may be, from silence, a slow list, or any backlog."""
        as_of = min((each.as_of for each in self.registrations), default=self._progress.as_of)
        return self._clock.monotonic() - min(as_of, self._last_sign_of_life)

    def not_ready_reason(self) -> str | None:
        """What must happen before the handlers' view can be trusted, or None if it can."""
        if self._gap:
            progress = f"{'re' * self._has_listed}listing, {self._listed_so_far} so far"
            return self.error or progress
        if self._awaited:
            return self.error or "resuming the watch"
        now = self._clock.monotonic()
        if (silence := now - self._last_sign_of_life) > self._max_staleness:
            return f"no sign of life for {format_duration(silence)}"
        if (lag := now - self._progress.as_of) > self._max_staleness:
            return f"up to {format_duration(lag)} behind"
        for registration in self.registrations:
            if not registration.caught_up or now - registration.as_of > self._max_staleness:
                return f"handler {registration.name} has {registration.backlog} objects to go"
        return None

    def last_change(self) -> int:
        """Its revision, which any watch will reach. A list's or a bookmark's it may not."""
        if self._last_event:
            return revision(self._last_event.event.resource_version)
        return max((revision(each.resource_version) for each in self.store.values()), default=0)

    def has_handled(self, change: int) -> bool:
        """Whether the handlers have finished with every change up to this revision."""
        idle = not any(each.backlog for each in self.registrations)
        return idle and self._progress.delivered >= change and not self.not_ready_reason()

    async def probe(self) -> bool:
        """Ask storage for its revision. This measures the lag of a busy watch, and shows a restore
        that broke no connection of ours. False if the answer is behind what we know."""
        expected = self._progress.expect(asked_at := self._clock.monotonic())
        resource_version = await self._source.latest_version(next(iter(self.store), ""))
        self._probe_was_late = expected.is_late(resource_version)
        if self._probe_was_late:
            self._progress.mark(resource_version, asked_at - self._progress.max_lag)
        elif revision(resource_version) < expected.settled:
            self._note_restore(f"it is at {resource_version}, and was at {expected.settled}")
        else:
            self._progress.mark(resource_version, asked_at)
        return revision(resource_version) >= expected.highest

    def relist(self, at_least: int = 0) -> None:
        """Distrust the view until a list that starts after this call has been handled.

        `at_least` is a revision that someone else has seen.
        """
        self._progress.highest = max(self._progress.highest, at_least)
        self._gap = True
        self._relist_requested.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            for registration in self.registrations:
                self._tasks.create_task(registration.run())
            while True:
                tasks = list(map(self._tasks.create_task, (self._reflect(), self._keep_probing())))
                await self._relist_requested.wait()
                self._relist_requested.clear()
                for task in tasks:
                    task.cancel()
                self._gap = True  # a list that began before the request may have ended since

    async def _reflect(self) -> None:
        backoff = Backoff()
        while True:
            listing = self._gap = self._gap or self._has_been_silent()
            try:
                if listing:
                    while not await self._list():
                        await self._clock.sleep(_LATE_LIST_RETRY)
                else:
                    await self._watch()
                    backoff.reset()  # not after a list: a watch that always fails would hammer
                self.error = ""
            except ApiError as error:
                self._report(error, listing)
                if not error.refused:  # no answer, or perhaps a load balancer's
                    self._awaited = self._last_event
                    self._gap = self._gap or self._awaited is None
                # 504 is how some servers say that our resourceVersion is from their future.
                self._gap = self._gap or error.status in (410, 504)
                await self._clock.sleep(max(backoff.next(), error.retry_after))

    async def _list(self) -> bool:
        """False if the list is late. It would take back binds that we have seen."""
        started, self._listed_so_far = self._clock.monotonic(), 0
        expected = self._progress.expect(started)
        listed: dict[str, T] = {}
        async with aclosing(self._source.list()) as pages:
            async for page in pages:
                if expected.is_late(page.resource_version):
                    return False
                if page.first:
                    listed.clear()
                for item in page.items:
                    # Keeping the old copy of what is unchanged stops a relist doubling our memory.
                    old = self.store.get(key := item.key)
                    listed[key] = old if old is not None and _same(old, item) else item
                self.error, self._listed_so_far = "", len(listed)
                resource_version = page.resource_version
        self._progress.start_over(resource_version, as_of=started)
        self._replace(listed, resource_version)
        elapsed = format_duration(self._clock.monotonic() - started)
        log.info("Listed", resource=self.name, count=len(listed), duration=elapsed)
        return True

    def _replace(self, listed: dict[str, T], resource_version: str) -> None:
        changes: list[Change[T]] = [(o, None) for k, o in self.store.items() if k not in listed]
        for key, item in listed.items():
            changes.extend(changes_between(self.store.get(key), item))
        for registration in self.registrations:
            registration.deliver_list(changes)
        if self._has_listed:
            metrics.RELISTS.labels(self.name).inc()
        self.store, self._resource_version, self._has_listed = listed, resource_version, True
        self._last_event = self._awaited = None
        self._last_sign_of_life = self._clock.monotonic()
        self._gap = self._relist_requested.is_set()

    async def _watch(self) -> None:
        started, self._watched_so_far = self._clock.monotonic(), 0
        # A short watch gives the quickest proof that all is well again.
        hurry = self.error or started - self._progress.as_of > self._period / 2
        timeout_seconds = 1 if hurry else max(1, int(self._period))
        start = self._awaited.after if self._awaited else self._resource_version
        events = self._source.watch(start, timeout_seconds, timeout_seconds + self._period)
        async with aclosing(events):
            async for event in events:
                if not self._note_sign_of_life():
                    return
                if self._awaited is None:
                    self._apply(event)
                elif _same(self._awaited.event, event):
                    self._awaited, self.error = None, ""
                    self._resource_version = event.resource_version
                else:
                    self._note_restore("the watch tells another history")
                    return
                self._watched_so_far += 1
        if self._clock.monotonic() - started < 0.9 * timeout_seconds:
            raise ApiError(f"cannot watch {self.name}: the server closed the watch early")
        if self._awaited:
            self._note_restore("the watch does not repeat its last event")
        elif self._note_sign_of_life() and self._watched_so_far <= _FEW_EVENTS:
            # However late we have read its end, the server ended it on time.
            self._progress.vouch(min(self._clock.monotonic(), started + timeout_seconds))

    async def _keep_probing(self) -> None:
        asked_at = self._clock.monotonic()
        while True:
            await self._clock.sleep(min(self._period / 5, _BUSY_PROBE))
            self._progress.note_time(now := self._clock.monotonic())
            busy = self._watched_so_far > _FEW_EVENTS or now - self._progress.as_of > self._period
            busy |= self._probe_was_late
            if self._gap or not (busy or now - asked_at >= min(self._period, _QUIET_PROBE)):
                continue
            asked_at = now
            try:
                await self.probe()
            except ApiError as error:
                log.debug("Failed to probe", resource=self.name, err=str(error))
                await self._clock.sleep(error.retry_after)

    def _note_restore(self, evidence: str) -> None:
        log.warning("Storage may have gone back", resource=self.name, reason=evidence)
        self.relist()

    def _has_been_silent(self) -> bool:
        return self._clock.monotonic() - self._last_sign_of_life > self._max_staleness

    def _note_sign_of_life(self) -> bool:
        """Refuse one that comes too late, such as what a socket buffered while we were paused."""
        if self._has_been_silent():
            return False
        self._last_sign_of_life = self._clock.monotonic()
        return True

    def _apply(self, event: WatchEvent[T]) -> None:
        if event.key:
            self._last_event = _LastEvent(event, self._resource_version)
            old = self.store.get(event.key)
            if event.current is not None:
                self.store[event.key] = event.current
            elif old is not None:
                del self.store[event.key]
            for registration in self.registrations:
                registration.deliver(changes_between(old, event.current))
        self._resource_version = event.resource_version
        self._progress.reach(event.resource_version)

    def _report(self, error: ApiError, listing: bool) -> None:
        self.error, self.error_status = str(error), error.status
        if self._failures.should_log(listing, self.error) or error.status == 410:
            message = "Failed to list" if listing else "Failed to watch"
            log.warning(message, resource=self.name, err=self.error)


def _same(old: object, new: object) -> bool:
    """By content: after a restore, a resourceVersion can come again with other content."""
    try:
        return bool(old == new)
    except Exception:  # a feed's values are a plugin's, and need not be comparable
        return False
