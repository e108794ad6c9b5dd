"""Makes sure that no Binding of a predecessor that did not release the Lease can still commit."""

import asyncio
from collections.abc import Collection

from extender._informer.source import ApiSource
from extender._kube.backoff import Backoff
from extender._kube.client import TIMEOUT, KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import PODS
from extender._model.pod import Pod, decode_pod
from extender._scheduling.pods import FENCE, PodClient
from extender._telemetry.logs import log

_CONCURRENCY = 16
_MAX_REJECTIONS = 5


async def outlast_predecessor(client: KubeClient, schedulers: Collection[str]) -> None:
    # Waiting is enough for one that died. One that was only paused could send its Binding at any
    # later time, so the pods that it could have judged get a new resourceVersion as well.
    await asyncio.gather(asyncio.sleep(TIMEOUT), _fence_pending_pods(client, schedulers))


async def _fence_pending_pods(client: KubeClient, schedulers: Collection[str]) -> None:
    backoff, limit = Backoff(), asyncio.Semaphore(_CONCURRENCY)
    source = ApiSource(client, PODS, decode_pod, field_selector="spec.nodeName=")

    while True:
        try:
            pending = [pod async for page in source.list() for pod in page.items]
            break
        except ApiError as error:
            log.warning("Failed to list", resource="pending pods", err=str(error))
            await asyncio.sleep(max(backoff.next(), error.retry_after))
    ours = [pod for pod in pending if pod.scheduler_name in schedulers]
    await asyncio.gather(*(_fence(client, pod, limit) for pod in ours))


async def _fence(client: KubeClient, pod: Pod, limit: asyncio.Semaphore) -> None:
    backoff, rejections, delay = Backoff(), 0, 0.0
    while rejections < _MAX_REJECTIONS:
        await asyncio.sleep(delay)  # outside the limit, or many rejected pods would take minutes
        async with limit:
            try:
                await PodClient(client).touch(pod, FENCE)
                return
            except ApiError as error:
                # An admission webhook that rejects a pod's patch must not stop all binding. But a
                # busy or absent API server is waited for: it would accept a late Binding later.
                rejections += error.status != 429 and await _can_read(client, pod)
                if not delay:
                    log.warning("Failed to fence pod", pod=pod.key, err=str(error))
                delay = max(backoff.next(), error.retry_after)
    log.error("Left pod unfenced", pod=pod.key)


async def _can_read(client: KubeClient, pod: Pod) -> bool:
    try:
        await client.get(PODS, pod.namespace, pod.name)
    except ApiError:
        return False
    return True
