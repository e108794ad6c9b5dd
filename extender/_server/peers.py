"""Whether another replica could schedule, if this one's kube-scheduler were restarted."""

import asyncio

import msgspec

from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import PODS
from extender._model.wire import DECODE_ERRORS, ObjectMeta, Wire

_TIMEOUT = 3.0  # within the probe's own


class _Condition(Wire):
    type: str
    status: str


class _Status(Wire):
    conditions: tuple[_Condition, ...] = ()


class _Replica(Wire):
    metadata: ObjectMeta
    status: _Status

    @property
    def is_ready(self) -> bool:
        ready = _Condition("Ready", "True") in self.status.conditions
        return ready and self.metadata.deletion_timestamp is None


class _Replicas(Wire):
    items: tuple[_Replica, ...]


async def none_is_ready(client: KubeClient, namespace: str, selector: str) -> bool:
    """Asks the API server, as our copy is stale. False if it cannot: the fault may be ours."""
    try:
        async with asyncio.timeout(_TIMEOUT):
            body = await client.list(PODS, namespace, {"labelSelector": selector})
        replicas = msgspec.json.decode(body, type=_Replicas).items
    except (ApiError, TimeoutError, *DECODE_ERRORS):
        return False
    # We are among them, so an empty list means that the selector is wrong.
    return bool(replicas) and not any(each.is_ready for each in replicas)
