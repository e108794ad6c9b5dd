"""Puts the parts together, runs them, and stops them in order."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from extender._clock import SYSTEM_CLOCK, Clock
from extender._engine.engine import Engine
from extender._framework.policy import Policy
from extender._framework.registry import Registry
from extender._informer.informer import Informer
from extender._kube.client import TIMEOUT, KubeClient
from extender._kube.events import EventRecorder, Severity, Subject
from extender._kube.leases import Announcement, LeaseClient, Revisions
from extender._model.node import Node
from extender._plan.plan import Plan, SharedPlan
from extender._scheduling.audit import AuditTally
from extender._scheduling.binding import takeover
from extender._scheduling.binding.announcements import Announcements
from extender._scheduling.binding.binder import Binder
from extender._scheduling.binding.default_lease import DefaultLease, default_lease_name
from extender._scheduling.binding.lease import BinderLease, BindPermit
from extender._scheduling.feed_runner import FeedRunner, feeds_of
from extender._scheduling.gate import Check, Gate
from extender._scheduling.journal import Journal
from extender._scheduling.objects import WritableObjects
from extender._scheduling.pending.attempts import Attempts
from extender._scheduling.pending.backlog import Backlog
from extender._scheduling.pending.claims import ClaimWatch
from extender._scheduling.pending.holds import HoldKeeper
from extender._scheduling.pending.queue import WaitingPods
from extender._scheduling.pending.turns import Turns
from extender._scheduling.pending.waker import Waker
from extender._scheduling.pods import PodClient
from extender._scheduling.room.budgets import BudgetReader
from extender._scheduling.room.eviction import Evictor
from extender._scheduling.room.preemption import Preemption
from extender._scheduling.room.scale_down import ScaleDownProtection
from extender._scheduling.room.scale_up import ScaleUp
from extender._scheduling.scheduler import Scheduler
from extender._scheduling.view import ClusterView
from extender._telemetry import metrics
from extender._telemetry.logs import log


@dataclass(frozen=True, kw_only=True)
class Settings:
    registry: Registry
    policy: Policy  # in force unless there is a policy ConfigMap
    policy_config_map: tuple[str, str] | None
    rule_objects: bool
    binder_lease: tuple[str, str] | None  # if a flag names it
    no_binder_lease: bool
    placeholder_namespace: str | None
    placeholder_form: str
    scale_down_protection: bool
    sync_timeout: float
    max_staleness: float
    plan_check_interval: float


class Extender:
    def __init__(self, client: KubeClient, settings: Settings, clock: Clock = SYSTEM_CLOCK) -> None:
        self.settings, self.client, self._clock = settings, client, clock
        self._events = EventRecorder()
        plugins = settings.registry.values()
        self.engine = engine = Engine(clock.time, plugins, log=log, on_node_event=self._node_event)
        self.view = ClusterView(client, engine.cache, engine.kept_fields, settings.max_staleness)
        self._feeds = FeedRunner(client, WritableObjects(client), settings.max_staleness)
        self.gate = Gate(self._checks, clock)
        self._announcements = Announcements(engine.cache.reservations.__contains__, clock)
        self.permit = self._bind_permit()
        self.plan = self._plan()
        self.attempts = Attempts(clock)
        self.audit = AuditTally(engine)
        self.waiting = WaitingPods(engine, self.attempts)
        pods = PodClient(client, None if settings.no_binder_lease else self._announcements)
        journal = Journal(engine, self._events)
        self._waker = Waker(engine, self.waiting, pods, clock)
        self._backlog = Backlog(engine, self.waiting, client, pods, clock)
        self._claims = ClaimWatch(client, settings.max_staleness)
        self._holds = HoldKeeper(engine, self._claims, self.attempts, clock)
        budgets, nominations = BudgetReader(client, clock), self._holds.nominations
        self._protection = ScaleDownProtection(
            engine, pods, self.attempts, clock, enabled=settings.scale_down_protection
        )
        self.binder = Binder(
            engine=engine,
            pods=pods,
            gate=self.gate,
            permit=self.permit,
            attempts=self.attempts,
            holds=self._holds,
            protection=self._protection,
            audit=self.audit,
            clock=clock,
            sync_timeout=settings.sync_timeout,
        )
        self.scheduler = Scheduler(
            engine=engine,
            gate=self.gate,
            permit=self.permit,
            binder=self.binder,
            attempts=self.attempts,
            waiting=self.waiting,
            holds=self._holds,
            turns=Turns(engine, self.waiting, self._waker, clock),
            preemption=Preemption(engine, budgets, nominations, self.waiting, clock),
            journal=journal,
            sync_timeout=settings.sync_timeout,
        )
        self._evictor = Evictor(
            engine=engine,
            client=client,
            pods=pods,
            budgets=budgets,
            nominations=nominations,
            waiting=self.waiting,
            waker=self._waker,
            journal=journal,
            clock=clock,
            may_act=self._is_binder,
        )
        self.scale_up = ScaleUp(
            engine=engine,
            client=client,
            claims=self._claims,
            waiting=self.waiting,
            waker=self._waker,
            journal=journal,
            clock=clock,
            namespace=settings.placeholder_namespace or client.namespace,
            owner=settings.binder_lease[1][:63].rstrip(".-") if settings.binder_lease else "true",
            form=settings.placeholder_form,
            may_create=self._is_binder,
            may_delete=lambda: self.gate.is_open() and not self.permit.held_by_peer(),
        )
        if settings.policy_config_map is None:
            self._apply(settings.policy, version=0)

    @property
    def informers(self) -> list[Informer[Any]]:
        parts = self.view, self.plan, self._feeds, self._claims
        return [informer for part in parts for informer in part.informers]

    @property
    def stalled_for(self) -> float:
        """For how long kube-scheduler has been calling while this replica could not bind."""
        without_permit = self.binder.stall.seconds if self.permit.not_ready_reason() else 0
        return max(self.gate.stall.seconds, without_permit)

    async def run(self, stop: asyncio.Event) -> None:
        """Run until told to stop. If any part fails, so does the process: none is optional."""
        parts = [
            self.view.run(),
            self.plan.run(),
            self.gate.narrate(),
            self.binder.settler.run(),
            self._waker.run(self.gate.is_open, self.permit.held_by_peer),
            self._backlog.run(self._is_binder),
            self._claims.run(),
            self._holds.run(self.gate.is_open),
            self._evictor.run(),
            self.scale_up.run(),
            self._protection.run(self._is_binder),
            self._events.run(self.client),
        ]
        if isinstance(self.permit, BinderLease):
            parts.append(self.permit.run())
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(part) for part in parts]
            await stop.wait()
            log.info("Shutting down")
            self.binder.stop()
            await self._clock.until(self._is_settled, TIMEOUT + 2)
            # If the watch shows our last binds, a successor need not list.
            await self._clock.until(lambda: not self.engine.cache.reservations, 0.5)
            for task in tasks:
                task.cancel()
        self._feeds.follow([])
        if self._is_binder():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.scale_up.withdraw(), 2)
        if isinstance(self.permit, BinderLease):
            await self.permit.resign()

    def _is_settled(self) -> bool:
        return self.binder.is_settled() and not self._holds.awaits_a_choice()

    def _is_binder(self) -> bool:
        return self.gate.is_open() and not self.permit.not_ready_reason()

    def _checks(self) -> list[Check]:
        feeds = [each.check for each in feeds_of(self.engine.rules) if each.rule.needs(each.feed)]
        return [*self.view.checks(), Check("plan", self.plan.not_ready_reason()), *feeds]

    def _apply(self, policy: Policy, version: int) -> None:
        self.engine.apply(policy)
        self._feeds.follow(self.engine.rules)
        self.audit.follow_policy()
        for spec in policy:  # a series must exist at 0 for rate() to see its first increase
            if spec.entry.preempt:
                metrics.EVICTIONS.labels(spec.entry.name)
        rules = ", ".join(f"{s.entry.name} ({s.entry.plugin}, {s.entry.mode})" for s in policy)
        log.info("Applied plan", version=version, rules=rules)
        for warning in (each for spec in policy for each in spec.warnings):
            log.warning("Kept rule that has a mistake", err=warning)

    def _node_event(self, node: Node, reason: str, message: str) -> None:
        severity: Severity = "Warning" if reason == "NodeRejected" else "Normal"
        self._events.record(Subject("Node", "", node.name, node.uid), severity, reason, message)

    def _last_changes(self) -> Revisions:
        """What a successor must have seen to know all that we know, if our watches show it all."""
        if self.engine.cache.reservations or self._holds.is_ahead_of_watches():
            return {}
        informers = [*self.view.informers, *self._claims.informers]
        return {each.name: each.last_change() for each in informers if not each.not_ready_reason()}

    async def _take_over(self, unannounced: bool, seen: Revisions) -> None:
        if unannounced:
            await takeover.outlast_predecessor(self.client, self.attempts.schedulers, self._clock)
        self.plan.reread()
        async with asyncio.TaskGroup() as tasks:
            for informer in *self.view.informers, *self._claims.informers:
                tasks.create_task(takeover.catch_up(informer, seen.get(informer.name), self._clock))
        await self._clock.until(lambda: not self._claims.is_loading, self.settings.max_staleness)
        await self._clock.until(self.gate.is_open)
        self._holds.start_afresh()

    async def _inherit(self, announced: Sequence[Announcement]) -> None:
        cache, as_bound = self.engine.cache, self.engine.as_bound
        await takeover.inherit_bindings(
            announced, cache, as_bound, self.binder.settler, self._clock
        )

    def _bind_permit(self) -> BindPermit:
        if self.settings.no_binder_lease:
            return BindPermit()
        named = self.settings.binder_lease
        name = named or default_lease_name(self.client.namespace, self.settings.policy_config_map)
        return (BinderLease if named else DefaultLease)(
            LeaseClient(self.client, *name),
            take_over=self._take_over,
            inherit=self._inherit,
            is_settled=self._is_settled,
            revisions=self._last_changes,
            announcements=self._announcements,
            clock=self._clock,
        )

    def _plan(self) -> Plan:
        if self.settings.policy_config_map is None:
            return Plan()
        return SharedPlan(
            self.client,
            self.settings.policy_config_map,
            registry=self.settings.registry,
            apply=self._apply,
            may_publish=lambda: not self.permit.held_by_peer(),
            events=self._events,
            check_interval=self.settings.plan_check_interval,
            max_staleness=self.settings.max_staleness,
            rule_objects=self.settings.rule_objects,
            clock=self._clock,
        )
