"""Where the server listens, and who may reach it."""

import ipaddress
import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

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


def mutual_tls(cert: Path, key: Path, client_ca: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # trusts none of the system's authorities
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_cert_chain(cert, key, password="")  # a password, or OpenSSL would prompt
    except OSError as error:
        raise ListenError(f"{cert} and {key} are not a PEM certificate and its key") from error
    try:
        context.load_verify_locations(client_ca)
    except OSError as error:
        raise ListenError(f"{client_ca} holds no PEM certificate") from error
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
