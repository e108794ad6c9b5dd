"""The binder Lease: at most one process binds, and it has seen every bind made before its term.

A replica takes the Lease when kube-scheduler calls it, and keeps it until a peer that is being
called asks for it. Expiry is judged by how long we have watched the Lease go unrenewed, so no two
clocks are ever compared.
"""

import asyncio
import math
import socket
import uuid
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import TypeVar

from extender._clock import SYSTEM_CLOCK, Clock
from extender._kube.client import ADMISSION_TIMEOUT, TIMEOUT
from extender._kube.errors import ApiError
from extender._kube.leases import Announcement, Lease, LeaseClient, Revisions
from extender._scheduling.binding.announcements import Announcements
from extender._telemetry.logs import LogThrottle, log

_DURATION = 10
_MARGIN = 2.0  # we stop binding this long before a peer could find the Lease expired
_INTERVAL = 1.0
_RETRY = 0.25
_BATCH = 0.05  # the least time between two writes, in which announcements gather
_BURST, _BURST_BATCH = 4, 0.15  # after a write with so many, fewer writes leave more for the binds
_SLOW_WRITE = 2.0
_IDLE = 2.0  # a holder that has not been called for this long gives way to a peer that asks
_PATIENCE = 3.0  # a failure is reported once it has lasted this long
_WANTED = 15.0  # a call keeps us asking for this long, which outlasts a dead holder's term

T = TypeVar("T")


class BindPermit:
    """Without a Lease, this process is taken to be the only binder."""

    name: str | None = None

    def __init__(self) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:12]}"
        self._notes: dict[str, str] = {}  # those that no Lease has yet

    @property
    def holder(self) -> str | None:
        return None

    @property
    def error(self) -> str:
        """Why the Lease cannot be read or written, once that has lasted some seconds."""
        return ""

    @property
    def term(self) -> Hashable:
        """Changes whenever another process may have bound."""
        return None

    def note_call(self) -> None:
        """kube-scheduler has called, and the gate is open."""

    def not_ready_reason(self) -> str | None:
        """What must happen before we may bind, or None if we may."""
        return None

    def held_by_peer(self) -> bool:
        return False

    def read_note(self, key: str) -> str:
        """What a binder, this or an earlier one, has left for those that follow."""
        return self._notes.get(key, "")

    async def write_note(self, key: str, text: str) -> bool:
        """Whether it is stored, and we are still the binder."""
        self._notes[key] = text
        return True


class BinderLease(BindPermit):
    def __init__(
        self,
        leases: LeaseClient,
        *,
        take_over: Callable[[bool, Revisions], Awaitable[None]],
        inherit: Callable[[Sequence[Announcement]], Awaitable[None]],
        is_settled: Callable[[], bool],
        revisions: Callable[[], Revisions],
        announcements: Announcements,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        """`take_over` brings the view up to date. It is told whether Bindings that nobody has
        announced may be in flight, and what the predecessor's `revisions` were at its release.
        `inherit` then reserves room for the Bindings that were announced."""
        super().__init__()
        self.name = f"{leases.namespace}/{leases.name}"
        self._leases, self._clock = leases, clock
        self._take_over, self._inherit, self._is_settled = take_over, inherit, is_settled
        self._announcements, self._revisions = announcements, revisions
        self._seen: Lease | None = None
        self._seen_at: float | None = None  # when its holder or renewal last changed
        self._just_held: Lease | None = None  # if the last call was our own write
        self._called_at = self._valid_until = -math.inf
        self._term: tuple[str, int] | None = None  # ours, until we see another
        self._terms_ended = 0
        self._takeover: asyncio.Task[None] | None = None
        self._caught_up = False
        # What predecessors may have in flight, until a takeover has dealt with it.
        self._inherited: Sequence[Announcement] = ()
        self._unannounced = self._after_expiry = self._went_back = False
        self._write_took = 0.0
        self._error, self._failing_since = "", math.inf
        self._hurry = asyncio.Event()
        self._failures = LogThrottle(interval=30)
        announcements.on_waiting = self._hurry.set

    @property
    def holder(self) -> str | None:
        return (self._seen and self._seen.holder) or None

    @property
    def error(self) -> str:
        return self._error if self._clock.monotonic() - self._failing_since > _PATIENCE else ""

    @property
    def term(self) -> Hashable:
        return self._terms_ended

    def note_call(self) -> None:
        now = self._clock.monotonic()
        if now >= self._valid_until and now - self._called_at > _INTERVAL:
            self._hurry.set()
        self._called_at = now

    def not_ready_reason(self) -> str | None:
        if self._clock.monotonic() >= self._valid_until:
            return "the binder Lease"
        return None if self._caught_up else "the previous binder's writes"

    def held_by_peer(self) -> bool:
        if self._seen_at is None:
            return True  # for all that we know
        if self._seen is None or self._seen.holder in ("", self.identity):
            return False
        return self._clock.monotonic() - self._seen_at < self._seen.duration

    def read_note(self, key: str) -> str:
        return self._seen.annotations.get(key, "") if self._seen else ""

    async def write_note(self, key: str, text: str) -> bool:
        term = self.term
        if self.not_ready_reason():
            return False
        self._notes[key] = text
        self._hurry.set()
        is_over = await self._clock.until(lambda: key not in self._notes, _DURATION)
        return is_over and self.term == term and not self.not_ready_reason()

    async def run(self) -> None:
        try:
            while True:
                self._hurry.clear()
                self._raise_if_takeover_died()
                pause = await self._attempt(self._step)
                await self._clock.sleep(pause)
                asking = self._called_within(_WANTED) and self.holder != self.identity
                interval = _RETRY if asking or self._announcements.waiting else _INTERVAL
                await self._clock.wait(self._hurry, max(0, interval - pause))
        finally:
            self._valid_until = -math.inf
            self._stop_binding()

    async def resign(self) -> None:
        """For the end of the process, once `run` has stopped."""

        async def release_if_held() -> None:
            if (lease := await self._leases.read()) and lease.holder == self.identity:
                self._observe(lease)
                await self._give_way(lease)

        if self.holder == self.identity:
            await self._attempt(release_if_held)

    async def _attempt(self, action: Callable[[], Awaitable[None]]) -> float:
        """Returns how long to leave the API server alone."""
        started = self._clock.monotonic()
        try:
            await action()
        except ApiError as error:
            if error.status == 409:  # a peer wrote first
                self._hurry.set()
                return _BATCH
            self._error, self._failing_since = str(error), min(self._failing_since, started)
            if self._failures.should_log(None, error.status):
                log.warning("Failed to update binder lease", lease=self.name, err=str(error))
            return max(_RETRY, min(error.retry_after, _INTERVAL))
        self._failing_since = math.inf
        return _BURST_BATCH if self._announcements.under_way >= _BURST else _BATCH

    async def _step(self) -> None:
        lease, self._just_held = self._just_held, None
        if lease is None or not self._announcements.waiting:  # binds do not wait for a read too
            self._observe(lease := await self._leases.read())
        if lease is not None and lease.holder == self.identity:
            busy = self._called_within(_IDLE) or self._announcements.waiting
            if lease.wanted_by and not busy:
                await self._give_way(lease)
            else:
                await self._hold(lease)
            return
        if self._valid_until > -math.inf:
            self._valid_until = -math.inf
            log.warning("Lost binder lease", lease=self.name, holder=lease and lease.holder)
        if not self._called_within(_WANTED):
            return
        if not self.held_by_peer():
            if self.holder not in (None, self.identity):
                # Noted before the write, whose reply may be lost.
                announced = lease.announced if lease else None
                self._inherited, self._after_expiry = announced or (), True
                self._unannounced |= announced is None
            await self._hold(lease)
        elif lease is not None and not lease.wanted_by and self._called_within(_IDLE):
            await self._timed(self._leases.ask(lease, self.identity))

    def _observe(self, lease: Lease | None) -> None:
        previous = self._seen
        if lease and previous and not lease.follows(previous):
            log.warning("Binder lease went back", lease=self.name, holder=lease.holder or None)
            self._unannounced |= previous.holder not in ("", self.identity)  # its list is lost
            self._went_back = True
            self._end_term()
        elif self._term is not None and (lease is None or lease.term != self._term):
            self._end_term()
        if self._seen_at is None or (lease and (not previous or lease.renewal != previous.renewal)):
            self._seen_at = self._clock.monotonic()
        # A deleted Lease leaves the last sighting in place: its holder may not have noticed yet.
        self._seen = lease or previous

    async def _hold(self, lease: Lease | None) -> None:
        # Behind a slow admission webhook, a term must outlast this write and the next.
        duration = _DURATION + (math.ceil(2 * self._write_took) if self._writes_are_slow() else 0)
        valid_until = self._clock.monotonic() + duration - _MARGIN
        self._valid_until = min(self._valid_until, valid_until)
        with self._announcements.writing() as ours:
            announced = None if self._unannounced else [*self._inherited, *ours]
            notes = dict(self._notes)
            write = self._leases.hold(lease, self.identity, duration, announced, notes)
            held = await self._timed(write)
            self._notes = {key: text for key, text in self._notes.items() if notes.get(key) != text}
            if lease is None:
                self._seen = None  # we know that this one is new
            self._observe(held)
        if self._valid_until == -math.inf:
            log.info("Acquired binder lease", lease=self.name, identity=self.identity)
        if self._term is None:  # someone else may have held it since we did
            is_clean = not (self._unannounced or self._after_expiry or self._went_back)
            seen = lease.seen if lease and is_clean else {}
            self._term, self._takeover = held.term, asyncio.create_task(self._catch_up(seen))
        self._valid_until, self._just_held = valid_until, held

    async def _timed(self, write: Awaitable[T]) -> T:
        """The API server cuts admission short at our timeout, so a slow write earns a long one.
        Until then it is short, as a dead connection must not cost the Lease."""
        self._leases.write_timeout = ADMISSION_TIMEOUT if self._writes_are_slow() else TIMEOUT
        started = self._clock.monotonic()
        try:
            return await write
        finally:
            self._write_took = min(self._clock.monotonic() - started, ADMISSION_TIMEOUT)

    async def _catch_up(self, seen: Revisions) -> None:
        await self._take_over(self._unannounced, seen)
        await self._inherit(self._inherited)
        self._announcements.open(self._inherited)
        log.info("Caught up as binder", lease=self.name, afterExpiry=self._after_expiry)
        self._caught_up, self._inherited = True, ()
        self._unannounced = self._after_expiry = self._went_back = False

    def _raise_if_takeover_died(self) -> None:
        """We would go on renewing the Lease, and nothing would ever bind."""
        if self._takeover is not None and self._takeover.done() and not self._caught_up:
            cause = None if self._takeover.cancelled() else self._takeover.exception()
            raise RuntimeError("the takeover of the binder Lease has failed") from cause

    async def _give_way(self, lease: Lease) -> None:
        """Release it if nothing is in doubt. If not, it expires, and our successor takes care."""
        self._valid_until = self._called_at = -math.inf
        if self._is_settled() and not self._unannounced and not self._inherited:
            seen = self._revisions() if self._caught_up else {}
            self._observe(await self._timed(self._leases.release(lease, seen)))
            log.info("Released binder lease", lease=self.name)

    def _end_term(self) -> None:
        self._term, self._caught_up = None, False
        self._terms_ended += 1
        self._notes.clear()
        self._stop_binding()

    def _stop_binding(self) -> None:
        if self._takeover is not None:
            self._takeover.cancel()
            self._takeover = None
        self._announcements.close()

    def _writes_are_slow(self) -> bool:
        return self._write_took > _SLOW_WRITE

    def _called_within(self, seconds: float) -> bool:
        return self._clock.monotonic() - self._called_at < seconds
