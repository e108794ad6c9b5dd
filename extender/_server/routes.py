"""The routes that kube-scheduler calls."""

import time
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from extender._app import Extender
from extender._server import protocol
from extender._server.protocol import MAX_BODY, MalformedRequestError
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle, describe, log

_TOO_LARGE = f"the request is larger than {MAX_BODY // 2**20} MiB; set nodeCacheCapable: true"


def reply(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json")


def failure(error: str, status: int) -> web.Response:
    return reply(protocol.encode_error(error), status)


class VerbRoutes:
    """Filter and bind report a closed gate with 200, the only status whose text reaches the pod."""

    def __init__(self, extender: Extender) -> None:
        self._extender = extender
        self._verbs, self._lookahead = extender.verbs, extender.binder.previous_bind
        self._slots = extender.cache.slots
        self._last: tuple[bytes, protocol.Candidates] | None = None
        self._rejections = LogThrottle(interval=10)

    def routes(self) -> list[web.RouteDef]:
        verbs = self.filter, self.prioritize, self.bind, self.preempt
        return [web.post(f"/{verb.__name__}", self._handler(verb)) for verb in verbs]

    async def filter(self, body: bytes) -> web.Response:
        pod, names, _ = candidates = self._decode_candidates(body)
        await self._lookahead.wait(pod.uid)
        if not await self._extender.pass_gate("filter", pod):
            return failure(self._extender.gate.error(), 200)
        self._extender.permit.note_call()
        filtered = self._verbs.filter(pod, names, self._slots.of(names))
        if filtered.refused:
            self._lookahead.note_refusal()
        if filtered.feasible.any():
            self._lookahead.expect_bind(pod.uid)
        return reply(protocol.encode_filtered(candidates, filtered))

    async def prioritize(self, body: bytes) -> web.Response:
        pod, names, _ = self._decode_candidates(body)
        if not await self._extender.pass_gate("prioritize", pod):
            return failure(self._extender.gate.error(), 503)
        scores = self._verbs.prioritize(pod, self._slots.of(names))
        return reply(protocol.encode_priorities(names, scores))

    async def bind(self, body: bytes) -> web.Response:
        error = await self._extender.binder.bind(protocol.decode_binding(body))
        return reply(protocol.encode_error(error or ""))

    async def preempt(self, body: bytes) -> web.Response:
        pod, victims = protocol.decode_preemption(body)
        if not await self._extender.pass_gate("preempt", pod):
            return failure(self._extender.gate.error(), 503)
        uids = {node: [victim.uid for victim in each.pods or ()] for node, each in victims.items()}
        kept = self._verbs.preempt(pod, uids)
        return reply(protocol.encode_preemption({node: victims[node] for node in kept}))

    def _decode_candidates(self, body: bytes) -> protocol.Candidates:
        """When every node has passed, prioritize is sent the very bytes that filter was."""
        if self._last is not None and self._last[0] == body:
            return self._last[1]
        candidates = protocol.decode_candidates(body)
        self._last = (body, candidates) if candidates.whole_nodes is None else None
        return candidates

    def _handler(self, verb: Callable[[bytes], Awaitable[web.Response]]) -> Handler:
        name = verb.__name__
        duration = metrics.REQUEST_DURATION.labels(name)

        async def handle(request: web.Request) -> web.Response:
            started = time.perf_counter()
            try:
                if (request.content_length or 0) > MAX_BODY:
                    return self._reject(name, _TOO_LARGE, 413)
                return await verb(await request.read())
            except web.HTTPRequestEntityTooLarge:
                return self._reject(name, _TOO_LARGE, 413)
            except MalformedRequestError as error:
                return self._reject(name, str(error), 400)
            except (web.RequestPayloadError, HttpProcessingError, ConnectionError) as error:
                return self._reject(name, f"cannot read the request: {describe(error)}", 400)
            finally:
                duration.observe(time.perf_counter() - started)

        return handle

    def _reject(self, verb: str, error: str, status: int) -> web.Response:
        if self._rejections.should_log(verb, error):
            log.warning("Rejected request", verb=verb, err=error)
        return failure(error, status)
