"""Lets a filter wait a moment for the previous pod's bind, while caps are tight.

kube-scheduler filters the next pod before it binds the last. If both were offered the same last
slot, the second check would refuse one, which costs that pod a second of backoff. This only saves
time: the caps never depend on it.
"""

import asyncio
import math
import time
from contextlib import suppress

_WAIT = 0.05
_TIGHT_FOR = 10.0
_PAUSE = 0.5  # after waiting in vain, as for a pod whose volumes are being provisioned


class PreviousBindWait:
    def __init__(self) -> None:
        self._expected = ""
        self._arrived = asyncio.Event()
        self._tight_until = -math.inf
        self._paused_until = math.inf  # until a first bind shows that we are the binder

    def note_refusal(self) -> None:
        self._tight_until = time.monotonic() + _TIGHT_FOR

    def expect_bind(self, uid: str) -> None:
        self._expected = uid
        self._arrived.clear()

    def note_bind(self, uid: str) -> None:
        if self._paused_until == math.inf:
            self._paused_until = -math.inf
        if uid == self._expected:
            self._expected = ""
            self._arrived.set()

    async def wait(self, uid: str) -> None:
        if self._expected in ("", uid):
            return
        if self._paused_until < time.monotonic() < self._tight_until:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WAIT):
                    await self._arrived.wait()
                    return
            self._expected, self._paused_until = "", time.monotonic() + _PAUSE
