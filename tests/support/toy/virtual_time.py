"""An event loop that skips to its next timer, and an extender that reads the time from it."""

import asyncio
import selectors
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import patch

_EPOCH = 1_800_000_000


class _SkippingSelector(selectors.SelectSelector):
    elapsed = 0.0

    def select(self, timeout=None):
        self.elapsed += timeout
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._skipping = _SkippingSelector()
        super().__init__(self._skipping)

    def time(self):
        return self._skipping.elapsed


def now():
    return asyncio.get_running_loop().time()


def timestamp(after=0):
    return f"{datetime.fromtimestamp(_EPOCH + now() + after, UTC):%Y-%m-%dT%H:%M:%SZ}"


def run(coroutine):
    """Work takes no time, so the speed of the machine changes nothing."""
    with ExitStack() as stack:
        runner = asyncio.Runner(loop_factory=_VirtualLoop)
        elapsed = runner.get_loop().time
        virtual = SimpleNamespace(
            time=lambda: _EPOCH + elapsed(),
            time_ns=time.time_ns,
            monotonic=elapsed,
            perf_counter=elapsed,
            thread_time=lambda: 0.0,
        )
        for name, module in list(sys.modules.items()):
            if name.startswith("extender.") and vars(module).get("time") is time:
                stack.enter_context(patch.object(module, "time", virtual))
        return stack.enter_context(runner).run(coroutine)
