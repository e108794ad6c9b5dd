"""A pod, as plugins see it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime

import msgspec

from extender._model.footprint import NO_FOOTPRINT, Footprint, Spec, footprint_of
from extender._model.frozen import Amounts, FrozenMap, share, share_map
from extender._model.resources import (
    ContainerStatus,
    Inputs,
    Requirements,
    pod_resources,
)
from extender._model.spec import FIELDS, NOT_KEPT, PodSpec, decode_spec, only
from extender._model.taints import Taint, Toleration
from extender._model.wire import Identity, ObjectMeta, OwnerReference, Quantities, Wire

# The annotations that the extender itself writes on pending pods.
WOKEN = "kube-extender/woken-at"
EVICTING = "kube-extender/evicting"
OWN_ANNOTATIONS = (WOKEN, EVICTING, "kube-extender/fence")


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
    spec: PodSpec = NOT_KEPT  # whole on a candidate; see `Plugin.keeps` for a placed pod
    daemon: bool = False  # it belongs to a DaemonSet
    initialized: bool = False
    failing: bool = False  # a container cannot be pulled or created, or keeps crashing
    may_preempt: bool = True
    nominated_node: str = ""
    grace_seconds: int = 30
    active_deadline_seconds: int | None = None
    deletion_deadline: float | None = None  # when the grace period of a terminating pod ends
    footprint: Footprint = NO_FOOTPRINT  # for the model of kube-scheduler, and not for plugins

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def tolerates(self, taints: Iterable[Taint]) -> bool:
        return all(any(each.tolerates(taint) for each in self.tolerations) for taint in taints)


class _Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None  # Go writes years that a datetime cannot hold


class _Reason(Wire):
    reason: str = ""
    exit_code: int = 0


class _State(Wire):
    waiting: _Reason | None = None
    terminated: _Reason | None = None


class _ContainerStatus(ContainerStatus):
    state: _State | None = None
    ready: bool = False
    restart_count: int = 0


class _Placement(Wire):
    node_name: str = ""


class _Spec(Spec):
    node_name: str = ""
    scheduler_name: str = ""
    priority: int | None = None
    priority_class_name: str = ""
    tolerations: tuple[Toleration, ...] | None = None
    resources: Requirements | None = None
    overhead: Quantities | None = None
    preemption_policy: str | None = None
    termination_grace_period_seconds: int | None = None
    active_deadline_seconds: int | None = None


class _Status(Wire):
    phase: str = ""
    resize: str = ""  # how 1.32 and earlier report an infeasible resize
    nominated_node_name: str = ""
    resources: Requirements | None = None
    allocated_resources: Quantities | None = None
    conditions: tuple[_Condition, ...] | None = None
    container_statuses: tuple[_ContainerStatus, ...] | None = None
    init_container_statuses: tuple[_ContainerStatus, ...] | None = None


class _Pod(Wire):
    metadata: ObjectMeta
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


class _PlacedPod(Wire):
    metadata: Identity
    spec: _Placement


_decoder = msgspec.json.Decoder(_Pod)
_ABSENT = _Condition()
# The kubelet has many reasons for a container that it cannot start, and these for one that it will.
_UNDER_WAY = ("", "ContainerCreating", "PodInitializing")


def decode_pod(
    data: bytes | msgspec.Raw, kept_fields: Callable[[Pod], Collection[str]] = lambda pod: ()
) -> Pod:
    """A pending pod gets its whole spec, and a bound one the fields that `kept_fields` names."""
    pod = _decode(data)
    if pod.node_name and (fields := kept_fields(pod)):
        return msgspec.structs.replace(pod, spec=only(decode_spec(data), fields))
    return pod


def decode_candidate(data: bytes | msgspec.Raw) -> Pod:
    """With its whole spec, even if it is bound."""
    return decode_pod(data, lambda pod: FIELDS)


def _decode(data: bytes | msgspec.Raw) -> Pod:
    pod = _decoder.decode(data)
    meta, spec, status = pod.metadata, pod.spec, pod.status
    namespace = share(meta.namespace or "default")
    containers, init_containers = spec.containers or (), spec.init_containers or ()
    statuses = (status.container_statuses or ()) + (status.init_container_statuses or ())
    conditions = {condition.type: condition for condition in status.conditions or ()}
    scheduling = conditions.get("PodScheduled", _ABSENT)
    scheduled = scheduling.last_transition_time if scheduling.status == "True" else None
    resized = None
    if spec.resources and status.resources:
        resized = ContainerStatus("", status.resources, status.allocated_resources)
    owner, grace = _controller(meta), spec.termination_grace_period_seconds
    resources = pod_resources(
        Inputs(
            containers,
            init_containers,
            spec.resources,
            spec.overhead,
            tuple(
                [
                    ContainerStatus(s.name, s.resources, s.allocated_resources)
                    for s in statuses
                    if s.resources is not None
                ]
            ),
            resized,
            "Infeasible" in (status.resize, conditions.get("PodResizePending", _ABSENT).reason),
        )
    )
    return Pod(
        namespace=namespace,
        name=meta.name,
        uid=meta.uid or f"{namespace}/{meta.name}",  # only hand-written requests lack a UID
        resource_version=meta.resource_version,
        labels=share_map(meta.labels),
        annotations=meta.shared_annotations(unique=OWN_ANNOTATIONS),
        owner=share(Owner(owner.kind, owner.name, owner.uid)) if owner else None,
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
        scheduled=_timestamp(scheduled) if scheduled else None,
        ready=conditions.get("Ready", _ABSENT).status == "True",
        terminating=meta.deletion_timestamp is not None,
        finished=status.phase in ("Succeeded", "Failed"),
        scheduling_message=share(scheduling.message),
        spec=NOT_KEPT if spec.node_name else decode_spec(data),
        daemon=owner is not None and _is_daemon_set(owner),
        initialized=conditions.get("Initialized", _ABSENT).status == "True",
        failing=any(map(_is_failing, statuses)),
        may_preempt=spec.preemption_policy != "Never",
        nominated_node=status.nominated_node_name,
        grace_seconds=30 if grace is None else grace,
        active_deadline_seconds=spec.active_deadline_seconds,
        deletion_deadline=meta.deletion_timestamp.timestamp() if meta.deletion_timestamp else None,
        footprint=footprint_of(spec, namespace),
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


def _timestamp(text: str) -> float | None:
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        return None


def _is_failing(container: _ContainerStatus) -> bool:
    if container.ready or (state := container.state) is None:
        return False
    if state.terminated:
        return state.terminated.exit_code != 0
    # Between its crashes, a container runs.
    return container.restart_count > 1 or bool(
        state.waiting and state.waiting.reason not in _UNDER_WAY
    )


def _controller(meta: ObjectMeta) -> OwnerReference | None:
    for reference in meta.owner_references or ():
        if reference.controller:
            return reference
    return None


def _is_daemon_set(owner: OwnerReference) -> bool:
    """Other API groups have kinds of that name. Only a hand-written pod lacks the version."""
    return owner.kind == "DaemonSet" and owner.api_version.partition("/")[0] in ("apps", "")
