"""Lists and watches of one resource, decoded."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

import msgspec

from extender._kube.client import TIMEOUT, KubeClient
from extender._kube.errors import ApiError, api_error
from extender._kube.resource import Resource
from extender._model.nesting import at_any_depth
from extender._model.wire import DECODE_ERRORS, Identity, Wire, decode_identity
from extender._telemetry.logs import describe, log

_PAGE_SIZE = 500
_MAX_THROTTLED = 10
_NO_NAME = "kube-extender-probe"


class Object(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def uid(self) -> str: ...
    @property
    def resource_version(self) -> str: ...


T = TypeVar("T", bound=Object)


class Page(NamedTuple, Generic[T]):
    items: list[T]
    resource_version: str
    first: bool  # a list may start over, which voids the pages before


class WatchEvent(NamedTuple, Generic[T]):
    resource_version: str
    key: str = ""  # empty for a bookmark
    current: T | None = None  # None if the object is gone


class Source(Protocol[T]):
    """What an informer reads. Each method fails with ApiError."""

    def list(self) -> AsyncGenerator[Page[T], None]: ...

    def watch(
        self, resource_version: str, timeout_seconds: int, silence: float
    ) -> AsyncGenerator[WatchEvent[T], None]: ...

    async def latest_version(self, key: str) -> str:
        """The resourceVersion that a list would have now. `key` is any object's, or empty."""


class _ListMeta(Wire):
    resource_version: str = ""
    token: str = msgspec.field(default="", name="continue")


class _List(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: msgspec.Raw


_lists, _events = msgspec.json.Decoder(_List), msgspec.json.Decoder(_Event)


@dataclass
class ApiSource(Generic[T]):
    """An object that `decode` rejects is logged, and is absent unless `salvage` stands in."""

    client: KubeClient
    resource: Resource
    decode: Callable[[msgspec.Raw], T]
    salvage: Callable[[msgspec.Raw, str], T] | None = None
    namespace: str = ""
    field_selector: str = ""
    label_selector: str = ""

    async def list(self) -> AsyncGenerator[Page[T], None]:
        """A consistent list: a cached one could be older than what a peer has just bound."""
        first, fetching = True, asyncio.create_task(self._fetch(limit=_PAGE_SIZE))
        try:
            while True:
                try:
                    page = await fetching
                except ApiError as error:
                    if first or error.status != 410:
                        raise
                    # The token expired. Paging again could lose the same race for ever.
                    first, page = True, await self._fetch(limit=0)
                if token := page.metadata.token:
                    fetching = asyncio.create_task(self._fetch(_PAGE_SIZE, token))
                items = page.items or []
                for start in range(0, len(items) or 1, _PAGE_SIZE):
                    await asyncio.sleep(0)  # sends the next request, and lets probes be answered
                    decoded = map(self._decode, items[start : start + _PAGE_SIZE])
                    kept = [item for item in decoded if item is not None]
                    yield Page(kept, page.metadata.resource_version, first)
                    first = False
                if not token:
                    return
        except DECODE_ERRORS as error:
            raise ApiError(f"cannot list {self.resource}: {error}") from error
        finally:
            fetching.cancel()

    async def watch(
        self, resource_version: str, timeout_seconds: int, silence: float
    ) -> AsyncGenerator[WatchEvent[T], None]:
        query: dict[str, str | int] = {
            "resourceVersion": resource_version,
            "timeoutSeconds": timeout_seconds,
            "allowWatchBookmarks": "true",
            **self._selectors(),
        }
        try:
            lines = self.client.watch(self.resource, self.namespace, query, silence)
            async with aclosing(lines):
                async for line in lines:
                    yield self._event(at_any_depth(_events.decode, line))
        except DECODE_ERRORS as error:  # an event is lost, which is what 410 means
            raise ApiError(f"cannot watch {self.resource}: {error}", 410) from error

    async def latest_version(self, key: str) -> str:
        # A list of one name costs the API server what a get does, however many objects there are.
        namespace, _, name = key.rpartition("/")
        selector = self.field_selector
        if name and "metadata.name=" not in selector:
            selector = f"metadata.name={_NO_NAME}"
        query: dict[str, str | int] = {"limit": 1, "fieldSelector": selector}
        try:
            async with asyncio.timeout(TIMEOUT):
                body = await self.client.list(self.resource, self.namespace or namespace, query)
            return at_any_depth(_lists.decode, body).metadata.resource_version
        except (TimeoutError, *DECODE_ERRORS) as error:
            raise ApiError(f"cannot list {self.resource}: {describe(error)}") from error

    def _selectors(self) -> dict[str, str]:
        return {"fieldSelector": self.field_selector, "labelSelector": self.label_selector}

    async def _fetch(self, limit: int, token: str = "") -> _List:
        query: dict[str, str | int] = {"limit": limit, **self._selectors()}
        if token:
            query["continue"] = token
        throttled = 0
        while True:
            try:
                body = await self.client.list(self.resource, self.namespace, query)
                return at_any_depth(_lists.decode, body)
            except ApiError as error:  # retried here, so that one 429 does not void every page
                throttled += 1
                if error.status != 429 or throttled > _MAX_THROTTLED:
                    raise
                log.warning("Failed to list", resource=str(self.resource), err=str(error))
                await asyncio.sleep(error.retry_after or 1)

    def _event(self, event: _Event) -> WatchEvent[T]:
        if event.type == "ERROR":
            raise api_error("watch", self.resource, bytes(event.object))
        if event.type == "BOOKMARK":
            bookmark = msgspec.json.decode(event.object, type=_List)
            return WatchEvent(bookmark.metadata.resource_version)
        current = None if event.type == "DELETED" else self._decode(event.object)
        known: T | Identity = current if current is not None else _identity(event.object)
        return WatchEvent(known.resource_version, known.key, current)

    def _decode(self, data: msgspec.Raw) -> T | None:
        try:
            return at_any_depth(self.decode, data)
        except DECODE_ERRORS as error:
            # If not even its name can be read, nothing can be vouched for: that fails the list.
            key = _identity(data).key
            log.error(
                "Failed to decode object", resource=str(self.resource), object=key, err=str(error)
            )
            return self.salvage(data, str(error)) if self.salvage else None


def _identity(data: msgspec.Raw) -> Identity:
    return at_any_depth(decode_identity, data)
