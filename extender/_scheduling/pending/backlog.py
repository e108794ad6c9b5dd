"""Keeps a long line of refused pods from getting in front of other pods.

Any change to a bound pod makes kube-scheduler try every refused pod again. Those whose backoff has
run out join the queue of new pods, and the next new pod waits behind them all. From 1.33, those
that are still backing off are tried only while there is nothing else to do. So in a cluster that is
too quiet to have them tried in time, our own pod is touched just before their backoff ends.
"""

import math
import os
import socket
from collections.abc import Sequence

from extender._engine.engine import Engine
from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._model.pod import WOKEN, Pod
from extender._scheduling.pacing import Tasks
from extender._scheduling.pending.record import Wait, Waiter
from extender._scheduling.pods import PodClient
from extender._telemetry.logs import LogThrottle, log

_FIRST_BACKOFF, _SECOND_BACKOFF = 5, 10  # as generated; later ones are longer, unless edited
LONG_LINE = 250  # pods; fewer are all tried in well under a second
_MARGIN = 2.0
_SEARCH_INTERVAL = 10.0


class Backlog:
    def __init__(self, engine: Engine, client: KubeClient, pods: PodClient, tasks: Tasks) -> None:
        self._engine, self._client, self._pods, self._tasks = engine, client, pods, tasks
        self._name = os.environ.get("POD_NAME") or socket.gethostname()
        self._own: Pod | None = None
        self._version: tuple[int, int] | None = None
        self._touched_at = self._searched_at = -math.inf
        self._failures = LogThrottle(interval=300)

    def tend(self, line: Sequence[Waiter]) -> None:
        # Only those whose refusal kube-scheduler has recorded are in its queue.
        waits, now = [each.wait for each in line if each.wait.blames_us], self._engine.now()
        # Those that were last tried before the previous touch are on their way already.
        due = (w for w in waits if self._touched_at < w.refused_at < now + _MARGIN - _backoff(w))
        if len(waits) >= LONG_LINE and any(due) and (own := self._own_pod(now)):
            self._touched_at = now
            self._tasks.start(self._touch(own))

    async def _touch(self, pod: Pod) -> None:
        try:
            self._version = self._version or await self._client.version()
            if self._version >= (1, 33):
                await self._pods.touch(pod, WOKEN)
        except ApiError as error:
            if self._failures.should_log(None):
                log.warning("Failed to have the backlog tried", err=str(error))

    def _own_pod(self, now: float) -> Pod | None:
        """None outside the cluster. Another's pod is not ours to write on."""
        cache, key = self._engine.cache, (self._client.namespace, self._name)
        if not (self._own and cache.is_bound(self._own.uid)):
            self._own = None
            if now - self._searched_at > _SEARCH_INTERVAL:
                self._searched_at = now
                own = (pod for pod in cache.placed.values() if (pod.namespace, pod.name) == key)
                self._own = next(own, None)
        return self._own


def _backoff(wait: Wait) -> float:
    return _FIRST_BACKOFF if wait.refusals == 1 else _SECOND_BACKOFF
