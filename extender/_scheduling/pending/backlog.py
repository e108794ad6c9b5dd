"""Keeps a long line of refused pods from getting in front of other pods.

Any change to a bound pod makes kube-scheduler try every refused pod again. Those whose backoff has
run out join the queue of new pods, and the next new pod waits behind them all. From 1.33, those
that are still backing off are tried only while there is nothing else to do. So in a cluster that is
too quiet to have them tried in time, one bound pod is touched just before their backoff ends.
"""

import socket
from collections.abc import Callable

from extender._clock import Clock
from extender._engine.engine import Engine
from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._model.pod import WOKEN, Pod
from extender._scheduling.pending.queue import Waiter, WaitingPods
from extender._scheduling.pods import PodClient
from extender._telemetry.logs import LogThrottle, log

_INITIAL_BACKOFF, _MAX_BACKOFF = 5, 10  # as the generated configuration has them
_LONG = 250  # pods; fewer are all tried in well under a second
_INTERVAL, _MARGIN = 0.5, 1.5


class Backlog:
    def __init__(
        self,
        engine: Engine,
        waiting: WaitingPods,
        client: KubeClient,
        pods: PodClient,
        clock: Clock,
    ) -> None:
        self._cache, self._waiting, self._clock = engine.cache, waiting, clock
        self._client, self._pods = client, pods
        self._version: tuple[int, int] | None = None
        self._touched: Pod | None = None
        self._failures = LogThrottle(interval=300)

    async def run(self, may_write: Callable[[], bool]) -> None:
        touched_at = 0.0
        while True:
            await self._clock.sleep(_INTERVAL)
            # Only those whose refusal kube-scheduler has recorded are in its queue.
            waiters = [each for each in self._waiting.by_uid.values() if each.blames_us]
            now = self._clock.time()
            if len(waiters) < _LONG or not may_write():
                continue
            # Those that were last tried before the previous touch are on their way already.
            if any(touched_at < w.refused_at and _backoff_ends(w) < now + _MARGIN for w in waiters):
                touched_at = now
                try:
                    await self._touch()
                except ApiError as error:
                    if self._failures.should_log(None):
                        log.warning("Failed to have the backlog tried", err=str(error))

    async def _touch(self) -> None:
        self._version = self._version or await self._client.version()
        if self._version >= (1, 33) and (pod := self._bound_pod()):
            await self._pods.touch(pod, WOKEN)

    def _bound_pod(self) -> Pod | None:
        """Always the same one, and our own if we run in the cluster."""
        if self._touched is None or not self._cache.is_bound(self._touched.uid):
            own = self._client.namespace, socket.gethostname()
            bound = (p for p in self._cache.placed.values() if self._cache.is_bound(p.uid))
            self._touched = max(bound, key=lambda p: (p.namespace, p.name) == own, default=None)
        return self._touched


def _backoff_ends(waiter: Waiter) -> float:
    return waiter.refused_at + (_INITIAL_BACKOFF if waiter.refusals == 1 else _MAX_BACKOFF)
