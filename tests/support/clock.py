"""Virtual time, for the parts that take a clock."""

import asyncio
import heapq
import itertools

from extender._clock import Clock

_TURNS = 20  # of the event loop: enough for any chain of awaits that does no I/O


class VirtualClock(Clock):
    """It stands still until `advance`, which wakes the sleepers in order."""

    def __init__(self, now=1_800_000_000.0):
        self.now = now
        self._sleepers, self._serial = [], itertools.count()

    def time(self):
        return self.now

    monotonic = time

    async def sleep(self, seconds):
        await self._alarm(seconds)

    async def wait(self, event, timeout):
        either = [asyncio.ensure_future(event.wait()), self._alarm(timeout)]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in either:
                each.cancel()
        return event.is_set()

    async def advance(self, seconds):
        end = self.now + seconds
        while True:
            for _ in range(_TURNS):
                await asyncio.sleep(0)
            if not self._sleepers or self._sleepers[0][0] > end:
                break
            due, _, alarm = heapq.heappop(self._sleepers)
            if not alarm.done():
                self.now = max(self.now, due)
                alarm.set_result(None)
        self.now = end

    def _alarm(self, seconds):
        alarm = asyncio.get_running_loop().create_future()
        heapq.heappush(self._sleepers, (self.now + seconds, next(self._serial), alarm))
        return alarm
