"""The parts of a pod's spec that bear on where it can run."""

from collections.abc import Collection, Mapping
from typing import Any, NoReturn

import msgspec

from extender._model.frozen import FrozenMap, freeze, share, share_map
from extender._model.resources import Requirements, amounts
from extender._model.wire import Identity, Wire


class Port(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    name: str = ""
    container_port: int = 0
    host_port: int = 0
    protocol: str = "TCP"


class Container(msgspec.Struct, frozen=True, gc=False):
    name: str
    image: str
    requests: Mapping[str, int]
    limits: Mapping[str, int]
    ports: tuple[Port, ...]
    sidecar: bool  # an init container that keeps running


class PodSpec(msgspec.Struct, frozen=True, gc=False):
    """What is a mapping of `Any` is as the API has it, with tuples for lists."""

    node_selector: Mapping[str, str]
    affinity: Mapping[str, Any]
    topology_spread_constraints: tuple[Mapping[str, Any], ...]
    scheduling_gates: tuple[str, ...]
    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...]
    volumes: tuple[Mapping[str, Any], ...]
    claims: tuple[str, ...]  # its PersistentVolumeClaims, those of ephemeral volumes included
    resource_claims: tuple[str, ...]


FIELDS = PodSpec.__struct_fields__
EMPTY = PodSpec(FrozenMap(), FrozenMap(), (), (), (), (), (), (), ())


class _NotKept:
    """Fails on use, where an empty value would give a wrong verdict without a word."""

    def __init__(self, field: str) -> None:
        self._field = field

    def _fail(self, *_args: object) -> NoReturn:
        raise LookupError(f"a placed pod has spec.{self._field} only if keeps() names it")

    __bool__ = __len__ = __iter__ = __getitem__ = __contains__ = __add__ = __radd__ = _fail
    get = items = keys = values = _fail


_not_kept: list[Any] = [_NotKept(field) for field in FIELDS]
NOT_KEPT = PodSpec(*_not_kept)


def only(spec: PodSpec, fields: Collection[str]) -> PodSpec:
    if not fields:
        return NOT_KEPT
    return share(msgspec.structs.replace(NOT_KEPT, **{f: getattr(spec, f) for f in fields}))


class _Container(Wire):
    name: str = ""
    image: str = ""
    restart_policy: str | None = None
    resources: Requirements | None = None
    ports: tuple[Port, ...] | None = None


class _Named(Wire):
    name: str = ""
    resource_claim_name: str | None = None


class _Spec(Wire):
    node_selector: dict[str, str] | None = None
    affinity: dict[str, Any] | None = None
    topology_spread_constraints: list[dict[str, Any]] | None = None
    scheduling_gates: list[_Named] | None = None
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    volumes: list[dict[str, Any]] | None = None
    resource_claims: list[_Named] | None = None


class _Status(Wire):
    resource_claim_statuses: list[_Named] | None = None  # those that were made from templates


class _Pod(Wire):
    metadata: Identity
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


_decoder = msgspec.json.Decoder(_Pod)
_NO_REQUIREMENTS = Requirements()


def decode_spec(data: bytes | msgspec.Raw) -> PodSpec:
    pod = _decoder.decode(data)
    spec = pod.spec
    volumes = spec.volumes or []
    devices = (*(spec.resource_claims or ()), *(pod.status.resource_claim_statuses or ()))
    return PodSpec(
        node_selector=share_map(spec.node_selector),
        affinity=freeze(spec.affinity) or FrozenMap(),
        topology_spread_constraints=freeze(spec.topology_spread_constraints) or (),
        scheduling_gates=tuple(gate.name for gate in spec.scheduling_gates or ()),
        containers=tuple(map(_container, spec.containers or ())),
        init_containers=tuple(map(_container, spec.init_containers or ())),
        volumes=freeze(volumes),
        claims=tuple(filter(None, (_claim(pod.metadata.name, volume) for volume in volumes))),
        resource_claims=tuple(filter(None, (each.resource_claim_name for each in devices))),
    )


def _container(container: _Container) -> Container:
    resources = container.resources or _NO_REQUIREMENTS
    return Container(
        container.name,
        container.image,
        amounts(resources.requests),
        amounts(resources.limits),
        container.ports or (),
        sidecar=container.restart_policy == "Always",
    )


def _claim(pod_name: str, volume: dict[str, Any]) -> str:
    if volume.get("ephemeral") is not None:
        return f"{pod_name}-{volume.get('name')}"
    source = volume.get("persistentVolumeClaim")
    return str(source.get("claimName", "")) if isinstance(source, dict) else ""
