"""Volume and device claims, as far as they show which node kube-scheduler chose."""

from datetime import datetime
from typing import Any

import msgspec

from extender._model.affinity import Terms, terms_of
from extender._model.frozen import share
from extender._model.wire import ObjectMeta, Wire


class _Object(msgspec.Struct, frozen=True, gc=False):
    key: str
    uid: str
    resource_version: str


class VolumeClaim(_Object, frozen=True):
    bound: bool
    volume: str
    selected_node: str


class Volume(_Object, frozen=True):
    claim: str  # its claimRef, as namespace/name
    claim_uid: str
    terms: Terms
    changed: float  # when it was created, or last changed its phase


class DeviceClaim(_Object, frozen=True):
    allocated: bool
    terms: Terms
    reserved_for: tuple[str, ...]  # UIDs


class _Reference(Wire):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _Spec(Wire):
    volume_name: str = ""
    claim_ref: _Reference | None = None
    node_affinity: dict[str, Any] | None = None


class _Allocation(Wire):
    node_selector: dict[str, Any] | None = None


class _Status(Wire):
    last_phase_transition_time: datetime | None = None
    allocation: _Allocation | None = None
    reserved_for: list[_Reference] | None = None


class _Manifest(Wire):
    """The fields of all three kinds, no two of which clash."""

    metadata: ObjectMeta
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.metadata.key, self.metadata.uid, self.metadata.resource_version


_decode = msgspec.json.Decoder(_Manifest).decode


def decode_volume_claim(data: bytes | msgspec.Raw) -> VolumeClaim:
    claim = _decode(data)
    notes = claim.metadata.annotations or {}
    return VolumeClaim(
        *claim.identity,
        bound=bool(claim.spec.volume_name) and "pv.kubernetes.io/bind-completed" in notes,
        volume=claim.spec.volume_name,
        selected_node=notes.get("volume.kubernetes.io/selected-node", ""),
    )


def decode_volume(data: bytes | msgspec.Raw) -> Volume:
    volume = _decode(data)
    claim = volume.spec.claim_ref or _Reference()
    changed = volume.status.last_phase_transition_time or volume.metadata.creation_timestamp
    return Volume(
        *volume.identity,
        claim=claim.name and f"{claim.namespace}/{claim.name}",
        claim_uid=claim.uid,
        terms=share(tuple(terms_of((volume.spec.node_affinity or {}).get("required")))),
        changed=changed.timestamp() if changed else 0,
    )


def decode_device_claim(data: bytes | msgspec.Raw) -> DeviceClaim:
    claim = _decode(data)
    allocation = claim.status.allocation
    return DeviceClaim(
        *claim.identity,
        allocated=allocation is not None,
        terms=terms_of(allocation.node_selector if allocation else None),
        reserved_for=tuple(each.uid for each in claim.status.reserved_for or ()),
    )
