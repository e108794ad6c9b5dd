"""The routes for probes, Prometheus and people. None waits for the gate."""

import asyncio

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from extender._app import Extender
from extender._kube.errors import ApiError
from extender._scheduling.gate import Check
from extender._server import peers
from extender._server.explanation import candidate, explanation
from extender._server.gauges import Scrape
from extender._server.routes import failure, reply
from extender._server.status import status

_TAKEOVER_SECONDS = 90  # longer than a Lease, a slow webhook and a full list take together


class InspectionRoutes:
    def __init__(self, extender: Extender, peer_selector: str | None) -> None:
        self._extender, self._peer_selector = extender, peer_selector

    def health_routes(self) -> list[web.RouteDef]:
        """Those that are safe to offer to the cluster's network."""
        return [
            web.get("/livez", self.livez),
            web.get("/readyz", self.readyz),
            web.get("/readyz/leadership", self.leadership),
            web.get("/metrics", self.metrics),
        ]

    def routes(self) -> list[web.RouteDef]:
        return [
            *self.health_routes(),
            web.get("/status", self.status),
            web.get("/explain/{namespace}/{name}", self.explain),
        ]

    async def livez(self, request: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def readyz(self, request: web.Request) -> web.Response:
        excluded = request.query.getall("exclude", [])
        checks, permit = self._extender.gate.checks(), self._extender.permit
        if permit.name:
            checks.append(Check("lease", permit.error or None))
        checks = [check for check in checks if check.name not in excluded]
        ready = not any(check.not_ready_reason for check in checks)
        if ready and "verbose" not in request.query:
            return web.Response(text="ok")
        lines = list(map(_line, checks))
        lines.append(f"readyz check {'passed' if ready else 'failed'}\n")
        return web.Response(text="\n".join(lines), status=200 if ready else 503)

    async def leadership(self, request: web.Request) -> web.Response:
        """The liveness probe of the kube-scheduler beside us, whose restart lets a peer lead."""
        extender = self._extender
        gate, permit, patience = extender.gate, extender.permit, extender.settings.max_staleness
        if gate.stall.seconds > patience:
            cause = str(gate.error())
        elif extender.stalled_for > patience + (0 if permit.error else _TAKEOVER_SECONDS):
            cause = permit.error or f"still waiting for {permit.not_ready_reason()}"
        else:
            return web.Response(text="ok")
        # Restarts in vain would add up to five minutes of the kubelet's back-off to the outage.
        client, selector = extender.client, self._peer_selector
        namespace = permit.name.partition("/")[0] if permit.name else client.namespace
        if selector and await peers.none_is_ready(client, namespace, selector):
            return web.Response(text=f"ok, as no peer is ready either: {cause}")
        return web.Response(text=f"kube-scheduler should give way: {cause}", status=503)

    async def metrics(self, request: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        # With gauges for thousands of cards, writing the text would hold up the verbs.
        body = await asyncio.to_thread(generate_latest, Scrape(self._extender))
        return web.Response(body=body, headers=headers)

    async def status(self, request: web.Request) -> web.Response:
        with_placements = request.query.get("pods") == "true"
        return reply(msgspec.json.encode(status(self._extender, with_placements=with_placements)))

    async def explain(self, request: web.Request) -> web.Response:
        extender = self._extender
        if not extender.gate.is_open():
            return failure(f"the gate is closed: waiting for {extender.gate.progress()}", 503)
        key = f"{request.match_info['namespace']}/{request.match_info['name']}"
        if (pod := extender.view.pods.store.get(key)) is None:
            return failure(f"pod {key} does not exist, or has finished", 404)
        if pod.decode_error:
            return failure(f"pod {key} cannot be decoded: {pod.decode_error}", 422)
        try:
            pod = await candidate(extender, pod)
        except ApiError as error:
            return failure(str(error), 503)
        return reply(msgspec.json.encode(explanation(extender, pod)))


def _line(check: Check) -> str:
    why = check.not_ready_reason
    return f"[-]{check.name} failed: {why}" if why else f"[+]{check.name} ok"
