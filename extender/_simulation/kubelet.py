"""What a kubelet, and HAMi's device plugin on it, would write once a pod is bound."""

from extender._manifests import Manifest
from extender.sandbox import Api, ApiError

NODE_LOCK = "hami.io/mutex.lock"

_STARTED = ("Initialized", "ContainersReady", "Ready")


def condition(pod: Manifest, name: str) -> Manifest:
    conditions = pod.get("status", {}).get("conditions") or ()
    return next((each for each in conditions if each["type"] == name), {})


def is_ready(pod: Manifest) -> bool:
    return condition(pod, "Ready").get("status") == "True"


def started(pod: Manifest, now: str) -> Manifest:
    status = pod.get("status", {})
    conditions = [each for each in status.get("conditions") or () if each["type"] not in _STARTED]
    conditions += [{"type": name, "status": "True", "lastTransitionTime": now} for name in _STARTED]
    return pod | {"status": status | {"phase": "Running", "conditions": conditions}}


def release_node_lock(api: Api, pod: Manifest) -> None:
    """The next pod that shares a GPU cannot be bound to the node until this is done."""
    metadata, name = pod["metadata"], pod["spec"]["nodeName"]
    while metadata.get("annotations", {}).get("hami.io/bind-phase") == "allocating":
        node = api.get("Node", name)["metadata"]
        lock = node.get("annotations", {}).get(NODE_LOCK, "")
        if not lock.endswith(f",{metadata['namespace']},{metadata['name']}"):
            return
        patch = {"resourceVersion": node["resourceVersion"], "annotations": {NODE_LOCK: None}}
        try:
            api.patch("Node", name, {"metadata": patch})
            return
        except ApiError as error:
            if error.status != 409:
                raise
