"""The API calls that are made about single pods."""

from collections.abc import Mapping
from datetime import UTC, datetime

from extender._kube.client import ADMISSION_TIMEOUT, KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import BINDINGS, POD_STATUSES, PODS
from extender._model.pod import Pod, decode_pod
from extender._model.wire import DECODE_ERRORS
from extender._telemetry.logs import log

FENCE = "kube-extender/fence"
_STORAGE = "ephemeral-storage"


class PodClient:
    """None stands for a pod that is gone, even if another has taken its name.

    Writes wait for as long as the API server does. It cuts admission short at the request's
    timeout, so with a shorter one a write behind a slow webhook would never succeed.
    """

    def __init__(self, client: KubeClient) -> None:
        self._client = client

    async def read(self, namespace: str, name: str, uid: str) -> Pod | None:
        return _decode(await self._client.get(PODS, namespace, name), uid)

    async def bind(self, pod: Pod, annotations: Mapping[str, str] | None = None) -> None:
        """Bind it to its `node_name`, unless it has changed since it was judged.

        The API server puts `annotations` on the pod in the same write.
        """
        metadata = {
            "name": pod.name,
            "uid": pod.uid,
            "resourceVersion": pod.resource_version,
            "annotations": dict(annotations or {}),
        }
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": metadata,
            "target": {"kind": "Node", "name": pod.node_name},
        }
        try:
            await self._client.create(
                BINDINGS, pod.namespace, binding, pod.name, timeout=ADMISSION_TIMEOUT
            )
        except ApiError as error:
            # Admission comes before storage, so this is a refusal, although its status is 500.
            if error.status == 500 and "failed calling webhook" in str(error):
                raise ApiError(str(error), status=400) from error
            raise

    async def annotate(
        self,
        pod: Pod,
        *,
        annotations: Mapping[str, str | None] | None = None,
        labels: Mapping[str, str | None] | None = None,
        if_unchanged: bool = False,
    ) -> Pod | None:
        """Merge these into the pod; a value of None removes its key.

        With `if_unchanged`, a pod that has another resourceVersion by now fails with a 409.
        Without it the patch may reach a namesake: the API server would answer a wrong UID like any
        other invalid patch.
        """
        metadata: dict[str, object] = {}
        if annotations:
            metadata["annotations"] = dict(annotations)
        if labels:
            metadata["labels"] = dict(labels)
        if if_unchanged:
            metadata["resourceVersion"] = pod.resource_version
        try:
            patched = await self._client.patch(
                PODS, pod.namespace, pod.name, {"metadata": metadata}, timeout=ADMISSION_TIMEOUT
            )
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return _decode(patched, pod.uid)

    async def touch(self, pod: Pod, annotation: str) -> Pod | None:
        """Give it a new resourceVersion, which wakes it and voids any Binding in flight."""
        return await self.annotate(pod, annotations={annotation: datetime.now(UTC).isoformat()})

    async def take_back(self, pod: Pod, annotation: str, earlier: str | None = None) -> None:
        """For an annotation that does no harm if it stays."""
        try:
            await self.annotate(pod, annotations={annotation: earlier})
        except ApiError as error:
            log.info("Left annotation on pod", pod=pod.key, annotation=annotation, err=str(error))

    async def nominate(self, pod: Pod, node: str | None) -> None:
        await self._patch_status(pod, {"nominatedNodeName": node})

    async def requeue(self, pod: Pod) -> None:
        """Wake a pod that kube-scheduler found short of resources, which no annotation does.

        Of all changes to such a pod, it heeds only a fall in the requests. From 1.33 those include
        what the status reports, so a byte of storage is reported there and taken back at once.
        """
        requests = {_STORAGE: str(pod.requests[_STORAGE] + 1)}
        reported = {"name": pod.spec.containers[0].name, "resources": {"requests": requests}}
        try:
            await self._patch_status(pod, {"containerStatuses": [reported]}, if_unchanged=True)
        except ApiError as error:
            if error.refused:
                raise
        await self._patch_status(pod, {"containerStatuses": None})

    async def _patch_status(
        self, pod: Pod, status: Mapping[str, object], *, if_unchanged: bool = False
    ) -> None:
        metadata = {"resourceVersion": pod.resource_version} if if_unchanged else {"uid": pod.uid}
        patch = {"metadata": metadata, "status": status}
        await self._client.patch(
            POD_STATUSES, pod.namespace, pod.name, patch, timeout=ADMISSION_TIMEOUT
        )


def _decode(body: bytes | None, uid: str) -> Pod | None:
    try:
        pod = None if body is None else decode_pod(body)
    except DECODE_ERRORS as error:
        raise ApiError(f"cannot decode the pod: {error}") from error
    return pod if pod is not None and pod.uid == uid else None
