"""PodDisruptionBudgets."""

from typing import Any

import msgspec

from extender._model.pod import Pod
from extender._model.selector import matches_selector
from extender._model.wire import IdentityWithGeneration, Wire


class _Spec(Wire):
    selector: dict[str, Any] | None = None
    unhealthy_pod_eviction_policy: str | None = None


class _Status(Wire):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0


class Budget(Wire):
    metadata: IdentityWithGeneration
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    def covers(self, pod: Pod) -> bool:
        same_namespace = pod.namespace == self.metadata.namespace
        return same_namespace and matches_selector(self.spec.selector, pod.labels)

    def protects(self, pod: Pod) -> bool:
        given_up = not pod.ready and self.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        return not given_up and self.covers(pod)

    def allowance(self, healthy_now: int) -> int:
        """Its status lags, so what has been lost since counts against it."""
        if self.status.observed_generation < self.metadata.generation:
            return 0
        return self.status.disruptions_allowed - max(0, self.status.current_healthy - healthy_now)


class _List(msgspec.Struct):
    items: list[Budget] | None = None


def decode_budgets(data: bytes) -> list[Budget]:
    return msgspec.json.decode(data, type=_List).items or []
