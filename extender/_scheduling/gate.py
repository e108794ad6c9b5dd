"""The gate: no verb answers while the extender's copy of the cluster may be out of date.

It is computed from its checks at every use and never stored, so no timer has to fire for it to
close: a process that wakes from a pause finds it closed at once.
"""

import math
from collections.abc import Callable

import msgspec

from extender._clock import Clock
from extender._model.duration import format_duration
from extender._model.reasons import SIGNATURE
from extender._telemetry.logs import log

_REPORT_INTERVAL = 3.0
_RETRY_WINDOW = 35.0  # kube-scheduler retries a pod within 25s of an error


class Check(msgspec.Struct, gc=False):
    name: str
    not_ready_reason: str | None


class NotReadyError(Exception):
    """Its text goes into the pod's condition, so it names what is awaited and has no figures."""

    def __init__(self, awaited: str) -> None:
        super().__init__(f"{SIGNATURE} is not ready: waiting for {awaited}")


class ShuttingDownError(NotReadyError):
    def __init__(self) -> None:
        Exception.__init__(self, f"{SIGNATURE} is shutting down")


class Stall:
    """For how long something has been wrong, if kube-scheduler is calling and suffers from it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._since: float | None = None
        self._felt_at = -math.inf

    def begin(self) -> None:
        if self._since is None:
            self._since = self._clock.monotonic()

    def note_held_request(self) -> None:
        self.begin()
        self._felt_at = self._clock.monotonic()

    def end(self) -> None:
        self._since = None

    @property
    def duration(self) -> float:
        return 0 if self._since is None else self._clock.monotonic() - self._since

    @property
    def seconds(self) -> float:
        return self.duration if self._clock.monotonic() - self._felt_at < _RETRY_WINDOW else 0


class Gate:
    def __init__(self, checks: Callable[[], list[Check]], clock: Clock) -> None:
        self.checks = checks
        self.stall = Stall(clock)
        self._clock = clock

    def is_open(self) -> bool:
        return not self._failing()

    def error(self) -> NotReadyError:
        return NotReadyError(", ".join(check.name for check in self._failing()))

    def progress(self) -> str:
        return "; ".join(f"{check.name} ({check.not_ready_reason})" for check in self._failing())

    async def wait(self, timeout: float) -> None:
        """Raises NotReadyError. Otherwise it is open until the caller next awaits."""
        if not self.is_open():
            self.stall.note_held_request()
            if not await self._clock.until(self.is_open, timeout):
                raise self.error()

    async def narrate(self) -> None:
        while True:
            self.stall.begin()
            while not await self._clock.until(self.is_open, _REPORT_INTERVAL):
                log.info("Waiting for the gate", waitingFor=self.progress())
            log.info("Opened the gate", closedFor=format_duration(self.stall.duration))
            while self.is_open():
                self.stall.end()
                await self._clock.sleep(0.1)
            log.warning("Closed the gate", waitingFor=self.progress())

    def _failing(self) -> list[Check]:
        return [check for check in self.checks() if check.not_ready_reason]
