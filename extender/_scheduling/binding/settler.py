"""Ends the reservations that the watch does not end, and only on knowledge.

"Unbound" proves nothing while a Binding may be in flight. But a Binding carries the resourceVersion
that the pod was judged at, so once the pod is unbound at any other, that Binding can never commit.
"""

import asyncio
import math

from extender._cache.cluster import ClusterCache
from extender._cache.placements import Reservation
from extender._clock import SYSTEM_CLOCK, Clock
from extender._kube.errors import ApiError
from extender._scheduling.pods import FENCE, PodClient
from extender._telemetry.logs import LogThrottle, log

_INTERVAL = 0.2
_RECHECK = 10.0  # a pod that is bound and deleted within a gap never shows in the watch
_PER_ROUND = 16
_CONCURRENCY = 256  # a fence can wait for half a minute in an admission webhook


class Settler:
    def __init__(self, cache: ClusterCache, pods: PodClient, clock: Clock = SYSTEM_CLOCK) -> None:
        self._cache, self._pods, self._clock = cache, pods, clock
        self._settling = 0
        self._due: dict[Reservation, float] = {}
        self._in_doubt: set[Reservation] = set()
        self._failures = LogThrottle(interval=60)

    def follow(self, reservation: Reservation, *, bound: bool) -> None:
        """Take over a reservation whose Binding is known to be stored, or else is in doubt."""
        if self._cache.is_reserved(reservation):
            self._due[reservation] = self._clock.monotonic() + (_RECHECK if bound else 0)
            if not bound:
                self._in_doubt.add(reservation)

    def has_doubts(self) -> bool:
        return any(map(self._cache.is_reserved, self._in_doubt))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._clock.sleep(_INTERVAL)
                for reservation in self._take_due():
                    tasks.create_task(self._settle(reservation))

    def _take_due(self) -> list[Reservation]:
        self._due = {each: at for each, at in self._due.items() if self._cache.is_reserved(each)}
        self._in_doubt &= self._due.keys()
        now = self._clock.monotonic()
        due = sorted(
            (each for each, at in self._due.items() if at <= now), key=self._due.__getitem__
        )
        del due[min(_PER_ROUND, _CONCURRENCY - self._settling) :]
        self._due.update(dict.fromkeys(due, math.inf))
        self._settling += len(due)
        return due

    async def _settle(self, reservation: Reservation) -> None:
        pod = reservation.pod
        try:
            current = await self._pods.read(pod.namespace, pod.name, pod.uid)
            if current and current.resource_version == pod.resource_version:
                current = await self._pods.touch(pod, FENCE)
                if current and current.resource_version == pod.resource_version:
                    raise ApiError("the patch did not change the pod")
        except ApiError as error:
            self._due[reservation] = self._clock.monotonic() + max(1, error.retry_after)
            if self._failures.should_log(pod.uid):
                log.warning("Failed to settle reservation", pod=pod.key, err=str(error))
            return
        finally:
            self._settling -= 1
        if current is None or current.finished:
            self._release(reservation, "the pod is gone or finished")
        elif current.node_name != pod.node_name:
            self._release(reservation, "the Binding was not stored, and no longer can be")
        else:
            self._in_doubt.discard(reservation)
            self._due[reservation] = self._clock.monotonic() + _RECHECK

    def _release(self, reservation: Reservation, reason: str) -> None:
        if self._cache.is_reserved(reservation):
            self._cache.release(reservation)
            pod = reservation.pod
            log.info("Released reservation", pod=pod.key, node=pod.node_name, reason=reason)
