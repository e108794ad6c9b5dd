"""Stands in for HAMi's device plugin, and for the kubelet that calls it. It has no real card.

It follows HAMi 2.10, and shares no code with GPUShare, which it is there to test.
"""

import contextlib
import json
import threading
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self

from extender._manifests import Manifest, node
from extender.sandbox._api import Api, ApiError

_COUNT = "nvidia.com/gpu"
_LOCK = "hami.io/mutex.lock"
_TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
_PHASE = "hami.io/bind-phase"


class Grant(NamedTuple):
    """What a container would find in its environment."""

    uuid: str
    memory: int
    cores: int


def card(uuid: str, **fields: object) -> Manifest:
    """An entry of a node's register. Keywords replace its fields."""
    usual = {"count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4"}
    return {"id": uuid, **usual, "mode": "hami-core", "health": True, **fields}


def gpu_node(
    name: str, cards: int | Sequence[Manifest], *, count_name: str = _COUNT, **options: Any
) -> Manifest:
    """A node as the device plugin registers it. Other keywords are those of `node`."""
    if isinstance(cards, int):
        cards = [card(f"GPU-{name}-{index}") for index in range(cards)]
    listed = [{"index": index, **each} for index, each in enumerate(cards)]
    register = json.dumps([{key: v for key, v in each.items() if v} for each in listed])
    slots = sum(each["count"] for each in cards if each["health"])
    manifest = node(name, resources={count_name: slots}, **options)
    manifest["metadata"]["labels"]["gpu"] = "on"
    manifest["metadata"]["annotations"]["hami.io/node-nvidia-register"] = register
    return manifest


def cards_wanted(pod: Manifest, count_name: str = _COUNT) -> dict[str, int]:
    """By each container that wants any, in the order in which the kubelet asks."""
    return {
        container["name"]: count
        for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
        if (count := int(container["resources"].get("limits", {}).get(count_name, 0)))
    }


class DevicePlugin:
    """Admits the bound pods that ask for GPUs: at each `step`, or all the time inside `with`."""

    def __init__(self, api: Api, *, count_name: str = _COUNT, broken: Collection[str] = ()) -> None:
        """On the `broken` nodes, it fails for every pod."""
        self.grants: dict[str, dict[str, list[Grant]]] = {}  # by the pod's and the container's name
        self.rejected: dict[str, str] = {}  # by the pod's name, why
        self._api, self._count_name, self._broken = api, count_name, broken
        self._checkpoint: dict[tuple[str, str], list[Grant]] = {}  # by UID and container
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stopping.set()
        self._thread.join()

    def step(self) -> None:
        for pod in self._api.list("Pod", fields="spec.nodeName!=,status.phase=Pending"):
            if cards_wanted(pod, self._count_name):
                with contextlib.suppress(ApiError):  # If it still exists, the next step goes on.
                    self._admit(pod)

    def _run(self) -> None:
        while not self._stopping.wait(0.05):
            self.step()

    def _admit(self, pod: Manifest) -> None:
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        try:
            grants = {
                container: self._allocate_once(pod, container, count)
                for container, count in cards_wanted(pod, self._count_name).items()
            }
        except LookupError as error:
            status = {"phase": "Failed", "reason": "UnexpectedAdmissionError"}
            self._api.patch("Pod", name, {"status": status}, namespace, subresource="status")
            self.rejected[name] = str(error)
        else:
            self._api.set_ready(name, namespace)
            self.grants[name] = grants

    def _allocate_once(self, pod: Manifest, container: str, count: int) -> list[Grant]:
        """A kubelet remembers the answer. A second call would find the pod's entry used up."""
        if (key := (pod["metadata"]["uid"], container)) not in self._checkpoint:
            self._checkpoint[key] = self._allocate(pod["spec"]["nodeName"], count)
        return self._checkpoint[key]

    def _allocate(self, node_name: str, count: int) -> list[Grant]:
        """The kubelet says how many cards it wants, but not for which pod."""
        if node_name in self._broken:
            raise LookupError("the device plugin is broken")
        pod = self._find_pod(node_name)["metadata"]
        entries = pod.get("annotations", {}).get(_TO_ALLOCATE, "").split(";")
        first = next((at for at, entry in enumerate(entries) if entry), 0)
        cards = [each.split(",") for each in entries[first].split(":") if each]
        if len(cards) != count:
            self._finish(pod, node_name, "failed")
            raise LookupError(f"{pod['name']} is to get {len(cards)} cards, and not {count}")
        entries[first] = ""
        self._annotate(pod, {_TO_ALLOCATE: ";".join(entries)})
        if not any(entries):
            self._finish(pod, node_name, "success")
        return [Grant(uuid, int(memory), int(cores)) for uuid, _, memory, cores in cards]

    def _find_pod(self, node_name: str) -> Manifest:
        lock = self._api.get("Node", node_name)["metadata"]["annotations"].get(_LOCK, "")
        if "," in lock:
            try:
                _, namespace, name = lock.split(",")
                return self._api.get("Pod", name, namespace)
            except (ValueError, ApiError) as error:
                raise LookupError(f"the lock {lock!r} names no pod") from error
        for pod in self._api.list("Pod", fields=f"spec.nodeName={node_name},status.phase=Pending"):
            notes = pod["metadata"].get("annotations", {})
            assigned = "hami.io/bind-time" in notes and notes.get("hami.io/vgpu-node") == node_name
            if assigned and notes.get(_PHASE) in ("allocating", "success"):
                return pod
        raise LookupError("no pod is being allocated")

    def _finish(self, pod: Manifest, node_name: str, phase: str) -> None:
        """Neither write changes the answer to the kubelet: HAMi only logs their errors."""
        with contextlib.suppress(ApiError):
            self._annotate(pod, {_PHASE: phase})
        with contextlib.suppress(ApiError):
            self._unlock(pod, node_name)

    def _unlock(self, pod: Manifest, node_name: str) -> None:
        while True:
            stored = self._api.get("Node", node_name)["metadata"]
            lock = stored["annotations"].get(_LOCK, "")
            if not lock.endswith(f",{pod['namespace']},{pod['name']}"):
                return
            unlocked = {"resourceVersion": stored["resourceVersion"], "annotations": {_LOCK: None}}
            try:
                self._api.patch("Node", node_name, {"metadata": unlocked})
                return
            except ApiError as error:
                if error.status != 409:
                    raise

    def _annotate(self, pod: Manifest, annotations: dict[str, str]) -> None:
        patch = {"metadata": {"annotations": annotations}}
        self._api.patch("Pod", pod["name"], patch, pod["namespace"])
