"""An HTTPS server in front of the API server. It runs on its own thread."""

import asyncio
import contextlib
import shutil
import ssl
import threading
from collections.abc import AsyncIterator, Coroutine, Mapping
from pathlib import Path
from typing import Any, Self

import aiohttp
from aiohttp import web

from extender.sandbox._sandbox import Sandbox

_REQUEST_HEADERS = ("Authorization", "Content-Type", "Accept", "User-Agent")
_REPLY_HEADERS = ("Content-Type", "Retry-After")


class Relay:
    """It passes every request on. A subclass interferes by overriding `_answer`."""

    url: str

    def __init__(self, sandbox: Sandbox, upstream: str | None = None) -> None:
        self._sandbox = sandbox
        self._upstream = upstream or sandbox.api.url

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="relay", daemon=True)
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def kubeconfig(self, user: str | Mapping[str, Any] | None = None) -> Path:
        """A kubeconfig that leads here. `user` is as in `Sandbox.write_kubeconfig`."""
        return self._sandbox.write_kubeconfig(server=self.url, user=user, ca=self._ca)

    def _run(self, coroutine: Coroutine[None, None, None]) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self) -> None:
        certificate = self._sandbox.certificate("proxy")
        self._ca = Path(shutil.copy(certificate.ca, certificate.cert.with_suffix(".ca")))
        self._tls = tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate.cert, certificate.key)
        upstream = ssl.create_default_context(cafile=certificate.ca)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=upstream, limit=0),
            timeout=aiohttp.ClientTimeout(),
            headers={"Accept-Encoding": "identity"},
        )
        self._server = web.Server(self._handle)
        self._runner = web.ServerRunner(self._server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.url = f"https://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self) -> None:
        await self._runner.cleanup()
        handlers = asyncio.all_tasks() - {asyncio.current_task()}
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers, return_exceptions=True)
        await self._session.close()

    async def _handle(self, raw: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._answer(raw)
        except (aiohttp.ClientError, ConnectionError):
            # One side has gone, and the other should see just that.
            if raw.transport:
                raw.transport.abort()
            return web.Response()

    async def _answer(self, raw: web.BaseRequest) -> web.StreamResponse:
        async with self._forward(raw) as (upstream, headers):
            response = web.StreamResponse(status=upstream.status, headers=headers)
            await response.prepare(raw)
            async for chunk in upstream.content.iter_any():
                await response.write(chunk)
            return response

    @contextlib.asynccontextmanager
    async def _forward(
        self, raw: web.BaseRequest
    ) -> AsyncIterator[tuple[aiohttp.ClientResponse, dict[str, str]]]:
        """Gives the upstream's answer, and those of its headers that the client should get."""
        headers = {k: v for k in _REQUEST_HEADERS if (v := raw.headers.get(k))}
        url, body = self._upstream + raw.raw_path, await raw.read() or None
        async with self._session.request(raw.method, url, data=body, headers=headers) as upstream:
            yield upstream, {k: v for k in _REPLY_HEADERS if (v := upstream.headers.get(k))}


class PodListHolder(Relay):
    """It keeps lists of pods from the API server until `release`."""

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        self._released = asyncio.Event()

    def release(self) -> None:
        self._loop.call_soon_threadsafe(self._released.set)

    async def _answer(self, raw: web.BaseRequest) -> web.StreamResponse:
        if raw.path == "/api/v1/pods":
            await self._released.wait()
        return await super()._answer(raw)
