"""Lets a test keep one replica's gate from opening, by creating a file in its pod."""

import asyncio
from pathlib import Path

from extender import Args, Plugin, WatchFeed

# The pod's only writable directory, and it outlives a restart of the container.
LATCH = Path("/dev/shm/latch")


class Latch(Plugin[Args]):
    def __init__(self, args: Args) -> None:
        super().__init__(args)
        self.namespaces = WatchFeed("v1", "namespaces", on_change=self.wait)
        # Only rbac.extraRules lets the extender read these.
        self.runtime_classes = WatchFeed("node.k8s.io/v1", "runtimeclasses")

    async def wait(self, old: object, new: object) -> None:
        while LATCH.exists():
            await asyncio.sleep(0.5)
