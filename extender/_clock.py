"""Time as a value that is passed in, so that a test can run hours of it in a moment."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress

_POLL_INTERVAL = 0.01


class Clock:
    def time(self) -> float:
        """Unix time, for whatever is compared with the API server's timestamps."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, event: asyncio.Event, timeout: float) -> bool:
        """Whether the event was set in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await event.wait()
        return event.is_set()

    async def until(self, condition: Callable[[], object], timeout: float = math.inf) -> bool:
        """Whether the condition came true in time. If so, it holds until the caller next awaits."""
        deadline = self.monotonic() + timeout
        while not condition():
            if self.monotonic() >= deadline:
                return False
            await self.sleep(_POLL_INTERVAL)
        return True


SYSTEM_CLOCK = Clock()
