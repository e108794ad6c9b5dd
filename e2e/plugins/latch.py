"""Lets a test close one replica's gate, by creating a file in its pod."""

from pathlib import Path

from extender import Args, Plugin, PolledFeed, WatchFeed

# The pod's only writable directory, and it outlives a restart of the container.
LATCH = Path("/dev/shm/latch")


class Latch(Plugin[Args]):
    def __init__(self, args: Args) -> None:
        super().__init__(args)
        self.unlatched = PolledFeed(self.check, every=0.5, max_age=5)
        # Only rbac.extraRules lets the extender read these.
        self.runtime_classes = WatchFeed("node.k8s.io/v1", "runtimeclasses")

    async def check(self) -> None:
        if LATCH.exists():
            raise RuntimeError(f"{LATCH} exists")
