"""Volume and device claims, as far as they show where a pod can go, or is about to."""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from extender._model.filters import Terms, terms_of
from extender._model.frozen import freeze, share
from extender._model.pod import Pod
from extender._model.wire import ObjectMeta, Wire

# With the label that a node may have instead.
_ZONE_LABELS = {
    f"{prefix}.kubernetes.io/{name}": f"topology.kubernetes.io/{name}"
    for prefix in ("topology", "failure-domain.beta")
    for name in ("zone", "region")
}


class _Object(msgspec.Struct, frozen=True, gc=False):
    key: str
    uid: str
    resource_version: str


class VolumeClaim(_Object, frozen=True):
    bound: bool
    volume: str
    selected_node: str
    controller: str = ""  # the UID of its owner
    shareable: bool = True  # kube-scheduler lets any pod use it, whichever others do


class Volume(_Object, frozen=True):
    claim: str  # its claimRef, as namespace/name
    claim_uid: str
    terms: Terms
    changed: float  # when it was created, or last changed its phase
    zones: tuple[Terms, ...] = ()  # what its labels demand of a node, besides `terms`
    understood: bool = True  # those two are all that kube-scheduler makes of it


class DeviceClaim(_Object, frozen=True):
    allocated: bool
    terms: Terms
    reserved_for: tuple[str, ...]  # UIDs


class CsiNode(_Object, frozen=True):
    attach_limit: float  # the lowest of its drivers'


class _Count(Wire):
    count: int | None = None


class _Driver(Wire):
    allocatable: _Count | None = None


class _Reference(Wire):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _Spec(Wire):
    volume_name: str = ""
    claim_ref: _Reference | None = None
    node_affinity: dict[str, Any] | None = None
    access_modes: list[str] | None = None
    csi: Wire | None = None
    local: Wire | None = None
    nfs: Wire | None = None
    host_path: Wire | None = None
    drivers: list[_Driver] | None = None


class _Allocation(Wire):
    node_selector: dict[str, Any] | None = None


class _Status(Wire):
    phase: str = ""
    last_phase_transition_time: datetime | None = None
    allocation: _Allocation | None = None
    reserved_for: list[_Reference] | None = None


class _Manifest(Wire):
    """The fields of all four kinds, no two of which clash."""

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
    owners = claim.metadata.owner_references or ()
    return VolumeClaim(
        *claim.identity,
        bound=bool(claim.spec.volume_name) and "pv.kubernetes.io/bind-completed" in notes,
        volume=claim.spec.volume_name,
        selected_node=notes.get("volume.kubernetes.io/selected-node", ""),
        controller=next((each.uid for each in owners if each.controller), ""),
        shareable="ReadWriteOncePod" not in (claim.spec.access_modes or ())
        and claim.metadata.deletion_timestamp is None
        and claim.status.phase != "Lost",
    )


def decode_volume(data: bytes | msgspec.Raw) -> Volume:
    volume = _decode(data)
    claim = volume.spec.claim_ref or _Reference()
    changed = volume.status.last_phase_transition_time or volume.metadata.creation_timestamp
    spec = volume.spec
    terms = terms_of((spec.node_affinity or {}).get("required"))
    return Volume(
        *volume.identity,
        claim=claim.name and f"{claim.namespace}/{claim.name}",
        claim_uid=claim.uid,
        terms=share(tuple(terms)),
        changed=changed.timestamp() if changed else 0,
        zones=share(_zones(volume.metadata.labels or {})),
        # It rewrites the older kinds of disk, and skips a volume's `matchFields`.
        understood=any(
            each is not None for each in (spec.csi, spec.local, spec.nfs, spec.host_path)
        )
        and not any(term.get("matchFields") for term in terms),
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


def decode_csi_node(data: bytes | msgspec.Raw) -> CsiNode:
    node = _decode(data)
    counts = (each.allocatable.count for each in node.spec.drivers or () if each.allocatable)
    return CsiNode(*node.identity, min((n for n in counts if n is not None), default=math.inf))


def bound_terms(
    pod: Pod, claims: Mapping[str, VolumeClaim], volumes: Mapping[str, Volume]
) -> list[Terms] | None:
    """What the pod's volumes demand of a node. None unless that is all they can have against it."""
    found: list[Terms] = []
    ephemeral = {f"{pod.name}-{v.get('name')}" for v in pod.spec.volumes if "ephemeral" in v}
    for name in pod.spec.claims:
        claim = claims.get(f"{pod.namespace}/{name}")
        volume = volumes.get(claim.volume) if claim and claim.bound and claim.shareable else None
        if claim is None or volume is None or not volume.understood:
            return None
        if name in ephemeral and claim.controller != pod.uid:
            return None
        found += filter(None, [volume.terms, *volume.zones])
    return found


def _zones(labels: Mapping[str, str]) -> tuple[Terms, ...]:
    """A node must be in one of the zones that each label lists, unless it is in none at all."""
    zoneless = [{"key": key, "operator": "DoesNotExist"} for key in _ZONE_LABELS]
    found = []
    for key, newer in _ZONE_LABELS.items():
        if all(values := labels.get(key, "").split("__")):
            among = {"operator": "In", "values": values}
            options = [[{"key": key, **among}], zoneless]
            if newer != key:
                options.append([{"key": key, "operator": "DoesNotExist"}, {"key": newer, **among}])
            found.append(freeze([{"matchExpressions": each} for each in options]))
    return tuple(found)
