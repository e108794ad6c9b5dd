"""The plan: the last valid policy, versioned, in a ConfigMap that every replica follows.

Watch events only prompt a look. Each look reads the plan and then the policy, uncached, and
publishes by compare-and-swap. So a lagging replica can neither apply nor publish anything old: if a
peer has published since it read the plan, its swap fails.
"""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from extender._framework.policy import Policy, PolicyError, parse_policy
from extender._framework.registry import Registry
from extender._informer.informer import Informer
from extender._informer.source import ApiSource
from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._kube.events import EventRecorder, Subject
from extender._kube.resource import CONFIG_MAPS
from extender._model.config_map import ConfigMap, decode_config_map
from extender._model.wire import DECODE_ERRORS
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle, describe, log

_FORMAT = "1"
_POLICY_KEY = "policy.yaml"
_RETRY = 1.0


class Plan:
    """The policy in force. One from a file is version 0 for the life of the process."""

    def __init__(self) -> None:
        self.version: int | None = 0
        self.policy_error: str | None = None
        self.informers: list[Informer[Any]] = []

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
    ) -> None:
        super().__init__()
        self.version = None
        self._client, self._registry, self._events = client, registry, events
        self._namespace, self._policy_name = config_map
        self._plan_name = f"{self._policy_name}-plan"
        self._apply, self._may_publish = apply, may_publish
        self._interval = min(check_interval, max_staleness / 3)
        self._max_staleness = max_staleness
        self._adopted: dict[str, str] | None = None  # the plan's data, loadable or not
        self._judged: tuple[str | None] | None = None  # the policy's text, or its absence
        self._load_error = self._api_error = ""
        self._read_at = self._distrusted_at = -math.inf
        self._prompt = asyncio.Event()
        self._failures = LogThrottle(interval=30)
        for label, name in ("policy", self._policy_name), ("plan", self._plan_name):
            selector = f"metadata.name={name}"
            source = ApiSource(
                client, CONFIG_MAPS, decode_config_map, None, config_map[0], selector
            )
            self.informers.append(informer := Informer(label, source, max_staleness))
            informer.add_handler("plan", lambda old, new: self._prompt.set())

    def not_ready_reason(self) -> str | None:
        if self._read_at <= max(self._distrusted_at, time.monotonic() - self._max_staleness):
            return self._api_error or "reading it"
        if self.version is None and not self._load_error:
            cause = self._api_error or self.policy_error or "publishing it"
            return f"there is no plan yet: {cause}"
        return self._load_error or None

    def reread(self) -> None:
        self._distrusted_at = time.monotonic()
        self._prompt.set()

    async def run(self) -> None:
        await asyncio.gather(self._follow(), *(informer.run() for informer in self.informers))

    async def _follow(self) -> None:
        while True:
            self._prompt.clear()
            try:
                converged, self._api_error = await self._reconcile(), ""
            except ApiError as error:
                converged, self._api_error = False, str(error)
                if error.status != 409 and self._failures.should_log(None, error.status):
                    log.warning("Failed to sync plan", err=str(error))
            with suppress(TimeoutError):
                wait = self._interval if converged else min(self._interval, _RETRY)
                await asyncio.wait_for(self._prompt.wait(), wait)

    async def _reconcile(self) -> bool:
        started = time.monotonic()
        if plan := await self._read(self._plan_name):
            self._adopt(plan)
        self._read_at = started
        text = self._judge(await self._read(self._policy_name))
        if text is None or (plan and plan.data.get("format", _FORMAT) != _FORMAT):
            return True  # a later release's plan is not ours to overwrite
        if plan and plan.data.get(_POLICY_KEY) == text and _version(plan) and "format" in plan.data:
            return True
        if not self._may_publish():
            return False
        await self._publish(text, plan)
        return True

    async def _read(self, name: str) -> ConfigMap | None:
        body = await self._client.get(CONFIG_MAPS, self._namespace, name)
        try:
            return None if body is None else decode_config_map(body)
        except DECODE_ERRORS as error:
            raise ApiError(f"cannot decode the ConfigMap {name}: {error}") from error

    def _adopt(self, plan: ConfigMap) -> None:
        if plan.data == self._adopted:
            return
        self._adopted, version = plan.data, _version(plan)
        try:
            if (found := plan.data.get("format")) != _FORMAT:
                raise PolicyError(f"its format is {found!r}, and this release reads {_FORMAT!r}")
            if not version:
                raise PolicyError("its version is not a positive number")
            self._apply(parse_policy(plan.data.get(_POLICY_KEY, ""), self._registry), version)
        except Exception as error:  # a plugin's constructor may raise anything
            cause = str(error) if isinstance(error, PolicyError) else describe(error)
            self._load_error = f"version {version} cannot be loaded: {cause}"
            log.error("Failed to load plan", version=version, err=cause)
        else:
            self.version, self._load_error = version, ""

    def _judge(self, policy: ConfigMap | None) -> str | None:
        """The policy's text, if it is valid."""
        text = policy.data.get(_POLICY_KEY) if policy else None
        if self._judged != (text,):
            self._judged, self.policy_error = (text,), None
            try:
                if text is None:
                    raise PolicyError(f"the ConfigMap or its key {_POLICY_KEY} does not exist")
                parse_policy(text, self._registry)
            except PolicyError as error:
                self._reject(policy, str(error))
        return None if self.policy_error else text

    def _reject(self, policy: ConfigMap | None, cause: str) -> None:
        self.policy_error = cause
        metrics.POLICY_REJECTIONS.inc()
        key = f"{self._namespace}/{self._policy_name}"
        log.error("Rejected policy", configMap=key, err=cause, planVersion=self.version)
        if policy is not None:
            subject = Subject("ConfigMap", self._namespace, self._policy_name, policy.uid)
            self._events.record(subject, "Warning", "PolicyRejected", cause)

    async def _publish(self, text: str, plan: ConfigMap | None) -> None:
        version = max(self.version or 0, _version(plan) if plan else 0) + 1
        metadata = {"name": self._plan_name}
        data = {"format": _FORMAT, "version": str(version), _POLICY_KEY: text}
        body = {"metadata": metadata, "data": data}
        if plan is None:
            await self._client.create(CONFIG_MAPS, self._namespace, body)
        else:
            metadata["resourceVersion"] = plan.resource_version
            await self._client.update(CONFIG_MAPS, self._namespace, self._plan_name, body)
        log.info("Published plan", version=version)
        self._prompt.set()


def _version(plan: ConfigMap) -> int:
    text = plan.data.get("version", "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 19 else 0
