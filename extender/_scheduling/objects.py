"""The API server, as plugins reach it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import msgspec

from extender._framework.plugin import Objects
from extender._kube.client import ADMISSION_TIMEOUT, KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import Resource
from extender._manifests import Manifest

_may_write: ContextVar[Callable[[], bool]] = ContextVar("may_write", default=lambda: True)


@contextmanager
def writing_only_while(condition: Callable[[], bool]) -> Iterator[None]:
    """It is asked just before each write, so it holds for a process that wakes from a pause."""
    token = _may_write.set(condition)
    try:
        yield
    finally:
        _may_write.reset(token)


class ReadableObjects(Objects):
    def __init__(self, client: KubeClient) -> None:
        self._client = client

    async def list(self, api_version: str, plural: str) -> list[Manifest]:
        listed = await self._client.list(Resource(api_version, plural), "", {})
        return list(msgspec.json.decode(listed).get("items") or ())

    async def get(
        self, api_version: str, plural: str, namespace: str, name: str
    ) -> Manifest | None:
        body = await self._client.get(Resource(api_version, plural), namespace, name)
        return None if body is None else msgspec.json.decode(body, type=Manifest)


class WritableObjects(ReadableObjects):
    async def patch(
        self, api_version: str, plural: str, namespace: str, name: str, patch: Mapping[str, Any]
    ) -> Manifest | None:
        if not _may_write.get()():
            raise PermissionError("this replica is no longer the binder")
        resource = Resource(api_version, plural)
        try:
            body = await self._client.patch(
                resource, namespace, name, dict(patch), timeout=ADMISSION_TIMEOUT
            )
        except ApiError as error:
            if error.status in (404, 409):
                return None
            raise
        return msgspec.json.decode(body, type=Manifest)
