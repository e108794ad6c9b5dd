"""Kubernetes Events, written in the background so that they never delay or fail a verb."""

import asyncio
import time
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import EVENTS
from extender._telemetry.logs import LogThrottle, log

_PER_SECOND = 25
_BACKLOG = 1000
_MAX_MESSAGE = 1000

Severity = Literal["Normal", "Warning"]


class Subject(msgspec.Struct, frozen=True, rename="camel"):
    kind: str
    namespace: str
    name: str
    uid: str
    api_version: str = "v1"


class EventRecorder:
    def __init__(self) -> None:
        # Separate queues, so that a flood of refused pods cannot push out a node's Event.
        self._queues: dict[str, asyncio.Queue[dict[str, Any]]] = {
            kind: asyncio.Queue(_BACKLOG) for kind in ("Pod", "Node", "")
        }
        self._failures = LogThrottle(interval=60)

    def record(self, subject: Subject, severity: Severity, reason: str, message: str) -> None:
        queue = self._queues.get(subject.kind, self._queues[""])
        if queue.full():
            return
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        queue.put_nowait(
            {
                "metadata": {
                    "name": f"{subject.name[:200].rstrip('.-')}.{time.time_ns():x}",
                    "namespace": subject.namespace or "default",
                },
                "involvedObject": msgspec.to_builtins(subject),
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
                if self._failures.should_log(EVENTS):
                    log.warning("Failed to write event", reason=event["reason"], err=str(error))
            await asyncio.sleep(1 / _PER_SECOND)
