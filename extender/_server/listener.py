"""Where the server listens, and who may reach it."""

import ipaddress
import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from aiohttp import web

from extender._kube.tls import Pem, server_context
from extender._server.protocol import MAX_BODY
from extender._telemetry.logs import log

_KEEP_ALIVE = 120  # above kube-scheduler's 90s, so that we never close a connection as it is reused


class ListenError(Exception):
    pass


class Address(NamedTuple):
    host: str  # empty for every interface
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


class _RotatingContext(ssl.SSLContext):
    """Gives each new connection the files as they are now, or as they last were when whole."""

    paths: tuple[Path, Path, Path]
    _files: list[Pem] | None = None
    _error: str | None = None

    def reload(self) -> None:
        files = [Pem.read(each) for each in self.paths]
        if files != self._files:
            # A new context also forgets the sessions that a removed authority's clients had.
            self._current = server_context(*files)
            if self._files:
                log.info("Reloaded the server's certificates")
            self._files = files

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        """The event loop calls this for each connection that it accepts."""
        try:
            self.reload()
            self._error = None
        except (OSError, ValueError) as error:
            if self._error != str(error):
                self._error = str(error)
                log.error("Failed to reload the server's certificates", err=self._error)
        return self._current.wrap_bio(*args, **options)


def mutual_tls(cert: Path, key: Path, client_ca: Path) -> ssl.SSLContext:
    context = _RotatingContext(ssl.PROTOCOL_TLS_SERVER)
    context.paths = cert, key, client_ca
    try:
        context.reload()
    except (OSError, ValueError) as error:
        raise ListenError(str(error)) from error
    return context


@asynccontextmanager
async def listening(
    purpose: str, address: Address, routes: list[web.RouteDef], tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    app = web.Application(client_max_size=MAX_BODY + 1)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, keepalive_timeout=_KEEP_ALIVE, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port, ssl_context=tls).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise ListenError(f"cannot listen on {address}: {cause}") from error
        bound = Address(address.host, runner.addresses[0][1])
        log.info("Listening", address=str(bound), serves=purpose, tls=tls is not None)
        yield
    finally:
        await runner.cleanup()
