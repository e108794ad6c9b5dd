"""The life of the process: listen at once, sync, serve, and stop on a signal."""

import asyncio
import signal
import ssl
from contextlib import AsyncExitStack
from pathlib import Path

from prometheus_client import REGISTRY

from extender._app import Extender, Settings
from extender._kube.client import connect
from extender._server.gauges import Gauges
from extender._server.inspection import InspectionRoutes
from extender._server.listener import Address, listening
from extender._server.routes import VerbRoutes


async def serve(
    settings: Settings,
    kubeconfig: Path | None,
    listen: Address,
    health_listen: Address | None,
    tls: ssl.SSLContext | None,
    peer_selector: str | None,
) -> None:
    stop = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncExitStack() as stack:
        extender = Extender(await stack.enter_async_context(connect(kubeconfig)), settings)
        REGISTRY.register(Gauges(extender))
        inspection = InspectionRoutes(extender, peer_selector)
        routes = VerbRoutes(extender.scheduler).routes() + inspection.routes()
        await stack.enter_async_context(listening("verbs", listen, routes, tls))
        if health_listen is not None:
            routes = inspection.health_routes()
            await stack.enter_async_context(listening("health", health_listen, routes))
        await extender.run(stop)
