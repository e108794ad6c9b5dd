"""A pod, as plugins see it."""

from collections.abc import Mapping
from datetime import datetime

import msgspec

from extender._model.frozen import Amounts, FrozenMap, share, share_map
from extender._model.resources import (
    Container,
    ContainerStatus,
    Inputs,
    Requirements,
    pod_resources,
)
from extender._model.taints import Toleration
from extender._model.wire import Identity, ObjectMeta, Quantities, Wire


class Owner(msgspec.Struct, frozen=True, gc=False):
    """The controller of a pod, such as its ReplicaSet."""

    kind: str
    name: str
    uid: str


class Pod(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """Amounts are millicores for cpu and whole units otherwise; times are Unix seconds."""

    namespace: str
    name: str
    uid: str
    resource_version: str = ""
    labels: Mapping[str, str] = FrozenMap()
    annotations: Mapping[str, str] = FrozenMap()
    owner: Owner | None = None
    scheduler_name: str = ""
    node_name: str = ""
    priority: int = 0
    priority_class_name: str = ""
    tolerations: tuple[Toleration, ...] = ()
    images: tuple[str, ...] = ()
    requests: Mapping[str, int] = Amounts()
    limits: Mapping[str, int] = Amounts()
    limits_or_requests: Mapping[str, int] = Amounts()  # a request stands in for a missing limit
    limited: frozenset[str] = frozenset()  # resources that no running container can use freely
    created: float = 0.0
    scheduled: float | None = None
    ready: bool = False
    terminating: bool = False
    finished: bool = False
    scheduling_message: str = ""  # why it is pending, as `kubectl describe pod` shows it
    decode_error: str = ""  # if set, only its identity and its node are known

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class _Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _Placement(Wire):
    node_name: str = ""


class _Spec(_Placement):
    scheduler_name: str = ""
    priority: int | None = None
    priority_class_name: str = ""
    tolerations: tuple[Toleration, ...] | None = None
    containers: tuple[Container, ...] | None = None
    init_containers: tuple[Container, ...] | None = None
    resources: Requirements | None = None
    overhead: Quantities | None = None


class _Status(Wire):
    phase: str = ""
    resize: str = ""  # how 1.32 and earlier report an infeasible resize
    conditions: tuple[_Condition, ...] | None = None
    container_statuses: tuple[ContainerStatus, ...] | None = None
    init_container_statuses: tuple[ContainerStatus, ...] | None = None


class _Pod(Wire):
    metadata: ObjectMeta
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


class _PlacedPod(Wire):
    metadata: Identity
    spec: _Placement


_decoder = msgspec.json.Decoder(_Pod)
_ABSENT = _Condition()


def decode_pod(data: bytes | msgspec.Raw) -> Pod:
    pod = _decoder.decode(data)
    meta, spec, status = pod.metadata, pod.spec, pod.status
    namespace = share(meta.namespace or "default")
    containers, init_containers = spec.containers or (), spec.init_containers or ()
    statuses = (status.container_statuses or ()) + (status.init_container_statuses or ())
    conditions = {condition.type: condition for condition in status.conditions or ()}
    scheduling = conditions.get("PodScheduled", _ABSENT)
    scheduled = scheduling.last_transition_time if scheduling.status == "True" else None
    resources = pod_resources(
        Inputs(
            containers,
            init_containers,
            spec.resources,
            spec.overhead,
            tuple([each for each in statuses if each.resources is not None]),
            "Infeasible" in (status.resize, conditions.get("PodResizePending", _ABSENT).reason),
        )
    )
    return Pod(
        namespace=namespace,
        name=meta.name,
        uid=meta.uid or f"{namespace}/{meta.name}",  # only hand-written requests lack a UID
        resource_version=meta.resource_version,
        labels=share_map(meta.labels),
        annotations=meta.shared_annotations(),
        owner=_controller(meta),
        scheduler_name=share(spec.scheduler_name),
        node_name=share(spec.node_name),
        priority=spec.priority or 0,
        priority_class_name=share(spec.priority_class_name),
        tolerations=share(spec.tolerations or ()),
        images=share(tuple([container.image for container in init_containers + containers])),
        requests=resources.requests,
        limits=resources.limits,
        limits_or_requests=resources.limits_or_requests,
        limited=resources.limited,
        created=meta.creation_timestamp.timestamp() if meta.creation_timestamp else 0.0,
        scheduled=scheduled.timestamp() if scheduled else None,
        ready=conditions.get("Ready", _ABSENT).status == "True",
        terminating=meta.deletion_timestamp is not None,
        finished=status.phase in ("Succeeded", "Failed"),
        scheduling_message=share(scheduling.message),
    )


def salvage_pod(data: bytes | msgspec.Raw, error: str) -> Pod:
    """Keep where an undecodable pod runs, so that its node is not taken for empty."""
    pod = msgspec.json.decode(data, type=_PlacedPod)
    return Pod(
        namespace=pod.metadata.namespace,
        name=pod.metadata.name,
        uid=pod.metadata.uid,
        resource_version=pod.metadata.resource_version,
        node_name=pod.spec.node_name,
        decode_error=error,
    )


def _controller(meta: ObjectMeta) -> Owner | None:
    for reference in meta.owner_references or ():
        if reference.controller:
            return share(Owner(reference.kind, reference.name, reference.uid))
    return None
