"""Fetches the whole spec of a placed pod, which the cache does not keep.

The replicas of a workload share one request. What the filters read of a spec never changes once the
pod is placed, so nothing here expires.
"""

import random
from collections.abc import Container, Hashable

from msgspec.structs import replace

from extender._kube.client import KubeClient
from extender._kube.resource import PODS
from extender._model.pod import Pod, decode_candidate
from extender._model.spec import PodSpec
from extender._model.wire import DECODE_ERRORS

_MAX_SPECS = 8192
_FROM_ONE_TEMPLATE = ("ReplicaSet", "ReplicationController", "StatefulSet", "Job")


class Specs:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._specs: dict[Hashable, tuple[str, PodSpec]] = {}  # with the UID that it was read from

    def known(self, pod: Pod) -> Pod | None:
        """The pod with its whole spec, if that takes no request."""
        found = self._specs.get(_template(pod))
        return replace(pod, spec=found[1]) if found else None

    async def fetch(self, pod: Pod) -> Pod | None:
        """None if the pod is gone or unreadable. Raises ApiError if the request fails."""
        if known := self.known(pod):
            return known
        body = await self._client.get(PODS, pod.namespace, pod.name)
        try:
            whole = decode_candidate(body) if body else None
        except DECODE_ERRORS:
            return None
        if whole is None or whole.uid != pod.uid:
            return None
        if len(self._specs) >= _MAX_SPECS:  # in order of age, a sweep would miss every time
            del self._specs[random.choice(list(self._specs))]
        self._specs[_template(pod)] = pod.uid, whole.spec
        return replace(pod, spec=whole.spec)

    def keep_only(self, uids: Container[str]) -> None:
        self._specs = {key: found for key, found in self._specs.items() if found[0] in uids}


def _template(pod: Pod) -> Hashable:
    """Equal for pods whose specs are alike. Claims may be named after their pod."""
    owner, footprint = pod.owner, pod.footprint
    shared = (
        owner and owner.kind in _FROM_ONE_TEMPLATE and not (footprint.disks or footprint.devices)
    )
    source = (owner, pod.labels.get("controller-revision-hash")) if shared else pod.uid
    return pod.namespace, source, pod.images, pod.requests, pod.limits, pod.tolerations, footprint
