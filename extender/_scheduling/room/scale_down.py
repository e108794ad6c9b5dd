"""Keeps autoscalers from evicting the pods of a rule with `scaleUp`.

They do not know the rule, so they would move such a pod to where it is then refused.
"""

import math
from collections.abc import Callable

from extender._clock import Clock
from extender._engine.engine import Engine
from extender._kube.errors import ApiError
from extender._model.pod import Pod
from extender._scheduling.pending.queue import PendingPods
from extender._scheduling.pods import PodClient
from extender._telemetry.logs import LogThrottle, log

_ANNOTATIONS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_SWEEP_SECONDS, _PER_SECOND = 60.0, 20


class ScaleDownProtection:
    def __init__(
        self, engine: Engine, pods: PodClient, pending: PendingPods, clock: Clock, *, enabled: bool
    ) -> None:
        self._engine, self._pods, self._pending, self._clock = engine, pods, pending, clock
        self._enabled = enabled
        self._failures = LogThrottle(interval=60)

    def missing_from(self, pod: Pod) -> dict[str, str]:
        """The annotations that a placed pod should be given."""
        node = self._engine.cache.nodes.get(pod.node_name)
        if not (self._is_wanted() and node):
            return {}
        if not any(
            r.spec.entry.scale_up and r.host.governs(node) for r in self._engine.rules_for(pod)
        ):
            return {}
        return {key: value for key, value in _ANNOTATIONS.items() if key not in pod.annotations}

    async def run(self, may_write: Callable[[], bool]) -> None:
        """New pods get them with their Binding. This is for those that were there before."""
        swept: object = None
        swept_at = -math.inf
        while True:
            await self._clock.sleep(1)
            basis = self._engine.rules, len(self._pending.schedulers)
            due = basis != swept or self._clock.monotonic() - swept_at > _SWEEP_SECONDS
            if due and self._is_wanted() and may_write():
                swept, swept_at = basis, self._clock.monotonic()
                await self._sweep()

    async def _sweep(self) -> None:
        cache = self._engine.cache
        for node in list(cache.nodes.values()):
            await self._clock.sleep(0)
            for pod in list(node.pods):
                ours = pod.scheduler_name in self._pending.schedulers and cache.is_bound(pod.uid)
                if ours and not pod.terminating and (missing := self.missing_from(pod)):
                    try:
                        await self._pods.annotate(pod, annotations=missing, if_unchanged=True)
                    except ApiError as error:
                        if error.status != 409 and self._failures.should_log(None):
                            log.warning("Failed to protect pod", pod=pod.key, err=str(error))
                    await self._clock.sleep(1 / _PER_SECOND)

    def _is_wanted(self) -> bool:
        return self._enabled and any(rule.spec.entry.scale_up for rule in self._engine.rules)
