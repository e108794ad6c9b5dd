"""The first source of the plan: the policy in a ConfigMap."""

from collections.abc import Callable
from contextlib import suppress

from extender._framework.policy import Policy, PolicyError, all_in_force, parse_policy
from extender._framework.registry import Registry
from extender._informer.informer import Informer
from extender._informer.source import ApiSource
from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._kube.events import EventRecorder, Subject
from extender._kube.resource import CONFIG_MAPS
from extender._model.config_map import ConfigMap, decode_config_map
from extender._model.wire import DECODE_ERRORS
from extender._plan.stored import POLICY_KEY, STAYS
from extender._telemetry import metrics
from extender._telemetry.logs import log


class NamedConfigMap:
    def __init__(self, client: KubeClient, namespace: str, name: str) -> None:
        self.client, self.namespace, self.name = client, namespace, name

    async def read(self) -> ConfigMap | None:
        body = await self.client.get(CONFIG_MAPS, self.namespace, self.name)
        try:
            return None if body is None else decode_config_map(body)
        except DECODE_ERRORS as error:
            raise ApiError(f"cannot decode the ConfigMap {self.name}: {error}") from error

    def informer(
        self, label: str, max_staleness: float, changed: Callable[[], None]
    ) -> Informer[ConfigMap]:
        selector = f"metadata.name={self.name}"
        source = ApiSource(
            self.client, CONFIG_MAPS, decode_config_map, None, self.namespace, selector
        )
        informer = Informer(label, source, max_staleness)
        informer.add_handler("plan", lambda old, new: changed())
        return informer


class PolicySource:
    def __init__(
        self, config_map: NamedConfigMap, registry: Registry, events: EventRecorder
    ) -> None:
        self.error: str | None = None  # why the latest text is not valid
        self._config_map, self._registry, self._events = config_map, registry, events
        self._seen: ConfigMap | None = None
        self._judged: tuple[str | None, str | None] | None = None  # the text, and the plan's

    async def read(self, plan_version: int | None, published: str | None) -> str | None:
        """The policy's text, if it is valid as an edit of the `published` one."""
        self._seen = await self._config_map.read()
        text = self._seen.data.get(POLICY_KEY) if self._seen else None
        is_new = self._judged is None or self._judged[0] != text
        if self._judged != (text, published):
            self._judged, self.error = (text, published), None
            try:
                if text is None:
                    raise PolicyError(f"the ConfigMap or its key {POLICY_KEY} does not exist")
                policy = parse_policy(text, self._registry, self._rules_of(published).__contains__)
            except PolicyError as error:
                self.error = str(error)
                if is_new:
                    self._reject(self.error, plan_version)
            else:
                if is_new and (warnings := [each for rule in policy for each in rule.warnings]):
                    self.warn("PolicyHasMistakes", f"{'; '.join(warnings)} ({STAYS})")
        return None if self.error else text

    def warn(self, reason: str, message: str) -> None:
        """Say it where the edit was made."""
        if self._seen is not None:
            namespace, name = self._config_map.namespace, self._config_map.name
            subject = Subject("ConfigMap", namespace, name, self._seen.uid)
            self._events.record(subject, "Warning", reason, message)

    def _reject(self, error: str, plan_version: int | None) -> None:
        metrics.POLICY_REJECTIONS.inc()
        key = f"{self._config_map.namespace}/{self._config_map.name}"
        log.error("Rejected policy", configMap=key, err=error, planVersion=plan_version)
        self.warn("PolicyRejected", error)

    def _rules_of(self, published: str | None) -> Policy:
        with suppress(PolicyError):
            return parse_policy(published or "", self._registry, all_in_force)
        return ()
