"""The binder Lease: at most one process binds, and it has seen every bind made before its term.

A replica takes the Lease when kube-scheduler calls it, and keeps it until a peer that is being
called asks for it. Expiry is judged by how long we have watched the Lease go unrenewed, so no two
clocks are ever compared.
"""

import asyncio
import math
import socket
import time
import uuid
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress

from extender._kube.errors import ApiError
from extender._kube.leases import Lease, LeaseClient
from extender._telemetry.logs import LogThrottle, log

_DURATION = 10
_MARGIN = 2.0  # we stop binding this long before a peer could find the Lease expired
_INTERVAL = 1.0
_IDLE = 2.0  # a holder that has not been called for this long gives way to a peer that asks
_PATIENCE = 3.0  # a failure is reported once it has lasted this long
_WANTED = 15.0  # a call keeps us asking for this long: kube-scheduler retries within 10s


class BindPermit:
    """Without a Lease, this process is taken to be the only binder."""

    name: str | None = None

    def __init__(self) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:12]}"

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


class BinderLease(BindPermit):
    def __init__(
        self,
        leases: LeaseClient,
        take_over: Callable[[bool], Awaitable[None]],
        is_settled: Callable[[], bool],
    ) -> None:
        super().__init__()
        self.name = f"{leases.namespace}/{leases.name}"
        self._leases = leases
        self._take_over = take_over
        self._is_settled = is_settled
        self._seen: Lease | None = None
        self._seen_at: float | None = None  # when its holder or renewal last changed
        self._called_at = self._valid_until = -math.inf
        self._term: tuple[str, int] | None = None  # the latest in which we held it
        self._takeover: asyncio.Task[None] | None = None
        self._caught_up = False
        self._unreleased = False  # a predecessor's Bindings may be in flight
        self._error, self._worked_at = "", time.monotonic()
        self._hurry = asyncio.Event()
        self._failures = LogThrottle(interval=30)

    @property
    def holder(self) -> str | None:
        return (self._seen and self._seen.holder) or None

    @property
    def error(self) -> str:
        return self._error if time.monotonic() - self._worked_at > _PATIENCE else ""

    @property
    def term(self) -> Hashable:
        return self._term

    def note_call(self) -> None:
        now = time.monotonic()
        if now >= self._valid_until and now - self._called_at > _INTERVAL:
            self._hurry.set()
        self._called_at = now

    def not_ready_reason(self) -> str | None:
        if time.monotonic() >= self._valid_until:
            return "the binder Lease"
        return None if self._caught_up else "the previous binder's writes"

    def held_by_peer(self) -> bool:
        if self._seen_at is None:
            return True  # for all that we know
        if self._seen is None or self._seen.holder in ("", self.identity):
            return False
        return time.monotonic() - self._seen_at < self._seen.duration

    async def run(self) -> None:
        try:
            while True:
                self._hurry.clear()
                await self._attempt(self._step)
                asking = self._called_within(_WANTED) and self.holder != self.identity
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._hurry.wait(), 0.25 if asking else _INTERVAL)
        finally:
            self._abandon_takeover()

    async def resign(self) -> None:
        """For the end of the process, once `run` has stopped."""

        async def release_if_held() -> None:
            if (lease := await self._leases.read()) and lease.holder == self.identity:
                await self._give_way(lease)

        if self._term is not None:
            await self._attempt(release_if_held)

    async def _attempt(self, action: Callable[[], Awaitable[None]]) -> None:
        try:
            await action()
        except ApiError as error:
            if error.status == 409:  # a peer wrote first
                self._hurry.set()
                return
            self._error = str(error)
            if self._failures.should_log(None, error.status):
                log.warning("Failed to update binder lease", lease=self.name, err=str(error))
        else:
            self._error, self._worked_at = "", time.monotonic()

    async def _step(self) -> None:
        lease = await self._leases.read()
        self._observe(lease)
        if lease is not None and lease.holder == self.identity:
            if lease.wanted_by and not self._called_within(_IDLE):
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
                self._abandon_takeover()  # finishing now, an earlier one would clear the flag
                self._unreleased = True  # noted before the write, whose reply may be lost
            await self._hold(lease)
        elif lease is not None and not lease.wanted_by and self._called_within(_IDLE):
            await self._leases.ask(lease, self.identity)

    def _observe(self, lease: Lease | None) -> None:
        # A deleted Lease leaves the last sighting in place: its holder may not have noticed yet.
        previous = self._seen
        if self._seen_at is None or (lease and (not previous or lease.renewal != previous.renewal)):
            self._seen_at = time.monotonic()
        self._seen = lease or previous

    async def _hold(self, lease: Lease | None) -> None:
        started = time.monotonic()
        held = await self._leases.hold(lease, self.identity, _DURATION)
        self._observe(held)
        if self._valid_until == -math.inf:
            log.info("Acquired binder lease", lease=self.name, identity=self.identity)
        if held.term != self._term:  # someone else has held it since we did
            self._term, self._caught_up = held.term, False
            self._abandon_takeover()
            self._takeover = asyncio.create_task(self._catch_up())
        self._valid_until = started + _DURATION - _MARGIN

    async def _catch_up(self) -> None:
        await self._take_over(self._unreleased)
        log.info("Caught up as binder", lease=self.name, afterExpiry=self._unreleased)
        self._caught_up, self._unreleased = True, False

    async def _give_way(self, lease: Lease) -> None:
        """Release it if nothing is in doubt. If not, it expires, and our successor takes care."""
        self._valid_until = self._called_at = -math.inf
        if self._is_settled() and not self._unreleased:
            self._observe(await self._leases.release(lease))
            log.info("Released binder lease", lease=self.name)

    def _abandon_takeover(self) -> None:
        if self._takeover is not None:
            self._takeover.cancel()

    def _called_within(self, seconds: float) -> bool:
        return time.monotonic() - self._called_at < seconds
