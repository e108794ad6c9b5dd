"""The Eviction API, at a pace, and with a memory of whom it would not evict."""

from collections.abc import Mapping

from cachetools import TTLCache

from extender._clock import Clock
from extender._kube.client import ADMISSION_TIMEOUT, KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import EVICTIONS
from extender._model.pod import Pod
from extender._telemetry.logs import log

PER_SECOND = 5
_SPARED_SECONDS = 15.0


class RefusedError(Exception):
    """The pod has not been evicted."""


class UnknownOutcomeError(Exception):
    """It may have been, so nobody is to be chosen in its place."""


class EvictionApi:
    def __init__(self, client: KubeClient, clock: Clock) -> None:
        self._client, self._clock = client, clock
        self._spared: TTLCache[str, str] = TTLCache(10_000, 600, clock.monotonic)
        self._spared_until = 0.0  # for all, or a search would start over before it had tried each
        self._next_turn = 0.0

    @property
    def spared(self) -> Mapping[str, str]:
        """By UID, why a pod's eviction was refused a moment ago."""
        if self._clock.monotonic() > self._spared_until:
            self._spared.clear()
        return self._spared

    def spare(self, pod: Pod, reason: str) -> None:
        self._spared[pod.uid] = reason
        self._spared_until = self._clock.monotonic() + _SPARED_SECONDS

    async def take_turn(self) -> None:
        now = self._clock.monotonic()
        self._next_turn = (turn := max(now, self._next_turn)) + 1 / PER_SECOND
        await self._clock.sleep(turn - now)

    async def evict(self, victim: Pod, *, dry_run: bool) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": victim.name, "namespace": victim.namespace},
            "deleteOptions": {"preconditions": {"uid": victim.uid}, "dryRun": ["All"] * dry_run},
        }
        try:
            await self._client.create(
                EVICTIONS,
                victim.namespace,
                eviction,
                victim.name,
                timeout=ADMISSION_TIMEOUT,
                dry_run=dry_run,  # a webhook goes by the request, and not by its body
            )
        except ApiError as error:
            if error.status == 404:
                return
            if dry_run or error.refused:
                self.spare(victim, str(error))
                raise RefusedError(error) from error
            log.warning("Failed to evict pod", pod=victim.key, err=str(error))
            raise UnknownOutcomeError(error) from error
