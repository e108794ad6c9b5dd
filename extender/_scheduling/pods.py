"""The API calls that are made about single pods."""

from datetime import UTC, datetime

from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import BINDINGS, PODS
from extender._model.pod import Pod, decode_pod
from extender._model.wire import DECODE_ERRORS

FENCE = "kube-extender/fence"
WOKEN = "kube-extender/woken-at"


class PodClient:
    """None stands for a pod that is gone, even if another has taken its name."""

    def __init__(self, client: KubeClient) -> None:
        self._client = client

    async def read(self, namespace: str, name: str, uid: str) -> Pod | None:
        return _decode(await self._client.get(PODS, namespace, name), uid)

    async def bind(self, pod: Pod) -> None:
        """Bind it to its `node_name`, unless it has changed since it was judged."""
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "uid": pod.uid, "resourceVersion": pod.resource_version},
            "target": {"kind": "Node", "name": pod.node_name},
        }
        await self._client.create(BINDINGS, pod.namespace, binding, pod.name)

    async def touch(self, pod: Pod, annotation: str) -> Pod | None:
        """Give it a new resourceVersion, which wakes it and voids any Binding in flight."""
        # No UID here: the API server answers a wrong one like any invalid patch, and touching a
        # namesake is harmless.
        patch = {"metadata": {"annotations": {annotation: datetime.now(UTC).isoformat()}}}
        try:
            return _decode(await self._client.patch(PODS, pod.namespace, pod.name, patch), pod.uid)
        except ApiError as error:
            if error.status == 404:
                return None
            raise


def _decode(body: bytes | None, uid: str) -> Pod | None:
    try:
        pod = None if body is None else decode_pod(body)
    except DECODE_ERRORS as error:
        raise ApiError(f"cannot decode the pod: {error}") from error
    return pod if pod is not None and pod.uid == uid else None
