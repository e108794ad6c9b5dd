"""A proxy that makes the real API server look slow, broken or forgetful.

It runs on its own thread, and its methods may be called from any other. Requests are matched by
RBAC's verb and resource, such as ("watch", "pods") or ("create", "pods/binding"); "*" is any.
`times` limits a fault to its first matches, and `when` narrows it further.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import TypedDict, Unpack

import aiohttp
import msgspec
from aiohttp import web

from extender._manifests import Manifest
from extender.sandbox._pki import issue
from extender.sandbox._relay import Relay
from extender.sandbox._sandbox import Sandbox
from tests.support.faults import Effect, Fault, Request


class Match(TypedDict, total=False):
    times: int
    when: Callable[[Request], bool]


class Proxy(Relay):
    def __init__(self, sandbox: Sandbox, upstream: str | None = None) -> None:
        """`upstream` may be an extender's URL instead. Its verbs match as ("create", "bind")."""
        super().__init__(sandbox, upstream)
        self._faults: list[Fault] = []
        self._requests: list[Request] = []
        self._watches: dict[asyncio.Transport, Request] = {}
        self._silenced: set[asyncio.Transport] = set()

    def requests(self, verb: str = "*", resource: str = "*") -> list[Request]:
        return [request for request in list(self._requests) if request.is_a(verb, resource)]

    def watching(self, resource: str) -> bool:
        return any(request.resource == resource for request in list(self._watches.values()))

    def delay(self, verb: str, resource: str, seconds: float, **match: Unpack[Match]) -> Fault:
        return self._add(verb, resource, Effect(delay=seconds), match)

    def hold(
        self, verb: str, resource: str, *, hang_up: bool = False, **match: Unpack[Match]
    ) -> Fault:
        """Keep requests from the API server. Once released they reach it, client or no client."""
        return self._add(verb, resource, Effect(hold_request=True, hang_up=hang_up), match)

    def hold_reply(self, verb: str, resource: str, **match: Unpack[Match]) -> Fault:
        """Let the API server act, and keep its answer, which ages meanwhile."""
        return self._add(verb, resource, Effect(hold_reply=True), match)

    def drop_reply(self, verb: str, resource: str, **match: Unpack[Match]) -> Fault:
        """Let the API server act, and close the connection instead of answering."""
        return self._add(verb, resource, Effect(drop_reply=True), match)

    def fail(
        self,
        verb: str,
        resource: str,
        status: int = 500,
        *,
        retry_after: int | None = None,
        stored: bool = False,
        **match: Unpack[Match],
    ) -> Fault:
        """Answer with an error. If `stored`, the API server has acted on the request anyway."""
        effect = Effect(status=status, retry_after=retry_after, forward=stored)
        return self._add(verb, resource, effect, match)

    def expire_watches(self, resource: str, **match: Unpack[Match]) -> Fault:
        """Answer new watches as after a compaction: 200, then an ERROR event with code 410."""
        return self._add("watch", resource, Effect(status=410, as_event=True), match)

    def lag_events(self, resource: str, seconds: float) -> Fault:
        """Deliver each watch event, and the watch's end, this much later."""
        return self._add("watch", resource, Effect(lag=seconds), {})

    def hold_events(self, resource: str) -> Fault:
        """Keep all watches, open and future, quiet until released. Nothing is lost."""
        return self._add("watch", resource, Effect(hold_events=True), {})

    def rewrite(self, resource: str, edit: Callable[[Manifest], None]) -> Fault:
        """Let `edit` change, in place, each object of a JSON list or watch."""
        return self._add("*", resource, Effect(rewrite=edit), {})

    def cut_watches(self, resource: str = "*") -> None:
        """Reset the open watches' connections. Events not yet delivered are lost."""
        self._on_watches(resource, lambda transport: transport.abort())

    def silence_watches(self, resource: str = "*") -> None:
        """Send nothing more on the open watches, not even their end, like a half-open socket."""
        self._on_watches(resource, self._silenced.add)

    def rotate_certificate(self) -> None:
        """Change to a new authority, in our kubeconfigs' CA file too, and close all connections."""
        directory, name = self._sandbox.directory, f"proxy-{secrets.token_hex(4)}"
        certificate = issue(directory, name, issue(directory, f"{name}-ca"))

        async def apply() -> None:
            self._tls.load_cert_chain(certificate.cert, certificate.key)
            certificate.ca.replace(self._ca)
            for connection in self._server.connections:
                if connection.transport:
                    connection.transport.abort()

        self._run(apply())

    def release_all(self) -> None:
        for fault in self._faults:
            fault.release()

    def _add(self, verb: str, resource: str, effect: Effect, match: Match) -> Fault:
        fault = Fault(verb, resource, effect, self._loop, **match)
        self._faults = [*(f for f in self._faults if f.active), fault]
        return fault

    def _on_watches(self, resource: str, action: Callable[[asyncio.Transport], None]) -> None:
        async def apply() -> None:
            for transport, request in list(self._watches.items()):
                if request.is_a("watch", resource):
                    action(transport)

        self._run(apply())

    async def _answer(self, raw: web.BaseRequest) -> web.StreamResponse:
        """Forward the request, under the oldest fault that matches it."""
        authorization = raw.headers.get("Authorization", "")
        request = Request.parse(raw.method, raw.path, raw.query, await raw.read(), authorization)
        self._requests.append(request)
        matching = (f for f in self._faults if not f.effect.on_objects and f.matches(request))
        fault = next(matching, None) or Fault("*", "*", Effect(), self._loop)
        fault.hits.append(request)
        effect = fault.effect
        await asyncio.sleep(effect.delay)
        if effect.hang_up and raw.transport:
            raw.transport.abort()
        if effect.hold_request:
            await fault.released.wait()
        if effect.status and not effect.forward:
            return _failure(effect.status, effect)

        async with self._forward(raw) as (upstream, headers):
            request.status = upstream.status
            if request.verb == "watch" and upstream.ok:
                return await self._stream(raw, request, upstream, headers)
            body = await upstream.read()

        if effect.hold_reply:
            await fault.released.wait()
        if effect.drop_reply:
            raise ConnectionResetError
        if effect.status:
            return _failure(effect.status, effect)
        if request.verb == "list" and upstream.ok:
            body = self._rewritten(request, body)
        return web.Response(status=upstream.status, body=body, headers=headers)

    async def _stream(
        self,
        raw: web.BaseRequest,
        request: Request,
        upstream: aiohttp.ClientResponse,
        headers: Mapping[str, str],
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers=headers)
        await response.prepare(raw)
        if (transport := raw.transport) is None:
            raise ConnectionResetError
        # Reading runs ahead of writing, so that a lag does not add up over the events.
        events: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()
        reader = asyncio.create_task(_read_events(upstream, events))
        self._watches[transport] = request
        try:
            while True:
                arrived, event = await events.get()
                for fault in self._faults:
                    if fault.effect.lag and fault.matches(request):
                        await asyncio.sleep(arrived + fault.effect.lag - time.monotonic())
                while held := [
                    f for f in self._faults if f.effect.hold_events and f.matches(request)
                ]:
                    await held[0].released.wait()
                while transport in self._silenced and raw.transport:
                    await asyncio.sleep(0.1)
                if not event:
                    await reader  # Raises if the API server broke off.
                    return response
                await response.write(self._rewritten(request, event))
        finally:
            self._watches.pop(transport, None)
            self._silenced.discard(transport)
            reader.cancel()
            with contextlib.suppress(asyncio.CancelledError, aiohttp.ClientError):
                await reader

    def _rewritten(self, request: Request, data: bytes) -> bytes:
        for fault in self._faults:
            if (edit := fault.effect.rewrite) and fault.matches(request):
                message = msgspec.json.decode(data)
                for item in message["items"] if request.verb == "list" else [message["object"]]:
                    if "name" in item["metadata"]:  # Not a bookmark, nor an error.
                        edit(item)
                data = msgspec.json.encode(message) + b"\n"
        return data


async def _read_events(
    upstream: aiohttp.ClientResponse, events: asyncio.Queue[tuple[float, bytes]]
) -> None:
    """Queue each event with its time of arrival, and an empty one at the end."""
    is_json = upstream.content_type == "application/json"
    partial = b""
    try:
        async for chunk in upstream.content.iter_any():
            if not is_json:  # Protobuf, as kube-scheduler asks for, passes in any pieces.
                events.put_nowait((time.monotonic(), chunk))
                continue
            *lines, partial = (partial + chunk).split(b"\n")
            for line in lines:
                events.put_nowait((time.monotonic(), line + b"\n"))
    finally:
        events.put_nowait((time.monotonic(), b""))


def _failure(code: int, effect: Effect) -> web.Response:
    status = {
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Failure",
        "message": "injected by the fault proxy",
        "reason": "Expired" if code == 410 else HTTPStatus(code).phrase.replace(" ", ""),
        "code": code,
    }
    message = {"type": "ERROR", "object": status} if effect.as_event else status
    return web.Response(
        status=200 if effect.as_event else code,
        body=msgspec.json.encode(message) + b"\n",
        content_type="application/json",
        headers={} if effect.retry_after is None else {"Retry-After": str(effect.retry_after)},
    )
