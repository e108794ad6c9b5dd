"""Puts the parts together, runs them, and stops them in order."""

import asyncio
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
from extender._kube.leases import LeaseClient
from extender._model.node import Node
from extender._model.pod import Pod
from extender._plan.plan import Plan, SharedPlan
from extender._scheduling.audit import AuditTally
from extender._scheduling.authority import Authority
from extender._scheduling.binding.announcements import Announcements
from extender._scheduling.binding.binder import Binder
from extender._scheduling.binding.default_lease import DefaultLease, default_lease_name
from extender._scheduling.binding.handover import Handover
from extender._scheduling.binding.lease import BinderLease, BindPermit
from extender._scheduling.breaches import BreachWatch
from extender._scheduling.feed_runner import FeedRunner, feeds_of
from extender._scheduling.gate import Check, Gate
from extender._scheduling.journal import Journal
from extender._scheduling.loop import PendingLoop
from extender._scheduling.objects import WritableObjects
from extender._scheduling.pending.parts import Pending
from extender._scheduling.pods import PodClient
from extender._scheduling.room.moves.story import MOVE_RESULTS
from extender._scheduling.room.parts import Room, RoomSettings
from extender._scheduling.room.specs import Specs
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
    trust_owners: bool
    placeholder_namespace: str | None
    placeholder_form: str
    scale_down_protection: bool
    scheduler_names: tuple[str, ...]
    max_moves: int
    move_timeout: float
    sync_timeout: float
    max_staleness: float
    plan_check_interval: float


class Extender:
    def __init__(self, client: KubeClient, settings: Settings, clock: Clock = SYSTEM_CLOCK) -> None:
        self.settings, self.client, self._clock = settings, client, clock
        self._events = EventRecorder()
        plugins = settings.registry.values()
        self.engine = engine = Engine(
            clock.time, plugins, log=log, on_node_event=self._node_event, on_plugin_event=self._warn
        )
        self.view = ClusterView(
            client,
            engine.cache,
            engine.kept_fields,
            settings.max_staleness,
            trust_owners=settings.trust_owners,
        )
        self._feeds = FeedRunner(client, WritableObjects(client), settings.max_staleness)
        self.gate = Gate(self._checks, clock)
        self._announcements = Announcements(engine.cache.reservations.__contains__, clock)
        self.permit = self._bind_permit()
        self.plan = self._plan()
        self.audit = AuditTally(engine)
        self.breaches = BreachWatch(engine, clock, Specs(client))
        self._authority = authority = Authority(self.gate, self.permit)
        self._journal = journal = Journal(engine, self._events)
        self.pending = Pending(
            engine, client, clock, settings.max_staleness, settings.scheduler_names
        )
        self.room = Room(
            engine, client, self.pending, self.breaches, authority, journal, clock, self._for_room()
        )
        self._loop = PendingLoop(engine, self.pending, self.room, authority, journal, clock)
        self.binder = self._binder()
        self.scheduler = self._scheduler()
        self._handover = self._make_handover()
        if settings.policy_config_map is None:
            self._apply(settings.policy, version=0)

    @property
    def informers(self) -> list[Informer[Any]]:
        parts = self.view, self.plan, self._feeds, self.pending.claims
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
            self._loop.run(),
            self.breaches.run(self.gate.is_open),
            self.pending.claims.run(),
            self.room.protection.run(),
            self._events.run(self.client),
        ]
        if isinstance(self.permit, BinderLease):
            parts.append(self.permit.run())
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(part) for part in parts]
            await stop.wait()
            log.info("Shutting down")
            self.binder.stop()
            await self._clock.until(self._handover.is_settled, TIMEOUT + 2)
            # If the watch shows our last binds, a successor need not list.
            await self._clock.until(lambda: not self.engine.cache.reservations, 0.5)
            was_binder = self._authority.is_binder()  # which ends with the Lease's task
            for task in tasks:
                task.cancel()
        self._feeds.follow([])
        if was_binder:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.room.scale_up.withdraw(), 2)
        if isinstance(self.permit, BinderLease):
            await self.permit.resign()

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
            for result in MOVE_RESULTS if spec.entry.move or spec.entry.repair else ():
                metrics.MOVES.labels(spec.entry.name, result)
        rules = ", ".join(f"{s.entry.name} ({s.entry.plugin}, {s.entry.mode})" for s in policy)
        log.info("Applied plan", version=version, rules=rules)
        for warning in (each for spec in policy for each in spec.warnings):
            log.warning("Kept rule that has a mistake", err=warning)

    def _node_event(self, node: Node, reason: str, message: str) -> None:
        severity: Severity = "Warning" if reason == "NodeRejected" else "Normal"
        self._events.record(Subject("Node", "", node.name, node.uid), severity, reason, message)

    def _warn(self, about: Pod | Node, reason: str, message: str) -> None:
        kind, namespace = ("Pod", about.namespace) if isinstance(about, Pod) else ("Node", "")
        self._events.record(
            Subject(kind, namespace, about.name, about.uid), "Warning", reason, message
        )

    def _for_room(self) -> RoomSettings:
        settings, lease = self.settings, self.settings.binder_lease
        taken = lease or default_lease_name(self.client.namespace, settings.policy_config_map)
        return RoomSettings(
            binder_lease="" if settings.no_binder_lease else "/".join(taken),
            placeholder_namespace=settings.placeholder_namespace or self.client.namespace,
            placeholder_owner=lease[1][:63].rstrip(".-") if lease else "true",
            placeholder_form=settings.placeholder_form,
            scale_down_protection=settings.scale_down_protection,
            max_moves=settings.max_moves,
            move_timeout=settings.move_timeout,
        )

    def _binder(self) -> Binder:
        return Binder(
            engine=self.engine,
            pods=PodClient(self.client),
            gate=self.gate,
            permit=self.permit,
            announcements=self._announcements,
            pending=self.pending.table,
            holds=self.pending.holds,
            protection=self.room.protection,
            audit=self.audit,
            clock=self._clock,
            sync_timeout=self.settings.sync_timeout,
        )

    def _scheduler(self) -> Scheduler:
        return Scheduler(
            engine=self.engine,
            gate=self.gate,
            permit=self.permit,
            binder=self.binder,
            pending=self.pending.table,
            holds=self.pending.holds,
            turns=self.pending.turns,
            preemption=self.room.preemption,
            journal=self._journal,
            sync_timeout=self.settings.sync_timeout,
        )

    def _make_handover(self) -> Handover:
        return Handover(
            engine=self.engine,
            client=self.client,
            view=self.view,
            plan=self.plan,
            gate=self.gate,
            pending=self.pending,
            room=self.room,
            binder=self.binder,
            clock=self._clock,
            max_staleness=self.settings.max_staleness,
        )

    def _bind_permit(self) -> BindPermit:
        if self.settings.no_binder_lease:
            self._announcements.required = False
            return BindPermit()
        named = self.settings.binder_lease
        name = named or default_lease_name(self.client.namespace, self.settings.policy_config_map)
        return (BinderLease if named else DefaultLease)(
            LeaseClient(self.client, *name),
            take_over=lambda unannounced, seen: self._handover.take_over(unannounced, seen),
            inherit=lambda announced: self._handover.inherit(announced),
            is_settled=lambda: self._handover.is_settled(),
            revisions=lambda: self._handover.last_changes(),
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
