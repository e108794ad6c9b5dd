"""The plan: the last valid rules, versioned, in a ConfigMap that every replica follows.

Watch events only prompt a read, which is uncached. A replica enforces what it last read, even if
the version is lower than before, as after an etcd restore: the API server is the only truth.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Any

from extender._clock import SYSTEM_CLOCK, Clock
from extender._framework.policy import Policy, PolicyError
from extender._framework.registry import Registry
from extender._informer.informer import Informer
from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._kube.events import EventRecorder
from extender._model.config_map import ConfigMap
from extender._plan.config_map import NamedConfigMap, PolicySource
from extender._plan.publisher import Publisher, Sighting
from extender._plan.rule_objects import RuleObjects
from extender._plan.stored import Content, version_of
from extender._telemetry.logs import LogThrottle, describe, log

_RETRY = 1.0


class Plan:
    """The policy in force. One from a file is version 0 for the life of the process."""

    def __init__(self) -> None:
        self.version: int | None = 0
        self.informers: list[Informer[Any]] = []

    @property
    def policy_error(self) -> str | None:
        """Why the latest edit is not in force: it is invalid, or cannot be published."""
        return None

    @property
    def policy_valid(self) -> bool:
        return True

    @property
    def rejected_rules(self) -> dict[str, str]:
        """The SchedulingRules whose latest generation was rejected, and why."""
        return {}

    def not_ready_reason(self) -> str | None:
        return None

    def reread(self) -> None:
        """Distrust the plan until it has been read again."""

    async def run(self) -> None:
        pass


class SharedPlan(Plan):
    def __init__(
        self,
        client: KubeClient,
        config_map: tuple[str, str],
        *,
        registry: Registry,
        apply: Callable[[Policy, int], None],
        may_publish: Callable[[], bool],
        events: EventRecorder,
        check_interval: float,
        max_staleness: float,
        rule_objects: bool = False,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        super().__init__()
        self.version = None
        self._registry, self._apply, self._clock = registry, apply, clock
        self._interval = min(check_interval, max_staleness / 3)
        self._max_staleness = max_staleness
        self._adopted: dict[str, str] | None = None  # the plan's data, loadable or not
        self._in_force: Content | None = None
        self._load_error = self._api_error = ""
        self._read_at = -math.inf
        self._rereads = 0
        self._prompt = asyncio.Event()
        self._failures = LogThrottle(interval=30)

        policy = NamedConfigMap(client, *config_map)
        self._stored = NamedConfigMap(client, policy.namespace, f"{policy.name}-plan")
        self._objects = RuleObjects(client, registry, events, clock) if rule_objects else None
        self._publisher = Publisher(
            self._stored,
            PolicySource(policy, registry, events),
            self._objects,
            registry=registry,
            may_publish=may_publish,
            read_again=self._prompt.set,
            clock=clock,
        )
        self.informers.append(policy.informer("policy", max_staleness, self._prompt.set))
        self.informers.append(self._stored.informer("plan", max_staleness, self._prompt.set))
        if self._objects is not None:
            self.informers.append(self._objects.informer(max_staleness, self._prompt.set))

    @property
    def policy_error(self) -> str | None:
        return self._publisher.error

    @property
    def policy_valid(self) -> bool:
        return self._publisher.policy_valid

    @property
    def rejected_rules(self) -> dict[str, str]:
        rejected = self._objects.rejected if self._objects else {}
        return {name: readiness.message for name, readiness in rejected.items()}

    def not_ready_reason(self) -> str | None:
        if self._read_at <= self._clock.monotonic() - self._max_staleness:
            return self._api_error or "reading it"
        if self.version is None and not self._load_error:
            cause = self._api_error or self.policy_error or "publishing it"
            return f"there is no plan yet: {cause}"
        return self._load_error or None

    def reread(self) -> None:
        self._read_at = -math.inf
        self._rereads += 1
        self._prompt.set()

    async def run(self) -> None:
        # Publishing has a task of its own, so that a slow write never makes the plan look stale.
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._publisher.run())
            for informer in self.informers:
                tasks.create_task(informer.run())
            while True:
                self._prompt.clear()
                await self._read()
                wait = min(self._interval, _RETRY) if self._api_error else self._interval
                await self._clock.wait(self._prompt, wait)

    async def _read(self) -> None:
        started, rereads = self._clock.monotonic(), self._rereads
        try:
            stored, self._api_error = await self._stored.read(), ""
        except ApiError as error:
            self._api_error = str(error)
            if self._failures.should_log(None, error.status):
                log.warning("Failed to sync plan", err=str(error))
            return
        if stored is not None and stored.data != self._adopted:
            self._adopt(stored)
        if rereads == self._rereads:  # otherwise this read began before it was asked for
            self._read_at = started
        self._publisher.consider(Sighting(stored, self.version, self._in_force))

    def _adopt(self, stored: ConfigMap) -> None:
        self._adopted, version = stored.data, version_of(stored)
        try:
            content = Content.of(stored)
            self._apply(content.parse(self._registry), version)
        except Exception as error:  # a plugin's constructor may raise anything
            cause = str(error) if isinstance(error, PolicyError) else describe(error)
            self._load_error = f"version {version} cannot be loaded: {cause}"
            log.error("Failed to load plan", version=version, err=cause)
            return
        if version < (self.version or 0):
            log.warning("Plan went back to an earlier version", was=self.version, version=version)
        self.version, self._in_force, self._load_error = version, content, ""
