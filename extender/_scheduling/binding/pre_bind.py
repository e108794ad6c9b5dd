"""Runs the plugins' steps before a Binding, and undoes them once it cannot commit."""

import asyncio
from collections.abc import AsyncIterator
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
from extender._telemetry.logs import describe, log

_TIMEOUT = 10.0
_UNDO_DELAYS = (0.2, 1, 2, 5, 10, 30, 0)


class PreBindError(Exception):
    pass


class PreBind:
    def __init__(self, engine: Engine, clock: Clock) -> None:
        self._engine, self._clock = engine, clock
        self._undoing: dict[str, asyncio.Task[None]] = {}  # by UID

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
        try:
            for host in hosts:
                begun.append(host)
                labels |= await self._step(host, pod, node)
            yield labels
        except Exception:
            self._undoing[pod.uid] = asyncio.create_task(self._undo(begun, pod, node, reservation))
            raise

    async def _step(self, host: PluginHost, pod: Pod, node: Node) -> dict[str, str]:
        try:
            async with asyncio.timeout(_TIMEOUT):
                return dict(await host.plugin.pre_bind(pod, node) or {})
        except BaseException as error:
            reraise_if_cancelled()
            host.report("pre_bind", error, pod, node)
            # The cause is in the log. In the pod's condition, changing text would cause retries.
            outcome = "took too long" if isinstance(error, TimeoutError) else "failed"
            raise PreBindError(Refusal(f"its step before the bind {outcome}", host.name)) from error

    async def _undo(
        self, hosts: list[PluginHost], pod: Pod, node: Node, reservation: Reservation
    ) -> None:
        try:
            await self._clock.until(lambda: not self._engine.cache.is_reserved(reservation))
            if not reservation.confirmed:
                for host in reversed(hosts):
                    await self._undo_step(host, pod, node)
        finally:
            del self._undoing[pod.uid]

    async def _undo_step(self, host: PluginHost, pod: Pod, node: Node) -> None:
        for delay in _UNDO_DELAYS:
            try:
                async with asyncio.timeout(_TIMEOUT):
                    await host.plugin.undo_pre_bind(pod, node)
                return
            except BaseException as error:
                reraise_if_cancelled()
                host.report("undo_pre_bind", error, pod, node)
                cause = describe(error)
            await self._clock.sleep(delay)
        log.error("Gave up undoing a step", rule=host.name, pod=pod.key, node=node.name, err=cause)
