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


async def outlast_predecessor(client: KubeClient, schedulers: Collection[str]) -> None:
    # Waiting is enough for one that died. One that was only paused could send its Binding at any
    # later time, so the pods that it could have judged get a new resourceVersion as well.
    await asyncio.gather(asyncio.sleep(TIMEOUT), _fence_pending_pods(client, schedulers))


async def _fence_pending_pods(client: KubeClient, schedulers: Collection[str]) -> None:
    pods, backoff, limit = PodClient(client), Backoff(), asyncio.Semaphore(_CONCURRENCY)
    source = ApiSource(client, PODS, decode_pod, field_selector="spec.nodeName=")

    async def fence(pod: Pod) -> None:
        async with limit:
            await _fence(pods, pod)

    while True:
        try:
            pending = [pod async for page in source.list() for pod in page.items]
            break
        except ApiError as error:
            log.warning("Failed to list", resource="pending pods", err=str(error))
            await asyncio.sleep(max(backoff.next(), error.retry_after))
    await asyncio.gather(*(fence(pod) for pod in pending if pod.scheduler_name in schedulers))


async def _fence(pods: PodClient, pod: Pod) -> None:
    backoff = Backoff()
    for attempts_left in reversed(range(5)):
        try:
            await pods.touch(pod, FENCE)
            return
        except ApiError as error:
            # An admission webhook that rejects one pod's patch must not stop all binding.
            if not attempts_left:
                log.warning("Failed to fence pod", pod=pod.key, err=str(error))
                return
            await asyncio.sleep(max(backoff.next(), error.retry_after))
