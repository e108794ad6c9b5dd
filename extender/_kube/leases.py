"""Reads and writes one Lease. Every write is a compare-and-swap, and loses with a 409."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import LEASES
from extender._model.wire import DECODE_ERRORS, Wire

_LAST_HOLDER = "kube-extender/last-holder"
_WANTED_BY = "kube-extender/wanted-by"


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

    async def read(self) -> Lease | None:
        body = await self.client.get(LEASES, self.namespace, self.name)
        return None if body is None else _decode(body)

    async def hold(self, lease: Lease | None, identity: str, duration: int) -> Lease:
        """Create, take or renew it."""
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        lease = lease or Lease({"name": self.name})
        annotations, old = lease.annotations, lease.spec
        spec = _Spec(identity, duration, old.lease_transitions, old.acquire_time, now)
        if lease.holder != identity:
            spec.acquire_time = now
            spec.lease_transitions += (lease.holder or annotations.get(_LAST_HOLDER)) != identity
            annotations.pop(_WANTED_BY, None)
        return await self._write(lease, spec, annotations | {_LAST_HOLDER: identity})

    async def ask(self, lease: Lease, identity: str) -> Lease:
        return await self._write(lease, lease.spec, lease.annotations | {_WANTED_BY: identity})

    async def release(self, lease: Lease) -> Lease:
        spec = msgspec.structs.replace(lease.spec, holder_identity="")
        return await self._write(lease, spec, lease.annotations)

    async def _write(self, lease: Lease, spec: _Spec, annotations: dict[str, str]) -> Lease:
        body = msgspec.to_builtins(Lease(lease.metadata | {"annotations": annotations}, spec))
        if "resourceVersion" in lease.metadata:
            return _decode(await self.client.update(LEASES, self.namespace, self.name, body))
        return _decode(await self.client.create(LEASES, self.namespace, body))


def _decode(body: bytes) -> Lease:
    try:
        return msgspec.json.decode(body, type=Lease)
    except DECODE_ERRORS as error:
        raise ApiError(f"cannot decode the Lease: {error}") from error
