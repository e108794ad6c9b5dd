"""Runs the plugins' steps before a Binding, and undoes them once it cannot commit.

A step writes only within the term of the Lease in which it began. After that, what it would take
or remove may be a successor's.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from extender._cache.placements import Reservation
from extender._clock import Clock
from extender._engine.engine import Engine
from extender._engine.host import PluginHost
from extender._framework.plugin import overrides
from extender._informer.registration import reraise_if_cancelled
from extender._model.node import Node
from extender._model.pod import Pod
from extender._model.reasons import Refusal
from extender._scheduling.binding.lease import BindPermit
from extender._scheduling.gate import NotReadyError, ShuttingDownError
from extender._scheduling.objects import writing_only_while
from extender._telemetry.logs import describe, log

_TIMEOUT = 10.0
_GRACE = 1.0  # for a step at shutdown, while no other pod can be bound
_POLL = 0.1
_UNDO_DELAYS = (0.2, 1, 2, 5, 10, 30, 0)


class PreBindError(Exception):
    pass


class PreBind:
    def __init__(self, engine: Engine, permit: BindPermit, clock: Clock) -> None:
        self._engine, self._permit, self._clock = engine, permit, clock
        self._stop_at = math.inf
        self._undoing: dict[str, asyncio.Task[None]] = {}  # by UID

    def stop(self) -> None:
        self._stop_at = self._clock.monotonic() + _GRACE

    def is_undoing(self, uid: str | None = None) -> bool:
        return bool(self._undoing) if uid is None else uid in self._undoing

    def hosts_for(self, pod: Pod, node_name: str) -> list[PluginHost]:
        return [
            rule.host
            for rule in self._engine.rules
            if rule.mode != "audit" and overrides(rule.spec.plugin, "pre_bind")
            if rule.applies_to(pod) and rule.host.governs(self._engine.cache.nodes[node_name])
        ]

    @asynccontextmanager
    async def steps(
        self, hosts: list[PluginHost], pod: Pod, reservation: Reservation
    ) -> AsyncIterator[dict[str, str]]:
        """Gives the labels that the pod should get. The block sends the Binding, or raises."""
        node = self._engine.cache.nodes[reservation.pod.node_name]
        begun: list[PluginHost] = []
        labels: dict[str, str] = {}
        term = self._permit.term

        def is_binder() -> bool:
            return not self._permit.not_ready_reason() and self._permit.term == term

        try:
            for host in hosts:
                begun.append(host)
                labels |= await self._step(host, pod, node, is_binder)
            yield labels
        except Exception:
            undo = self._undo(begun, pod, node, reservation, is_binder)
            self._undoing[pod.uid] = asyncio.create_task(undo)
            raise

    async def _step(
        self, host: PluginHost, pod: Pod, node: Node, is_binder: Callable[[], bool]
    ) -> dict[str, str]:
        try:
            async with self._limited(lambda: is_binder() and not self._is_stopped()):
                with writing_only_while(is_binder):
                    return dict(await host.plugin.pre_bind(pod, node) or {})
        except BaseException as error:
            reraise_if_cancelled()
            if not is_binder():
                raise NotReadyError("the binder Lease") from error
            if self._is_stopped():
                raise ShuttingDownError from error
            host.report("pre_bind", error, pod, node)
            # The cause is in the log. In the pod's condition, changing text would cause retries.
            outcome = "took too long" if isinstance(error, TimeoutError) else "failed"
            raise PreBindError(Refusal(f"its step before the bind {outcome}", host.name)) from error

    def _is_stopped(self) -> bool:
        return self._clock.monotonic() >= self._stop_at

    @asynccontextmanager
    async def _limited(self, may_go_on: Callable[[], bool]) -> AsyncIterator[None]:
        """A timeout, which comes early if the condition fails."""

        async def watch() -> None:
            while may_go_on():
                await self._clock.sleep(_POLL)
            if not timeout.expired():
                timeout.reschedule(0)

        async with asyncio.timeout(_TIMEOUT) as timeout:
            watching = asyncio.create_task(watch())
            try:
                yield
            finally:
                watching.cancel()

    async def _undo(
        self,
        hosts: list[PluginHost],
        pod: Pod,
        node: Node,
        reservation: Reservation,
        is_binder: Callable[[], bool],
    ) -> None:
        try:
            await self._clock.until(lambda: not self._engine.cache.is_reserved(reservation))
            if not reservation.confirmed:
                for host in reversed(hosts):
                    await self._undo_step(host, pod, node, is_binder)
        finally:
            del self._undoing[pod.uid]

    async def _undo_step(
        self, host: PluginHost, pod: Pod, node: Node, is_binder: Callable[[], bool]
    ) -> None:
        for delay in _UNDO_DELAYS:
            try:
                async with asyncio.timeout(_TIMEOUT):
                    with writing_only_while(is_binder):
                        await host.plugin.undo_pre_bind(pod, node)
                return
            except BaseException as error:
                reraise_if_cancelled()
                if not is_binder():
                    return
                host.report("undo_pre_bind", error, pod, node)
                cause = describe(error)
            await self._clock.sleep(delay)
        log.error("Gave up undoing a step", rule=host.name, pod=pod.key, node=node.name, err=cause)
