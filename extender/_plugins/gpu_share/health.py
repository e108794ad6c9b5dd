"""Cards that have failed, or have left a node's register while pods hold them."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from extender import Node, Pod
from extender._plugins.gpu_share import hami
from extender._plugins.gpu_share.ledger import Ledger, shares_of
from extender._plugins.gpu_share.request import Request

_MAX_UUID = 100  # a pod's author may have written it


class Health:
    """It keeps nothing that the cluster does not show, so every replica says the same."""

    def __init__(self, warn: Callable[[Pod | Node, str, str], None]) -> None:
        self._warn = warn
        self._vanished: dict[str, tuple[str, str, list[str]]] = {}  # by UID: node, pod and UUIDs

    def node_added(self, ledger: Ledger) -> None:
        for device in ledger.devices:
            if not device.health:
                message = f"GPU {device.index} ({device.id}) is unhealthy, and takes no new pod"
                self._warn(ledger.node, "GPUUnhealthy", message)

    def pod_added(self, pod: Pod, request: Request, ledger: Ledger) -> None:
        node = ledger.node
        if "" in ledger.problems or hami.REGISTER not in node.annotations:
            return  # nothing is known of its cards
        healthy = {device.id: device.health for device in ledger.devices}
        vanished = []
        for uuid in _held_by(pod, request):
            if uuid not in healthy:
                vanished.append(uuid := uuid[:_MAX_UUID])
                message = f"GPU {uuid} has vanished from node {node.name} while in use"
                self._warn(node, "GPUVanished", message)
                self._warn(pod, "GPUVanished", message)
            elif not healthy[uuid]:
                self._warn(pod, "GPUUnhealthy", f"GPU {uuid} of node {node.name} is unhealthy")
        if vanished:
            self._vanished[pod.uid] = node.name, pod.key, vanished

    def pod_removed(self, pod: Pod) -> None:
        self._vanished.pop(pod.uid, None)

    def vanished(self) -> dict[tuple[str, str], list[str]]:
        """The pods that hold each such card, by its node and its UUID."""
        holders: dict[tuple[str, str], list[str]] = {}
        for node, pod, uuids in sorted(self._vanished.values()):
            for uuid in uuids:
                holders.setdefault((node, uuid), []).append(pod)
        return holders


def _held_by(pod: Pod, request: Request) -> Iterator[str]:
    with suppress(ValueError):  # the ledger reports that
        yield from {
            share.uuid: None
            for consumer, shares in shares_of(pod, request)
            if not (consumer.init and pod.initialized)
            for share in shares
        }
