"""Removes our marks against scale-down and our placeholders, when no extender is left to do it."""

import asyncio
from collections.abc import Iterator

from extender._informer.source import ApiSource
from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import PODS
from extender._model import marks
from extender._model.pod import Pod, decode_pod
from extender._scheduling.pods import PodClient
from extender._scheduling.room.placeholder import LABEL

_WORKERS, _TRIES = 8, 5


async def remove_all_marks(client: KubeClient) -> tuple[int, list[str]]:
    """How many pods lost them, and what went wrong with each of the others."""
    pages = ApiSource(client, PODS, decode_pod).list()
    marked = [pod async for page in pages for pod in page.items if marks.OURS in pod.annotations]
    failures = []

    async def work(pods: Iterator[Pod]) -> None:
        for pod in pods:
            try:
                await _unmark(PodClient(client), pod, _TRIES)
            except ApiError as error:
                failures.append(f"{pod.key}: {error}")

    queue = iter(marked)
    await asyncio.gather(*(work(queue) for _ in range(_WORKERS)))
    return len(marked) - len(failures), failures


async def delete_placeholders(client: KubeClient, namespace: str, owner: str) -> int:
    """Returns how many. Left alone, each would have an autoscaler add a node."""
    pages = ApiSource(client, PODS, decode_pod, namespace=namespace).list()
    ours = [pod async for page in pages for pod in page.items if pod.labels.get(LABEL) == owner]
    for pod in ours:
        options = {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": 0}
        try:
            await client.delete(PODS, namespace, pod.name, options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
    return len(ours)


async def _unmark(pods: PodClient, pod: Pod, tries: int) -> None:
    try:
        await pods.annotate(pod, annotations=marks.to_remove(pod.annotations), if_unchanged=True)
    except ApiError as error:
        if error.status != 409 or tries == 1:
            raise
        if current := await pods.read(pod.namespace, pod.name, pod.uid):
            await _unmark(pods, current, tries - 1)
