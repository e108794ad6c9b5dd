"""Turns valid edits into the next version of the plan, and says so when it cannot.

The sources are read uncached, after the plan, and the plan is written by compare-and-swap. So a
lagging replica cannot publish anything old: if a peer has published since, its swap fails.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from extender._clock import Clock
from extender._framework.policy import PolicyError, all_in_force, parse_policy
from extender._framework.registry import Registry
from extender._kube.client import ADMISSION_TIMEOUT
from extender._kube.errors import ApiError
from extender._kube.resource import CONFIG_MAPS
from extender._model.config_map import ConfigMap
from extender._plan.config_map import NamedConfigMap, PolicySource
from extender._plan.rule_objects import RuleObjects
from extender._plan.stored import POLICY_ONLY, WITH_OBJECTS, Content, version_of
from extender._telemetry.logs import LogThrottle, log

_OVERDUE = 15.0  # longer than the Lease of a dead holder lasts
_RETRY, _SLOW_RETRY = 1.0, 10.0

_NO_ANSWER = "the API server has not answered the write of the plan; check the admission webhooks"
_NOT_OURS = (
    "the holder of the binder Lease has not published it; see that replica's status,"
    " and that the Lease can be read"
)
_NO_POLICY = "no plan can be published until the policy ConfigMap holds a valid policy"
_NO_FLAG = (
    "the plan has SchedulingRules, and this replica runs without --rule-objects;"
    " set the flag, or delete the plan's ConfigMap to drop those rules"
)


class Sighting(NamedTuple):
    """One read of the plan, and what this replica enforces after it."""

    stored: ConfigMap | None
    version: int | None
    in_force: Content | None


class Publisher:
    def __init__(
        self,
        plan: NamedConfigMap,
        policy: PolicySource,
        objects: RuleObjects | None,
        *,
        registry: Registry,
        may_publish: Callable[[], bool],
        read_again: Callable[[], None],
        clock: Clock,
    ) -> None:
        self._plan, self._policy, self._objects = plan, policy, objects
        self._registry, self._clock = registry, clock
        self._may_publish, self._read_again = may_publish, read_again
        self._sighting = Sighting(None, None, None)
        self._sighted = asyncio.Event()
        self._writing: asyncio.Task[None] | None = None
        self._attempted: Content | None = None
        self._write_error: ApiError | None = None
        self._behind: tuple[int, float] | None = None  # at which version, and since when
        self._delay: str | None = None  # why the plan is overdue
        self._warned: tuple[str, str] | None = None  # of which text, and which delay
        self._names: tuple[str, frozenset[str] | None] = "", None
        self._failures = LogThrottle(interval=30)

    @property
    def error(self) -> str | None:
        """Why the latest edit is not in force."""
        causes = self._policy.error, self._delay, self._objects.error if self._objects else None
        return "; ".join(filter(None, causes)) or None

    @property
    def policy_valid(self) -> bool:
        return self._policy.error is None

    def consider(self, sighting: Sighting) -> None:
        self._sighting = sighting
        self._sighted.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            if self._objects is not None:
                self._tasks.create_task(self._objects.run())
            while await self._sighted.wait():
                self._sighted.clear()
                await self._reconcile(self._sighting)
                retry = _SLOW_RETRY if self._delay else _RETRY
                if self._behind and not await self._clock.wait(self._sighted, retry):
                    self._read_again()

    async def _reconcile(self, sighting: Sighting) -> None:
        text, stored, version = None, _content(sighting.stored), version_of(sighting.stored)
        plan = stored or sighting.in_force
        try:
            text = await self._policy.read(sighting.version, plan.policy_text if plan else None)
            if self._objects is not None:
                await self._objects.read()
        except ApiError as error:
            self._log_failure(error)
            self._fall_behind(version, f"edits cannot be read: {error}", _is_final(error))
        else:
            wanted = self._propose(text, stored, sighting.in_force)
            if obstacle := self._obstacle(sighting.stored):
                cause = f"edits cannot be published: {obstacle}"
                self._fall_behind(version, cause, final=self._may_publish())
            elif wanted is None or wanted == stored:
                self._behind = self._delay = self._attempted = self._warned = None
            elif self._may_publish():
                self._publish(wanted, sighting)
            else:
                self._fall_behind(version, f"the edit is not published: {_NOT_OURS}")
            if self._objects is not None:
                delay = self._delay if wanted or stored else _NO_POLICY
                self._objects.report(plan.objects if plan else (), delay, self._may_publish())
        edited = stored is None or text != stored.policy_text
        if text and edited and self._delay and self._warned != (text, self._delay):
            self._warned = text, self._delay
            self._policy.warn("PolicyNotPublished", self._delay)

    def _propose(
        self, text: str | None, stored: Content | None, in_force: Content | None
    ) -> Content | None:
        """What the plan should hold, or None if this replica cannot tell."""
        if self._objects is None:
            return None if text is None else Content(text)
        if text is None and stored is not None:  # a bad edit of the policy holds up no object
            text = stored.policy_text
        if text is None or (names := self._rule_names(text)) is None:
            return None
        last_good = stored or in_force
        return Content(text, self._objects.select(names, last_good.objects if last_good else ()))

    def _rule_names(self, text: str) -> frozenset[str] | None:
        if self._names[0] != text:
            self._names = text, None
            with suppress(PolicyError):
                rules = parse_policy(text, self._registry, all_in_force)
                self._names = text, frozenset(rule.entry.name for rule in rules)
        return self._names[1]

    def _obstacle(self, plan: ConfigMap | None) -> str | None:
        """Why the plan is not ours to overwrite."""
        found = plan.data.get("format", POLICY_ONLY) if plan else POLICY_ONLY
        if found == WITH_OBJECTS and self._objects is None:
            return _NO_FLAG
        if found not in (POLICY_ONLY, WITH_OBJECTS):
            return (
                "the plan is in a later release's format; after a downgrade, delete its ConfigMap"
            )
        return None

    def _publish(self, wanted: Content, sighting: Sighting) -> None:
        # In the background: a webhook may take half a minute, which has to be reported.
        if self._writing is None or self._writing.done():
            if wanted != self._attempted:  # a new edit has not failed yet
                self._attempted, self._behind, self._write_error = wanted, None, None
            self._writing = self._tasks.create_task(self._write(wanted, sighting))
        error = self._write_error
        cause, final = (str(error), _is_final(error)) if error else (_NO_ANSWER, False)
        self._fall_behind(version_of(sighting.stored), f"the edit is not published: {cause}", final)

    async def _write(self, content: Content, sighting: Sighting) -> None:
        client, namespace, name = self._plan.client, self._plan.namespace, self._plan.name
        # Counting on from our own version keeps the numbers rising when the plan was deleted.
        version = max(sighting.version or 0, version_of(sighting.stored)) + 1
        metadata = {"name": name}
        body = {"metadata": metadata, "data": content.data(version)}
        try:
            if sighting.stored is None:
                await client.create(CONFIG_MAPS, namespace, body, timeout=ADMISSION_TIMEOUT)
            else:
                metadata["resourceVersion"] = sighting.stored.resource_version
                await client.update(CONFIG_MAPS, namespace, name, body, timeout=ADMISSION_TIMEOUT)
        except ApiError as error:
            self._log_failure(error)
            # Keeping the first of a kind stops a message with a time in it from being news.
            if self._write_error is None or self._write_error.status != error.status:
                self._write_error = error
        else:
            self._write_error = None
            log.info("Published plan", version=version)
            self._read_again()

    def _fall_behind(self, version: int, cause: str, final: bool = False) -> None:
        now = self._clock.monotonic()
        if self._behind is None or self._behind[0] != version:  # a run of edits is no delay
            self._behind, self._delay = (version, now), None
        if final or self._delay or now - self._behind[1] >= _OVERDUE:
            if self._failures.should_log("delay", cause):
                log.error("Left edit unpublished", planVersion=version or None, err=cause)
            self._delay = cause

    def _log_failure(self, error: ApiError) -> None:
        if error.status != 409 and self._failures.should_log(None, error.status):
            log.warning("Failed to sync plan", err=str(error))


def _content(plan: ConfigMap | None) -> Content | None:
    try:
        return Content.of(plan) if plan else None
    except PolicyError:
        return None


def _is_final(error: ApiError) -> bool:
    """Whether someone has to act before another try can succeed."""
    return error.refused and error.status not in (401, 404, 409, 429)
