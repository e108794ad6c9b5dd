"""Makes sure that a new binder counts every Binding of its predecessors, stored or in flight."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from extender._cache.cluster import ClusterCache
from extender._clock import SYSTEM_CLOCK, Clock
from extender._informer.informer import Informer
from extender._informer.source import ApiSource
from extender._kube.backoff import Backoff
from extender._kube.client import TIMEOUT, KubeClient
from extender._kube.errors import ApiError
from extender._kube.leases import Announcement
from extender._kube.resource import PODS
from extender._model.pod import Pod, decode_pod
from extender._scheduling.binding.settler import Settler
from extender._scheduling.pods import FENCE, PodClient
from extender._telemetry.logs import log

_PATIENCE = 1.0  # with a watch that is behind
_SETTLING = 8.0
_FENCING = 35.0  # enough for a webhook with the longest timeout that Kubernetes allows
_CONCURRENCY = 200
_MAX_REJECTIONS = 5


async def catch_up(informer: Informer[Any], seen: int | None, clock: Clock) -> None:
    """List again, unless the watch reaches the last change that the predecessor has `seen`."""
    if seen is not None and await clock.until(lambda: informer.has_handled(seen), _PATIENCE):
        with suppress(ApiError):
            if await informer.probe():  # after a restore, our revisions would be another history's
                return
    informer.relist(at_least=seen or 0)


async def inherit_bindings(
    announced: Sequence[Announcement],
    cache: ClusterCache,
    as_bound: Callable[[Pod, str, Mapping[str, str]], Pod],
    settler: Settler,
    clock: Clock = SYSTEM_CLOCK,
) -> None:
    """Count each Binding that can still commit as one of our own that is in doubt.

    The cache must have caught up since the Lease was taken.
    """
    inherited = []
    for binding in announced:
        pod = cache.pending.get(binding.uid)
        if pod is None or pod.resource_version != binding.resource_version:
            continue  # it is bound and counted, or the Binding would get a conflict
        if ours := cache.reservations.get(pod.uid):
            if ours.pod.resource_version == pod.resource_version:
                continue  # the predecessor had it from us
            cache.release(ours)
        reservation = cache.reserve(as_bound(pod, binding.node, binding.annotations))
        inherited.append(reservation)
        settler.follow(reservation, bound=False)
        log.info("Inherited reservation", pod=pod.key, node=binding.node)
    # Only to spare pods a refusal for room that is about to be free. No rule depends on it.
    await clock.until(lambda: not any(map(cache.is_reserved, inherited)), _SETTLING)


async def outlast_predecessor(
    client: KubeClient, schedulers: Collection[str], clock: Clock = SYSTEM_CLOCK
) -> None:
    """For a predecessor whose Bindings are not known: it was of a release that announced none, or
    its Lease was deleted or restored. Any pending pod could be among them, so all are fenced."""
    started = clock.monotonic()
    pending = await _pending_pods(client, clock)
    fencing = _Fencing(PodClient(client), clock)
    for pod in await fencing.run([pod for pod in pending if pod.scheduler_name in schedulers]):
        log.error("Left pod unfenced", pod=pod.key)
    await clock.sleep(started + TIMEOUT - clock.monotonic())  # for those of other schedulers


async def _pending_pods(client: KubeClient, clock: Clock) -> list[Pod]:
    backoff = Backoff()
    source = ApiSource(client, PODS, decode_pod, field_selector="spec.nodeName=")
    while True:
        try:
            return [pod async for page in source.list() for pod in page.items]
        except ApiError as error:
            log.warning("Failed to list", resource="pending pods", err=str(error))
            await clock.sleep(max(backoff.next(), error.retry_after))


class _Fencing:
    """An admission webhook that rejects or stalls the patches must not stop all binding. But a busy
    or absent API server is waited for: it would accept a late Binding later."""

    def __init__(self, pods: PodClient, clock: Clock) -> None:
        self._pods, self._clock = pods, clock
        self._limit = asyncio.Semaphore(_CONCURRENCY)
        self._deadline = clock.monotonic() + _FENCING

    async def run(self, pods: list[Pod]) -> list[Pod]:
        """Returns those that were not fenced."""
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._fence(pod)) for pod in pods]
            await self._clock.until(
                lambda: self._clock.monotonic() > self._deadline or all(t.done() for t in tasks)
            )
            for task in tasks:
                task.cancel()
        return [pod for pod, t in zip(pods, tasks, strict=True) if t.cancelled() or not t.result()]

    async def _fence(self, pod: Pod) -> bool:
        backoff, rejections, delay = Backoff(), 0, 0.0
        while rejections < _MAX_REJECTIONS:
            await self._clock.sleep(delay)  # outside the limit, which others may use meanwhile
            async with self._limit:
                try:
                    await self._pods.touch(pod, FENCE)
                    return True
                except ApiError as error:
                    if error.status != 429 and await self._can_read(pod):
                        rejections += 1
                    else:
                        self._deadline = self._clock.monotonic() + _FENCING
                    if not delay:
                        log.warning("Failed to fence pod", pod=pod.key, err=str(error))
                    delay = max(backoff.next(), error.retry_after)
        return False

    async def _can_read(self, pod: Pod) -> bool:
        try:
            await self._pods.read(pod.namespace, pod.name, pod.uid)
        except ApiError:
            return False
        return True
