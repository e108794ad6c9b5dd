"""Kubernetes Events, written in the background so that they never delay or fail a verb."""

import asyncio
import time
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import EVENTS
from extender._telemetry.logs import Repeats, log

_PER_SECOND = 25
_BACKLOG = 1000
_MAX_MESSAGE = 1000


class Subject(NamedTuple):
    kind: str
    namespace: str
    name: str
    uid: str


class EventRecorder:
    def __init__(self) -> None:
        # One queue per kind, so that a flood of refused pods cannot push out a node's Event.
        self._queues: dict[str, asyncio.Queue[dict[str, Any]]] = {
            kind: asyncio.Queue(_BACKLOG) for kind in ("Pod", "Node", "ConfigMap")
        }
        self._failures = Repeats(interval=60)

    def record(
        self, subject: Subject, severity: Literal["Normal", "Warning"], reason: str, message: str
    ) -> None:
        queue = self._queues[subject.kind]
        if queue.full():
            return
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        queue.put_nowait(
            {
                "metadata": {
                    "name": f"{subject.name[:200].rstrip('.-')}.{time.time_ns():x}",
                    "namespace": subject.namespace or "default",
                },
                "involvedObject": {"apiVersion": "v1", **subject._asdict()},
                "type": severity,
                "reason": reason,
                "message": message[:_MAX_MESSAGE],
                "source": {"component": "kube-extender"},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
        )

    async def run(self, client: KubeClient) -> None:
        await asyncio.gather(*(self._drain(client, queue) for queue in self._queues.values()))

    async def _drain(self, client: KubeClient, queue: asyncio.Queue[dict[str, Any]]) -> None:
        while True:
            event = await queue.get()
            try:
                await client.create(EVENTS, event["metadata"]["namespace"], event)
            except ApiError as error:
                if self._failures.is_news(EVENTS):
                    log.warning("Failed to write event", reason=event["reason"], err=str(error))
            await asyncio.sleep(1 / _PER_SECOND)
