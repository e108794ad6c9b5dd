"""Asks a pod's controller whether it would make a successor, and which revision it is of."""

import msgspec

from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import Resource
from extender._model.pod import Pod
from extender._model.wire import DECODE_ERRORS, ObjectMeta, Wire

_RESOURCES = {  # kube-scheduler's own role may read these
    "ReplicaSet": Resource("apps/v1", "replicasets"),
    "StatefulSet": Resource("apps/v1", "statefulsets"),
    "ReplicationController": Resource("v1", "replicationcontrollers"),
}


class _Spec(Wire):
    replicas: int = 1


class _Status(Wire):
    update_revision: str = ""


class _Controller(Wire):
    metadata: ObjectMeta
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


class Controllers:
    """Its methods raise ApiError."""

    def __init__(self, client: KubeClient) -> None:
        self._client = client

    async def objection(self, pod: Pod, replicas: int) -> str | None:
        """Why no pod like this one would replace it, of the `replicas` that there are."""
        if pod.owner and pod.owner.kind not in _RESOURCES:
            return None  # a Job, whose author has asked for it
        if (controller := await self._read(pod)) is None:
            return "the pod's controller is gone"
        if controller.spec.replicas < replicas:
            return "the workload is being scaled down"
        revision = pod.labels.get("controller-revision-hash")
        if controller.status.update_revision not in ("", revision):
            return "the pod's successor would be of another revision"
        return None

    async def is_newer(self, pod: Pod, other: Pod) -> bool:
        """For two pods of a Deployment. After a rollback, the older ReplicaSet is the newer one."""
        return await self._revision(pod) > await self._revision(other) > 0

    async def _revision(self, pod: Pod) -> int:
        controller = await self._read(pod)
        notes = (controller and controller.metadata.annotations) or {}
        revision = notes.get("deployment.kubernetes.io/revision", "")
        return int(revision) if revision.isdecimal() and len(revision) < 20 else 0

    async def _read(self, pod: Pod) -> _Controller | None:
        if pod.owner is None or (resource := _RESOURCES.get(pod.owner.kind)) is None:
            return None
        if (body := await self._client.get(resource, pod.namespace, pod.owner.name)) is None:
            return None
        try:
            controller = msgspec.json.decode(body, type=_Controller)
        except DECODE_ERRORS as error:
            raise ApiError(f"cannot decode the {pod.owner.kind}: {error}") from error
        meta = controller.metadata
        return controller if meta.uid == pod.owner.uid and not meta.deletion_timestamp else None
