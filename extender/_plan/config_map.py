"""The first source of the plan: the policy in a ConfigMap."""

from collections.abc import Callable

from extender._framework.policy import PolicyError, parse_policy
from extender._framework.registry import Registry
from extender._informer.informer import Informer
from extender._informer.source import ApiSource
from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._kube.events import EventRecorder, Subject
from extender._kube.resource import CONFIG_MAPS
from extender._model.config_map import ConfigMap, decode_config_map
from extender._model.wire import DECODE_ERRORS
from extender._plan.stored import POLICY_KEY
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
        self._judged: tuple[str | None] | None = None  # the text, or its absence

    async def read(self, plan_version: int | None) -> str | None:
        """The policy's text, if it is valid."""
        self._seen = await self._config_map.read()
        text = self._seen.data.get(POLICY_KEY) if self._seen else None
        if self._judged != (text,):
            self._judged, self.error = (text,), None
            try:
                if text is None:
                    raise PolicyError(f"the ConfigMap or its key {POLICY_KEY} does not exist")
                parse_policy(text, self._registry)
            except PolicyError as error:
                self.error = str(error)
                metrics.POLICY_REJECTIONS.inc()
                key = f"{self._config_map.namespace}/{self._config_map.name}"
                log.error(
                    "Rejected policy", configMap=key, err=self.error, planVersion=plan_version
                )
                self.warn("PolicyRejected", self.error)
        return None if self.error else text

    def warn(self, reason: str, message: str) -> None:
        """Say it where the edit was made."""
        if self._seen is not None:
            namespace, name = self._config_map.namespace, self._config_map.name
            subject = Subject("ConfigMap", namespace, name, self._seen.uid)
            self._events.record(subject, "Warning", reason, message)
