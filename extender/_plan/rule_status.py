"""Writes each SchedulingRule's status, in the background, so that no webhook holds up the plan."""

import asyncio
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from extender._clock import Clock
from extender._kube.client import ADMISSION_TIMEOUT, KubeClient
from extender._kube.errors import ApiError
from extender._kube.events import EventRecorder, Subject
from extender._kube.resource import Resource
from extender._plan.scheduling_rule import API_VERSION, KIND, PLURAL, SchedulingRule
from extender._plan.stored import STAYS, Revision
from extender._telemetry.logs import LogThrottle, log

_STATUS = Resource(API_VERSION, f"{PLURAL}/status")
_MAX_MESSAGE = 4096


class Readiness(NamedTuple):
    reason: Literal["InForce", "Invalid", "NameTaken", "LimitExceeded", "NotPublished"]
    message: str

    @classmethod
    def in_force(cls, mistakes: str | None) -> "Readiness":
        warning = mistakes and f"{mistakes[:_MAX_MESSAGE]} ({STAYS})"
        return cls("InForce", warning or "The rule is in force.")

    def with_last_good(self, revision: Revision | None) -> "Readiness":
        suffix = f" (generation {revision.generation} stays in force)" if revision else ""
        return Readiness(self.reason, self.message[:_MAX_MESSAGE] + suffix)


class StatusWriter:
    def __init__(self, client: KubeClient, events: EventRecorder, clock: Clock) -> None:
        self._client, self._events, self._clock = client, events, clock
        self._queue: dict[str, tuple[SchedulingRule, Readiness]] = {}  # by UID
        self._refusals: dict[str, str] = {}  # by UID
        self._prompt = asyncio.Event()
        self._failures = LogThrottle(interval=30)

    @property
    def error(self) -> str | None:
        return next(iter(self._refusals.values()), None)

    def want(self, statuses: Iterable[tuple[SchedulingRule, Readiness]]) -> None:
        """Replaces what is still to be written. What fails is tried again at the next call."""
        self._queue = {
            rule.uid: (rule, readiness)
            for rule, readiness in statuses
            if self._status(rule, readiness) != rule.status
        }
        self._refusals = {uid: why for uid, why in self._refusals.items() if uid in self._queue}
        self._prompt.set()

    async def run(self) -> None:
        while await self._prompt.wait():
            self._prompt.clear()
            while self._queue:
                await self._write(*self._queue.pop(next(iter(self._queue))))

    async def _write(self, rule: SchedulingRule, readiness: Readiness) -> None:
        patch = {
            "metadata": {"resourceVersion": rule.resource_version},
            "status": self._status(rule, readiness),
        }
        try:
            await self._client.patch(_STATUS, "", rule.key, patch, timeout=ADMISSION_TIMEOUT)
        except ApiError as error:
            if error.status in (404, 409):  # deleted, edited, or written by a peer
                return
            self._refusals[rule.uid] = f"SchedulingRule {rule.key} has an outdated status: {error}"
            if self._failures.should_log(None, error.status):
                log.warning("Failed to write rule status", rule=rule.key, err=str(error))
            return
        self._refusals.pop(rule.uid, None)
        if readiness.reason != "InForce":
            log.error(
                "Rejected rule", rule=rule.key, reason=readiness.reason, err=readiness.message
            )
            subject = Subject(KIND, "", rule.key, rule.uid, API_VERSION)
            self._events.record(subject, "Warning", *readiness)

    def _status(self, rule: SchedulingRule, readiness: Readiness) -> dict[str, Any]:
        generation, ready = rule.metadata.generation, readiness.reason == "InForce"
        now = f"{datetime.fromtimestamp(self._clock.time(), UTC):%Y-%m-%dT%H:%M:%SZ}"
        since = {
            (each.get("type"), each.get("status")): each.get("lastTransitionTime")
            for each in rule.status.get("conditions", ())
        }
        # To kstatus, Ready=False alone means "in progress". Stalled makes it "failed".
        states = [("Ready", "True")] if ready else [("Ready", "False"), ("Stalled", "True")]
        conditions = [
            {
                "type": kind,
                "status": status,
                **readiness._asdict(),
                "observedGeneration": generation,
                "lastTransitionTime": since.get((kind, status)) or now,
            }
            for kind, status in states
        ]
        return {"observedGeneration": generation, "conditions": conditions}
