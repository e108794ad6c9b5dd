"""The informers, feeding the cluster cache."""

import asyncio
import gc
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from extender._cache.cluster import ClusterCache
from extender._clock import SYSTEM_CLOCK
from extender._informer.informer import Informer
from extender._informer.source import ApiSource
from extender._kube.client import KubeClient
from extender._kube.resource import NAMESPACES, NODES, PODS, PRIORITY_CLASSES
from extender._model.metadata import decode_metadata
from extender._model.node import decode_node, salvage_node
from extender._model.pod import Pod, decode_pod, salvage_pod
from extender._scheduling.daemon_sets import DaemonSets
from extender._scheduling.gate import Check

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class ClusterView:
    def __init__(
        self,
        client: KubeClient,
        cache: ClusterCache,
        kept_fields: Callable[[Pod], Collection[str]],
        max_staleness: float,
        *,
        trust_owners: bool = False,
    ) -> None:
        def informer(source: ApiSource[Any], handler: Any) -> Informer[Any]:
            informer = Informer(source.resource.plural, source, max_staleness)
            informer.add_handler("cache", handler)
            return informer

        self._cache = cache
        self._daemon_sets = None if trust_owners else DaemonSets(client, max_staleness)
        if self._daemon_sets:
            cache.has_daemon_set = self._daemon_sets.owns
        decode = partial(decode_pod, kept_fields=kept_fields)
        pods = ApiSource(client, PODS, decode, salvage_pod, field_selector=_UNFINISHED)
        self.pods = informer(pods, cache.on_pod)
        self.informers = [
            informer(ApiSource(client, NODES, decode_node, salvage_node), cache.on_node),
            self.pods,
            informer(ApiSource(client, NAMESPACES, decode_metadata), cache.on_namespace),
            informer(ApiSource(client, PRIORITY_CLASSES, decode_metadata), cache.on_priority_class),
        ]

    def checks(self) -> list[Check]:
        checks = [Check(informer.name, informer.not_ready_reason()) for informer in self.informers]
        if not self._cache.started and not any(check.not_ready_reason for check in checks):
            checks[0] = Check("nodes", f"registering, {len(self._cache.nodes)} so far")
        return checks + self._daemon_sets.checks() if self._daemon_sets else checks

    async def run(self) -> None:
        informers = self.informers + ([self._daemon_sets.informer] if self._daemon_sets else [])
        await asyncio.gather(self._start_cache(), *(each.run() for each in informers))

    async def _start_cache(self) -> None:
        await SYSTEM_CLOCK.until(
            lambda: not any(informer.not_ready_reason() for informer in self.informers)
        )
        for _ in self._cache.start():
            await asyncio.sleep(0)
        # What exists now mostly stays. Full collections that walked it would stall a verb.
        gc.freeze()
