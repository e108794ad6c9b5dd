"""Raw calls to the API server. Each has a timeout, and fails only with ApiError."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp
from kubernetes_asyncio.client.rest import RESTClientObject

from extender._kube.credentials import Credentials, CredentialsError
from extender._kube.errors import ApiError, api_error
from extender._kube.resource import Resource
from extender._telemetry.logs import describe

TIMEOUT = 5.0
ADMISSION_TIMEOUT = 34.0  # the most that the API server gives a write, webhooks included
_LIST_TIMEOUT = 60.0
_METHODS = {"create": "POST", "update": "PUT", "patch": "PATCH", "delete": "DELETE"}

Query = Mapping[str, str | int]


class KubeClient:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self.host = str(credentials.configuration.host)
        try:
            self._transport = RESTClientObject(credentials.configuration, maxsize=256)
        except OSError as error:
            raise CredentialsError(f"cannot load the kubeconfig's certificates: {error}") from error

    async def get(self, resource: Resource, namespace: str, name: str) -> bytes | None:
        """A consistent read. None means that the object does not exist."""
        try:
            return await self._call("get", resource, namespace, name)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list(self, resource: Resource, namespace: str, query: Query) -> bytes:
        # A page may take long to send, but not to start: a dead connection is noticed sooner.
        timeout = aiohttp.ClientTimeout(_LIST_TIMEOUT, connect=TIMEOUT, sock_read=_LIST_TIMEOUT / 2)
        async with self._request("list", resource, namespace, "", query, None, timeout) as response:
            return await response.read()

    async def create(
        self,
        resource: Resource,
        namespace: str,
        body: Any,
        name: str = "",
        *,
        timeout: float = TIMEOUT,
    ) -> bytes:
        return await self._call("create", resource, namespace, name, body, timeout)

    async def update(
        self, resource: Resource, namespace: str, name: str, body: Any, *, timeout: float = TIMEOUT
    ) -> bytes:
        return await self._call("update", resource, namespace, name, body, timeout)

    async def patch(
        self, resource: Resource, namespace: str, name: str, body: Any, *, timeout: float = TIMEOUT
    ) -> bytes:
        return await self._call("patch", resource, namespace, name, body, timeout)

    async def delete(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        options: Any,
        *,
        timeout: float = TIMEOUT,
    ) -> bytes:
        return await self._call("delete", resource, namespace, name, options, timeout)

    async def watch(
        self, resource: Resource, namespace: str, query: Query, silence: float
    ) -> AsyncGenerator[bytes, None]:
        """Yield each line until the server ends the watch. `silence` seconds of nothing fail it."""
        timeout = aiohttp.ClientTimeout(None, connect=silence, sock_read=silence)
        query = {**query, "watch": "true"}
        async with self._request("watch", resource, namespace, "", query, None, timeout) as stream:
            partial = b""
            async for chunk in stream.content.iter_any():  # readline limits a line's length
                *lines, partial = (partial + chunk).split(b"\n")
                for line in filter(None, lines):
                    yield line
            if partial:
                raise ApiError(f"cannot watch {resource}: the stream ended inside an event")

    async def _call(
        self,
        verb: str,
        resource: Resource,
        namespace: str,
        name: str,
        body: Any = None,
        seconds: float = TIMEOUT,
    ) -> bytes:
        # The server is told the timeout too, so that it gives up on a write when we do.
        query, timeout = {"timeout": f"{seconds:g}s"}, aiohttp.ClientTimeout(seconds)
        async with self._request(verb, resource, namespace, name, query, body, timeout) as response:
            return await response.read()

    @asynccontextmanager
    async def _request(
        self,
        verb: str,
        resource: Resource,
        namespace: str,
        name: str,
        query: Query,
        body: Any,
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {
            "User-Agent": "kube-extender",
            "Accept-Encoding": "identity",  # gzip costs both ends more than the bytes do
            "Content-Type": f"application/{'merge-patch+json' if verb == 'patch' else 'json'}",
        }
        try:
            url = self.host + resource.path(namespace, name)
        except ValueError as error:
            raise ApiError(f"cannot {verb} {resource}: {error}", status=400) from error
        try:
            if authorization := await self._credentials.authorization():
                headers["Authorization"] = authorization
            async with await self._transport.request(
                _METHODS.get(verb, "GET"),
                url,
                query_params=dict(query),
                headers=headers,
                body=body,
                _preload_content=False,
                _request_timeout=timeout,
            ) as response:
                if response.status == 401:
                    self._credentials.report_rejected()
                if response.status >= 300:
                    retry_after = response.headers.get("Retry-After", "")
                    answer = await response.read()
                    raise api_error(verb, resource, answer, response.status, retry_after)
                yield response
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(f"cannot {verb} {resource}: {describe(error)}") from error

    async def close(self) -> None:
        await self._transport.close()


@asynccontextmanager
async def connect(kubeconfig: Path | None) -> AsyncIterator[KubeClient]:
    credentials = await Credentials.load(kubeconfig)
    client = KubeClient(credentials)
    refreshing = asyncio.create_task(credentials.keep_fresh())
    try:
        yield client
    finally:
        refreshing.cancel()
        await client.close()
