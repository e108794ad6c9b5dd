"""A node, as plugins see it."""

from collections.abc import Collection, Mapping

import msgspec

from extender._model.frozen import Amounts, FrozenMap, share, share_map
from extender._model.pod import Pod
from extender._model.resources import amounts
from extender._model.taints import CORDON, Taint, marks_draining
from extender._model.wire import ObjectMeta, Quantities, Wire, decode_identity


class Node(msgspec.Struct, frozen=True, kw_only=True):
    """`pods` and its sums are live views that include reservations and never the candidate."""

    name: str
    uid: str = ""
    resource_version: str = ""
    labels: Mapping[str, str] = FrozenMap()
    annotations: Mapping[str, str] = FrozenMap()
    taints: tuple[Taint, ...] = ()
    allocatable: Mapping[str, int] = Amounts()
    draining: tuple[Taint, ...] = ()  # what marks it as draining; a cordon appears as its taint
    leaving: bool = False  # it is being removed, where a mere cordon may be lifted again
    pods: Collection[Pod] = ()
    requests: Mapping[str, int] = Amounts()  # the sum over `pods`
    limits: Mapping[str, int] = Amounts()  # likewise; a missing limit adds nothing
    decode_error: str = ""  # if set, only its identity is known
    created: float = 0.0
    unreachable: bool = False  # its kubelet has stopped reporting
    unschedulable: bool = False  # it is cordoned

    @property
    def key(self) -> str:
        return self.name


class _Spec(Wire):
    unschedulable: bool = False
    taints: tuple[Taint, ...] | None = None


class _Condition(Wire):
    type: str = ""
    status: str = ""


class _Status(Wire):
    conditions: tuple[_Condition, ...] | None = None
    allocatable: Quantities | None = None


class _Node(Wire):
    metadata: ObjectMeta
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


_decoder = msgspec.json.Decoder(_Node)


def decode_node(data: bytes | msgspec.Raw) -> Node:
    node = _decoder.decode(data)
    meta, taints = node.metadata, node.spec.taints or ()
    draining = tuple(filter(marks_draining, taints))
    if (node.spec.unschedulable or meta.deletion_timestamp) and CORDON not in draining:
        draining += (CORDON,)
    return Node(
        name=share(meta.name),
        uid=meta.uid,
        resource_version=meta.resource_version,
        labels=share_map(meta.labels),
        annotations=meta.shared_annotations(),
        taints=taints,
        allocatable=amounts(node.status.allocatable),
        draining=draining,
        leaving=bool(meta.deletion_timestamp) or any(t.key != CORDON.key for t in draining),
        created=meta.creation_timestamp.timestamp() if meta.creation_timestamp else 0.0,
        unreachable=_Condition("Ready", "Unknown") in (node.status.conditions or ())
        or any(taint.key == "node.kubernetes.io/unreachable" for taint in taints),
        unschedulable=node.spec.unschedulable,
    )


def salvage_node(data: bytes | msgspec.Raw, error: str) -> Node:
    meta = decode_identity(data)
    return Node(
        name=meta.name, uid=meta.uid, resource_version=meta.resource_version, decode_error=error
    )
