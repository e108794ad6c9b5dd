"""Reads and writes one Lease. Every write is a compare-and-swap, and loses with a 409."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

from extender._kube.client import TIMEOUT, KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import LEASES
from extender._model.wire import DECODE_ERRORS, Wire

_LAST_HOLDER = "kube-extender/last-holder"
_WANTED_BY = "kube-extender/wanted-by"
_BINDINGS = "kube-extender/bindings"
_SEEN = "kube-extender/seen"

Revisions = Mapping[str, int]  # by resource


class Announcement(msgspec.Struct, array_like=True, frozen=True):
    """A Binding that may be in flight. It can commit while its pod has this resourceVersion."""

    uid: str
    resource_version: str
    node: str
    annotations: dict[str, str] = {}


class _Announced(msgspec.Struct):
    holder: str  # a release that announces nothing leaves its predecessor's list in place
    bindings: Sequence[Announcement]


class _Seen(Wire):
    renew_time: str | None  # so that it is void once any release of the extender has held the Lease
    revisions: Revisions


class _Spec(Wire, omit_defaults=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None


class Lease(Wire):
    metadata: dict[str, Any]
    spec: _Spec = msgspec.field(default_factory=_Spec)

    @property
    def holder(self) -> str:
        return self.spec.holder_identity

    @property
    def duration(self) -> int:
        return self.spec.lease_duration_seconds

    @property
    def renewal(self) -> tuple[str, str | None]:
        return self.holder, self.spec.renew_time

    @property
    def term(self) -> tuple[str, int]:
        """Changes whenever the Lease passes to another process."""
        return self.metadata["uid"], self.spec.lease_transitions

    @property
    def announced(self) -> Sequence[Announcement] | None:
        """Every Binding of any holder that can still commit, or None if that is not known."""
        try:
            found = msgspec.json.decode(self.annotations.get(_BINDINGS, ""), type=_Announced)
        except DECODE_ERRORS:
            return None
        return found.bindings if found.holder == self.holder else None

    @property
    def seen(self) -> Revisions:
        """If it was released: the last changes that its holder saw, which include all its binds."""
        try:
            found = msgspec.json.decode(self.annotations.get(_SEEN, ""), type=_Seen)
        except DECODE_ERRORS:
            return {}
        return found.revisions if self.renewal == ("", found.renew_time) else {}

    def follows(self, earlier: "Lease") -> bool:
        """False if it has been created again since, or etcd has been restored."""
        (uid, transitions), (earlier_uid, earlier_transitions) = self.term, earlier.term
        version, earlier_version = (int(e.metadata["resourceVersion"]) for e in (self, earlier))
        same_object = uid == earlier_uid
        return same_object and transitions >= earlier_transitions and version >= earlier_version

    @property
    def wanted_by(self) -> str:
        return self.annotations.get(_WANTED_BY, "")

    @property
    def annotations(self) -> dict[str, str]:
        return dict(self.metadata.get("annotations") or {})


@dataclass
class LeaseClient:
    client: KubeClient
    namespace: str
    name: str
    write_timeout: float = TIMEOUT

    async def read(self) -> Lease | None:
        body = await self.client.get(LEASES, self.namespace, self.name)
        return None if body is None else _decode(body)

    async def hold(
        self,
        lease: Lease | None,
        identity: str,
        duration: int,
        announced: Sequence[Announcement] | None = None,
        notes: Mapping[str, str] = {},
    ) -> Lease:
        """Create, take or renew it. `notes` are further annotations; an empty one is removed."""
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        lease = lease or Lease({"name": self.name})
        annotations, old = lease.annotations, lease.spec
        spec = _Spec(identity, duration, old.lease_transitions, old.acquire_time, now)
        if lease.holder != identity:
            spec.acquire_time = now
            spec.lease_transitions += (lease.holder or annotations.get(_LAST_HOLDER)) != identity
            annotations.pop(_WANTED_BY, None)
        annotations.pop(_BINDINGS, None)
        annotations.pop(_SEEN, None)
        if announced is not None:
            annotations[_BINDINGS] = msgspec.json.encode(_Announced(identity, announced)).decode()
        annotations |= {**notes, _LAST_HOLDER: identity}
        kept = {key: text for key, text in annotations.items() if text or key not in notes}
        return await self._write(lease, spec, kept)

    async def ask(self, lease: Lease, identity: str) -> Lease:
        return await self._write(lease, lease.spec, lease.annotations | {_WANTED_BY: identity})

    async def release(self, lease: Lease, seen: Revisions) -> Lease:
        spec = msgspec.structs.replace(lease.spec, holder_identity="")
        note = msgspec.json.encode(_Seen(spec.renew_time, seen)).decode()
        return await self._write(lease, spec, lease.annotations | {_SEEN: note})

    async def _write(self, lease: Lease, spec: _Spec, annotations: dict[str, str]) -> Lease:
        body = msgspec.to_builtins(Lease(lease.metadata | {"annotations": annotations}, spec))
        client, namespace, timeout = self.client, self.namespace, self.write_timeout
        if "resourceVersion" in lease.metadata:
            return _decode(await client.update(LEASES, namespace, self.name, body, timeout=timeout))
        return _decode(await client.create(LEASES, namespace, body, timeout=timeout))


def _decode(body: bytes) -> Lease:
    try:
        return msgspec.json.decode(body, type=Lease)
    except DECODE_ERRORS as error:
        raise ApiError(f"cannot decode the Lease: {error}") from error
