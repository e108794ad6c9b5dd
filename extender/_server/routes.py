"""The routes that kube-scheduler calls. Each decodes, makes one call, and encodes."""

import time
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from extender._scheduling.gate import NotReadyError
from extender._scheduling.scheduler import Scheduler
from extender._server import protocol
from extender._server.protocol import MAX_BODY, MalformedRequestError
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle, describe, log

_TOO_LARGE = f"the request is larger than {MAX_BODY // 2**20} MiB; set nodeCacheCapable: true"
_MAX_REMEMBERED = 2**20


def reply(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json")


def failure(error: str, status: int) -> web.Response:
    return reply(protocol.encode_error(error), status)


class VerbRoutes:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._last: tuple[bytes, protocol.Candidates] | None = None
        self._rejections = LogThrottle(interval=10)

    def routes(self) -> list[web.RouteDef]:
        verbs = self.filter, self.prioritize, self.bind, self.preempt
        return [web.post(f"/{verb.__name__}", self._handler(verb)) for verb in verbs]

    async def filter(self, body: bytes) -> bytes:
        pod, names, _ = candidates = self._decode_candidates(body)
        return protocol.encode_filtered(candidates, await self._scheduler.filter(pod, names))

    async def prioritize(self, body: bytes) -> bytes:
        pod, names, _ = self._decode_candidates(body)
        return protocol.encode_priorities(await self._scheduler.prioritize(pod, names))

    async def bind(self, body: bytes) -> bytes:
        return protocol.encode_error(
            await self._scheduler.bind(protocol.decode_binding(body)) or ""
        )

    async def preempt(self, body: bytes) -> bytes:
        pod, victims = protocol.decode_preemption(body)
        return protocol.encode_preemption(await self._scheduler.preempt(pod, victims))

    def _decode_candidates(self, body: bytes) -> protocol.Candidates:
        last_body, last = self._last or (b"", None)
        if last and last_body == body:  # prioritize, when every node has passed its filter
            return last
        candidates = protocol.decode_candidates(body, last)
        self._last = (body, candidates) if len(body) <= _MAX_REMEMBERED else None
        return candidates

    def _handler(self, verb: Callable[[bytes], Awaitable[bytes]]) -> Handler:
        name = verb.__name__
        duration = metrics.REQUEST_DURATION.labels(name)

        async def handle(request: web.Request) -> web.Response:
            started = time.perf_counter()
            try:
                if (request.content_length or 0) > MAX_BODY:
                    return self._reject(name, _TOO_LARGE, 413)
                return reply(await verb(await request.read()))
            except NotReadyError as error:  # only with 200 does filter's text reach the pod
                return failure(str(error), 200 if name == "filter" else 503)
            except web.HTTPRequestEntityTooLarge:
                return self._reject(name, _TOO_LARGE, 413)
            except MalformedRequestError as error:
                return self._reject(name, str(error), error.status)
            except (web.RequestPayloadError, HttpProcessingError, ConnectionError) as error:
                return self._reject(name, f"cannot read the request: {describe(error)}", 400)
            finally:
                duration.observe(time.perf_counter() - started)

        return handle

    def _reject(self, verb: str, error: str, status: int) -> web.Response:
        if self._rejections.should_log(verb, error):
            log.warning("Rejected request", verb=verb, err=error)
        return failure(error, status)
