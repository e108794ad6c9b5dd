"""The gate: no verb answers from a view that cannot be vouched for.

It is computed from its checks at every use and never stored, so no timer has to fire for it to
close: a process that wakes from a pause finds it closed at once.
"""

import asyncio
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from extender._clock import SYSTEM_CLOCK
from extender._model.duration import format_duration
from extender._model.reasons import SIGNATURE
from extender._telemetry.logs import log

_REPORT_INTERVAL = 3.0
_RETRY_WINDOW = 15.0  # kube-scheduler retries a pod within 10s of an error


class Check(NamedTuple):
    name: str
    not_ready_reason: str | None  # None if it passes


class Gate:
    def __init__(self, checks: Callable[[], list[Check]]) -> None:
        self.checks = checks
        self._closed_since: float | None = time.monotonic()
        self._held_at = -math.inf

    def is_open(self) -> bool:
        return not any(check.not_ready_reason for check in self.checks())

    def error(self) -> str:
        """For `kubectl describe pod`, so it names what is awaited and has no figures."""
        names = ", ".join(check.name for check in self.checks() if check.not_ready_reason)
        return f"{SIGNATURE} is not ready: waiting for {names}"

    def progress(self) -> str:
        return "; ".join(f"{name} ({awaited})" for name, awaited in self.checks() if awaited)

    def note_held_request(self) -> None:
        self._held_at = time.monotonic()

    def stalls_scheduler(self, patience: float) -> bool:
        """Whether it has been closed that long on a kube-scheduler that is calling: the leader."""
        now = time.monotonic()
        closed_for = 0 if self._closed_since is None else now - self._closed_since
        return closed_for > patience and now - self._held_at < _RETRY_WINDOW

    async def narrate(self) -> None:
        while True:
            closed_since = self._closed_since or time.monotonic()
            while not await SYSTEM_CLOCK.until(self.is_open, _REPORT_INTERVAL):
                log.info("Waiting for the gate", waitingFor=self.progress())
            self._closed_since = None
            log.info("Opened the gate", closedFor=format_duration(time.monotonic() - closed_since))
            while self.is_open():
                await asyncio.sleep(0.1)
            self._closed_since = time.monotonic()
            log.warning("Closed the gate", waitingFor=self.progress())
