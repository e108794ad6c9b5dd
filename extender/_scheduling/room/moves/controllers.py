"""Asks a pod's controller whether it would make a successor, and which revision it is of."""

from typing import Any

import msgspec

from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import Resource
from extender._model.pod import Pod, decode_pod
from extender._model.wire import DECODE_ERRORS, ObjectMeta, Wire
from extender._model.workload import workload_of

_RESOURCES = {  # kube-scheduler's own role may read these
    "ReplicaSet": Resource("apps/v1", "replicasets"),
    "StatefulSet": Resource("apps/v1", "statefulsets"),
    "ReplicationController": Resource("v1", "replicationcontrollers"),
}
_DEPLOYMENTS = Resource("apps/v1", "deployments")


class _Spec(Wire):
    replicas: int = 1
    min_ready_seconds: int = 0
    paused: bool = False
    template: dict[str, Any] = {}


class _Status(Wire):
    update_revision: str = ""
    available_replicas: int = 0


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
        return _difference(pod, controller.spec.template)

    async def is_available(self, pod: Pod, ready: int) -> bool:
        """Whether that many pods of its controller have been Ready for `minReadySeconds`."""
        controller = await self._read(pod)
        is_delayed = controller is not None and controller.spec.min_ready_seconds > 0
        return not (controller and is_delayed and controller.status.available_replicas < ready)

    async def objection_to_rollout(self, new: Pod, old: Pod) -> str | None:
        """For two pods of a Deployment. After a rollback, the older ReplicaSet is the newer one."""
        if not await self._revision(new) > await self._revision(old) > 0:
            return "the pods in its way are of a newer revision"
        try:
            name = workload_of(new).partition("/")[2]
            deployment = await self._get(_DEPLOYMENTS, new.namespace, name)
        except ApiError as error:
            if error.status != 403:  # which `status` shows as a missing right
                raise
            return None
        return "the rollout is paused" if deployment and deployment.spec.paused else None

    async def _revision(self, pod: Pod) -> int:
        controller = await self._read(pod)
        notes = (controller and controller.metadata.annotations) or {}
        revision = notes.get("deployment.kubernetes.io/revision", "")
        return int(revision) if revision.isdecimal() and len(revision) < 20 else 0

    async def _read(self, pod: Pod) -> _Controller | None:
        if pod.owner is None or (resource := _RESOURCES.get(pod.owner.kind)) is None:
            return None
        found = await self._get(resource, pod.namespace, pod.owner.name)
        is_same = found and found.metadata.uid == pod.owner.uid
        return found if found and is_same and not found.metadata.deletion_timestamp else None

    async def _get(self, resource: Resource, namespace: str, name: str) -> _Controller | None:
        body = await self._client.get(resource, namespace, name)
        try:
            return None if body is None else msgspec.json.decode(body, type=_Controller)
        except DECODE_ERRORS as error:
            raise ApiError(f"cannot decode {resource}: {error}") from error


def _difference(pod: Pod, template: dict[str, Any]) -> str | None:
    """The place is held for a pod like this one, which the template must therefore make."""
    try:
        made = decode_pod(msgspec.json.encode(template | {"metadata": {"name": pod.name}}))
    except DECODE_ERRORS:
        return "the workload's template cannot be read"
    if made.node_name:
        return "the workload's template names a node"
    if any(amount > pod.requests[name] for name, amount in made.requests.items()):
        return "the pod's successor would request more than the pod does"
    return None
