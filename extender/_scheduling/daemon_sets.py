"""Whether the DaemonSet that a pod names exists. The pod's author can name any owner."""

from functools import partial

import msgspec

from extender._informer.informer import Informer
from extender._informer.source import ApiSource
from extender._kube.client import KubeClient
from extender._kube.resource import Resource
from extender._model.pod import Pod
from extender._model.wire import Identified
from extender._scheduling.gate import Check

_DAEMON_SETS = Resource("apps/v1", "daemonsets")


class DaemonSets:
    def __init__(self, client: KubeClient, max_staleness: float) -> None:
        source = ApiSource(client, _DAEMON_SETS, partial(msgspec.json.decode, type=Identified))
        self.informer = Informer(_DAEMON_SETS.plural, source, max_staleness)
        self._has_answered = False

    def checks(self) -> list[Check]:
        """The gate waits for the first answer only, which may be that we have no right to them."""
        reason = self.informer.not_ready_reason()
        self._has_answered |= reason is None or bool(self.informer.error)
        return [] if self._has_answered else [Check(self.informer.name, reason)]

    def owns(self, pod: Pod) -> bool:
        """While we cannot tell, the pod is believed: a node may be useless without it."""
        assert pod.owner is not None
        found = self.informer.store.get(f"{pod.namespace}/{pod.owner.name}")
        return bool((found and found.uid == pod.owner.uid) or self.informer.not_ready_reason())
