"""Puts the parts together, runs them, and stops them in order."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from extender._cache.cluster import ClusterCache
from extender._clock import SYSTEM_CLOCK
from extender._engine.engine import Engine
from extender._framework.policy import Policy
from extender._framework.registry import Registry
from extender._informer.informer import Informer
from extender._kube.client import TIMEOUT, KubeClient
from extender._kube.events import EventRecorder
from extender._kube.leases import LeaseClient
from extender._model.pod import Pod
from extender._plan.plan import Plan, SharedPlan
from extender._scheduling.binding.binder import Binder
from extender._scheduling.binding.lease import BinderLease, BindPermit
from extender._scheduling.binding.takeover import outlast_predecessor
from extender._scheduling.feed_runner import FeedRunner
from extender._scheduling.gate import Check, Gate
from extender._scheduling.pods import PodClient
from extender._scheduling.verbs import Verbs
from extender._scheduling.view import ClusterView
from extender._scheduling.waiting.waker import Waker
from extender._telemetry.logs import LogThrottle, log


@dataclass(frozen=True, kw_only=True)
class Settings:
    registry: Registry
    policy: Policy  # in force unless there is a policy ConfigMap
    policy_config_map: tuple[str, str] | None
    binder_lease: tuple[str, str] | None
    sync_timeout: float
    max_staleness: float
    plan_check_interval: float


class Extender:
    def __init__(self, client: KubeClient, settings: Settings) -> None:
        self.settings = settings
        self._client = client
        self._events = EventRecorder()
        self.cache = ClusterCache(self._events)
        self.view = ClusterView(client, self.cache, settings.max_staleness)
        self.engine = Engine(self.cache, time.time)
        self.verbs = Verbs(self.engine, self._events)
        self.gate = Gate(self._checks)
        self.permit = self._bind_permit()
        self.plan = self._plan()
        pods = PodClient(client)
        self.binder = Binder(self.verbs, pods, self.gate, self.permit, settings.sync_timeout)
        self._waker = Waker(self.verbs, pods)
        self._feeds = FeedRunner(client, settings.max_staleness)
        self._held = LogThrottle(interval=60)
        if settings.policy_config_map is None:
            self._apply(settings.policy, version=0)

    @property
    def informers(self) -> list[Informer[Any]]:
        return [*self.view.informers, *self.plan.informers, *self._feeds.informers]

    async def pass_gate(self, verb: str, pod: Pod) -> bool:
        """Wait for the gate. It is open on a true return, until the caller next awaits."""
        if self.gate.is_open():
            return True
        self.gate.note_held_request()
        if self._held.should_log(pod.uid):
            log.info(
                "Held request at the gate", verb=verb, pod=pod.key, waitingFor=self.gate.progress()
            )
        return await SYSTEM_CLOCK.until(self.gate.is_open, self.settings.sync_timeout)

    async def run(self, stop: asyncio.Event) -> None:
        """Run until told to stop. If any part fails, so does the process: none is optional."""
        parts = [
            self.view.run(),
            self.plan.run(),
            self.gate.narrate(),
            self.binder.settler.run(),
            self._waker.run(self.gate.is_open, self.permit.held_by_peer),
            self._events.run(self._client),
        ]
        if isinstance(self.permit, BinderLease):
            parts.append(self.permit.run())
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(part) for part in parts]
            await stop.wait()
            log.info("Shutting down")
            self.binder.stop()
            await SYSTEM_CLOCK.until(self.binder.is_settled, TIMEOUT + 2)
            for task in tasks:
                task.cancel()
        self._feeds.follow([])
        if isinstance(self.permit, BinderLease):
            await self.permit.resign()

    def _checks(self) -> list[Check]:
        checks = [*self.view.checks(), Check("plan", self.plan.not_ready_reason())]
        for rule in self.engine.rules:
            for name, feed in rule.feeds.items():
                if feed.required:
                    checks.append(Check(f"feed {rule.name}/{name}", feed._not_ready_reason()))
        return checks

    def _apply(self, policy: Policy, version: int) -> None:
        self.engine.apply(policy)
        self._feeds.follow(self.engine.rules)
        rules = ", ".join(f"{s.entry.name} ({s.entry.plugin}, {s.entry.mode})" for s in policy)
        log.info("Applied plan", version=version, rules=rules)

    async def _take_over(self, unreleased: bool) -> None:
        if unreleased:
            await outlast_predecessor(self._client, self.verbs.schedulers)
        self.view.relist()
        self.plan.reread()
        await SYSTEM_CLOCK.until(self.gate.is_open)

    def _bind_permit(self) -> BindPermit:
        if self.settings.binder_lease is None:
            return BindPermit()
        leases = LeaseClient(self._client, *self.settings.binder_lease)
        return BinderLease(leases, self._take_over, lambda: self.binder.is_settled())

    def _plan(self) -> Plan:
        if self.settings.policy_config_map is None:
            return Plan()
        return SharedPlan(
            self._client,
            self.settings.policy_config_map,
            registry=self.settings.registry,
            apply=self._apply,
            may_publish=lambda: not self.permit.held_by_peer(),
            events=self._events,
            check_interval=self.settings.plan_check_interval,
            max_staleness=self.settings.max_staleness,
        )
