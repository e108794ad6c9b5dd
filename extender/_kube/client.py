"""Raw calls to the API server. Each has a timeout, and fails only with ApiError."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, cast

import aiohttp
from cachetools import FIFOCache
from multidict import CIMultiDict

from extender._kube.credentials import Credentials
from extender._kube.errors import ApiError, api_error
from extender._kube.resource import Resource
from extender._kube.transport import Transport
from extender._telemetry.logs import describe

TIMEOUT = 5.0
ADMISSION_TIMEOUT = 34.0  # the most that the API server gives a write, webhooks included
_LIST_TIMEOUT = 60.0
_METHODS = {"create": "POST", "update": "PUT", "patch": "PATCH", "delete": "DELETE"}
_CALLS_OF_A_KIND = 256
_MAX_MISSING_RIGHTS = 64
_RBAC_DENIAL = r'forbidden: User ".*" cannot {verb} resource'
_HEADERS = {
    "User-Agent": "kube-extender",
    "Accept-Encoding": "identity",  # gzip costs both ends more than the bytes do
}

Query = Mapping[str, str | int]


class _Version(Resource):
    def path(self, namespace: str = "", name: str = "") -> str:
        return "/version"


class KubeClient:
    def __init__(self, credentials: Credentials) -> None:
        self.host = credentials.route.server
        self.namespace = credentials.namespace
        self._credentials = credentials
        self._transport = Transport(credentials.route)
        self._retired: list[Transport] = []
        self._missing_rights: FIFOCache[tuple[str, str], None] = FIFOCache(_MAX_MISSING_RIGHTS)
        # Each verb on each resource waits in its own line. Writes that hang in a webhook then
        # delay neither a Lease renewal, nor a read, nor a write of another kind.
        self._lines: defaultdict[tuple[str, Resource], asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_CALLS_OF_A_KIND)
        )

    @property
    def missing_rights(self) -> Collection[tuple[str, str]]:
        """Each verb and resource that RBAC has refused, and has not allowed since."""
        return sorted(self._missing_rights)

    async def version(self) -> tuple[int, int]:
        """The API server's major and minor version."""
        body = await self._call("get", _Version("", "version"), "", "")
        # The field "minor" may be empty, or end in a vendor's "+".
        if not (match := re.search(rb'"gitVersion":\s*"v(\d+)\.(\d+)', body)):
            raise ApiError("cannot get version: the answer has no gitVersion")
        return int(match[1]), int(match[2])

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
        dry_run: bool = False,
    ) -> bytes:
        query = {"dryRun": "All"} if dry_run else {}
        return await self._call("create", resource, namespace, name, body, timeout, query)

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
        query: Query | None = None,
    ) -> bytes:
        # The server is told the timeout too, so that it gives up on a write when we do.
        query = {**(query or {}), "timeout": f"{seconds:g}s"}
        try:
            async with (
                asyncio.timeout(seconds),
                self._lines[verb, resource],
                self._request(verb, resource, namespace, name, query, body, None) as response,
            ):
                return await response.read()
        except TimeoutError as error:
            raise ApiError(f"cannot {verb} {resource}: {describe(error)}") from error

    @asynccontextmanager
    async def _request(
        self,
        verb: str,
        resource: Resource,
        namespace: str,
        name: str,
        query: Query,
        body: Any,
        timeout: aiohttp.ClientTimeout | None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            url = self.host + resource.path(namespace, name)
        except ValueError as error:
            raise ApiError(f"cannot {verb} {resource}: {error}", status=400) from error
        headers = CIMultiDict(_HEADERS)
        headers["Content-Type"] = f"application/{'merge-patch+json' if verb == 'patch' else 'json'}"
        headers.extend(self._credentials.headers)
        if self._retired or self._transport.route is not self._credentials.route:
            await self._follow_route()
        transport = self._transport
        transport.in_flight += 1
        try:
            async with await transport.request(
                _METHODS.get(verb, "GET"),
                url,
                query_params=dict(query),
                headers=cast(dict[str, str], headers),  # impersonation repeats a header
                body=body,
                _preload_content=False,
                _request_timeout=timeout,
            ) as response:
                if response.status >= 300:
                    raise await self._failure(verb, resource, response)
                if self._missing_rights:
                    self._missing_rights.pop((verb, str(resource)), None)
                yield response
        except transport.errors as error:
            raise ApiError(f"cannot {verb} {resource}: {_without_secrets(error)}") from error
        finally:
            transport.in_flight -= 1

    async def _failure(
        self, verb: str, resource: Resource, response: aiohttp.ClientResponse
    ) -> ApiError:
        retry_after = response.headers.get("Retry-After", "")
        error = api_error(verb, resource, await response.read(), response.status, retry_after)
        if error.status == 401:
            self._credentials.report_rejected()
        elif error.status == 403 and re.search(_RBAC_DENIAL.format(verb=verb), str(error)):
            self._missing_rights[verb, str(resource)] = None
        elif error.status in (404, 409, 422):  # these come after authorization
            self._missing_rights.pop((verb, str(resource)), None)
        return error

    async def _follow_route(self) -> None:
        """New requests use rotated certificates at once. Those under way finish on the old pool."""
        if self._transport.route is not self._credentials.route:
            self._retired.append(self._transport)
            self._transport = Transport(self._credentials.route)
        if idle := next((each for each in self._retired if not each.in_flight), None):
            self._retired.remove(idle)
            await idle.close()

    async def close(self) -> None:
        for transport in (*self._retired, self._transport):
            await transport.close()


def _without_secrets(error: BaseException) -> str:
    """aiohttp quotes a proxy's URL, password and all."""
    return re.sub(r"(?<=://)[^/\s]+@", "", describe(error))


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
