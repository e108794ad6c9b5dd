"""What kube-scheduler holds against other pods once a pod is placed, besides its requests.

A placed pod drops its spec, but keeps this. The replicas of a workload share one copy.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from extender._model import resources
from extender._model.bounded import BoundedCache
from extender._model.frozen import freeze
from extender._model.selector import matches_selector
from extender._model.wire import Wire

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_ANY_ADDRESS = "0.0.0.0"


class HostPort(msgspec.Struct, frozen=True, gc=False):
    number: int
    protocol: str
    address: str
    of_sidecar: bool

    def conflicts_with(self, other: "HostPort") -> bool:
        return (self.number, self.protocol) == (other.number, other.protocol) and (
            self.address == other.address or _ANY_ADDRESS in (self.address, other.address)
        )


class PodTerm(msgspec.Struct, frozen=True, gc=False, cache_hash=True):
    """A term of pod affinity or anti-affinity. The API server has merged `matchLabelKeys` in."""

    topology_key: str
    selector: Mapping[str, Any] | None
    namespaces: tuple[str, ...]
    namespace_selector: Mapping[str, Any] | None

    @classmethod
    def of(cls, term: Mapping[str, Any], own_namespace: str) -> "PodTerm":
        named, selector = term.get("namespaces") or (), term.get("namespaceSelector")
        namespaces = named if named or selector is not None else (own_namespace,)
        return cls(term.get("topologyKey", ""), term.get("labelSelector"), namespaces, selector)

    def matches(
        self, labels: Mapping[str, str], namespace: str, namespace_labels: Mapping[str, str]
    ) -> bool:
        return (
            namespace in self.namespaces
            or matches_selector(self.namespace_selector, namespace_labels)
        ) and matches_selector(self.selector, labels)


class Footprint(msgspec.Struct, frozen=True, gc=False):
    host_ports: tuple[HostPort, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()  # the required terms
    disks: int = 0  # volumes that may have to be attached to its node
    devices: bool = False  # it has device claims, even if they are yet to be made


NO_FOOTPRINT = Footprint()


class _Port(Wire):
    host_port: int = 0
    protocol: str = ""
    host_ip: str = msgspec.field(default="", name="hostIP")


class Container(resources.Container):
    ports: tuple[_Port, ...] | None = None


class _Present(Wire):
    pass


class _Volume(Wire):
    """Only the kinds that count towards a node's attach limits."""

    persistent_volume_claim: _Present | None = None
    ephemeral: _Present | None = None
    aws_elastic_block_store: _Present | None = None
    azure_disk: _Present | None = None
    azure_file: _Present | None = None
    cinder: _Present | None = None
    gce_persistent_disk: _Present | None = None
    portworx_volume: _Present | None = None
    vsphere_volume: _Present | None = None


class _Terms(Wire):
    required: list[dict[str, Any]] | None = msgspec.field(default=None, name=REQUIRED)


class _Affinity(Wire):
    pod_anti_affinity: _Terms | None = None


class Spec(Wire):
    """The fields of a pod's spec that its footprint is read from."""

    containers: tuple[Container, ...] | None = None
    init_containers: tuple[Container, ...] | None = None
    affinity: _Affinity | None = None
    volumes: tuple[_Volume, ...] | None = None
    resource_claims: tuple[_Present, ...] | None = None


_NO_DISK = _Volume()


def footprint_of(spec: Spec, namespace: str) -> Footprint:
    ports = _host_ports(spec.containers or (), of_sidecar=False)
    if spec.init_containers:
        sidecars = (each for each in spec.init_containers if each.restart_policy == "Always")
        ports += _host_ports(sidecars, of_sidecar=True)
    repels = spec.affinity and spec.affinity.pod_anti_affinity
    terms = msgspec.json.encode(repels.required) if repels and repels.required else b""
    disks = len(spec.volumes) - spec.volumes.count(_NO_DISK) if spec.volumes else 0
    if not (ports or terms or disks or spec.resource_claims):
        return NO_FOOTPRINT
    return _shared[tuple(ports), terms, namespace, disks, bool(spec.resource_claims)]


def _host_ports(containers: Iterable[Container], *, of_sidecar: bool) -> list[HostPort]:
    return [
        HostPort(port.host_port, port.protocol or "TCP", port.host_ip or _ANY_ADDRESS, of_sidecar)
        for container in containers
        for port in container.ports or ()
        if port.host_port > 0
    ]


def _footprint(parts: tuple[tuple[HostPort, ...], bytes, str, int, bool]) -> Footprint:
    ports, encoded, namespace, disks, devices = parts
    terms = freeze(msgspec.json.decode(encoded)) if encoded else ()
    return Footprint(ports, tuple(PodTerm.of(term, namespace) for term in terms), disks, devices)


_shared = BoundedCache(_footprint, max_bytes=2**20)
