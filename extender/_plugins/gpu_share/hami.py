"""The annotations through which a scheduler talks to HAMi's device plugin, from 2.4 to 2.10.

Each parser raises ValueError for text that is malformed.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, NamedTuple

import msgspec

from extender import Node

REGISTER = "hami.io/node-nvidia-register"
CORDON = "hami.io/device-cordon"
LINKS = "hami.io/node-nvidia-score"
LOCK = "hami.io/mutex.lock"
ALLOCATED = "hami.io/vgpu-devices-allocated"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
ASSIGNED_NODE = "hami.io/vgpu-node"
BIND_PHASE = "hami.io/bind-phase"
BIND_TIME = "hami.io/bind-time"
CARD_POLICY = "hami.io/gpu-scheduler-policy"

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
_Amount = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Device(msgspec.Struct, frozen=True, gc=False):
    """One card in a node's register. The JSON form omits zero values, as Go does."""

    id: Annotated[str, msgspec.Meta(pattern=r"\A[^,:;]+\Z")]
    count: _Amount = 0
    devmem: _Amount = 0
    devcore: _Amount = 0
    type: str = ""
    numa: int = 0
    health: bool = False
    index: int = 0
    mode: str = "hami-core"


class _Peers(msgspec.Struct):
    uuid: str = ""
    score: dict[str, int] | None = None


class Share(NamedTuple):
    """What one container is given of one card."""

    uuid: str
    memory: int  # MiB; 0 means no limit
    cores: int


class Lock(NamedTuple):
    since: float
    namespace: str = ""  # the old form names no holder
    pod: str = ""

    @property
    def holder(self) -> str:
        return f"{self.namespace}/{self.pod}"

    def __str__(self) -> str:
        time = datetime.fromtimestamp(self.since, UTC)
        return f"{time:%Y-%m-%dT%H:%M:%SZ},{self.namespace},{self.pod}"


def runs_on(node: Node) -> bool:
    """Its chart runs the device plugin where this label is, and the register follows later."""
    return REGISTER in node.annotations or node.labels.get("gpu") == "on"


@lru_cache(maxsize=256)  # every turn of a node's lock shows the same register again
def parse_register(text: str) -> tuple[Device, ...]:
    """The cards in a stable order, which the register itself does not have."""
    try:
        if text.lstrip().startswith("["):
            devices = msgspec.json.decode(text, type=list[Device])
        else:
            devices = [_parse_old_device(card) for card in split(text, ":")]
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error
    if len({device.id for device in devices}) < len(devices):
        raise ValueError("a card is listed twice")
    return tuple(sorted(devices, key=lambda device: (device.index, device.id)))


def _parse_old_device(text: str) -> Device:
    values = text.split(",")
    if len(values) not in (7, 9):
        raise ValueError(f"a card has {len(values)} fields, where 7 or 9 are expected")
    fields = dict(zip(Device.__struct_fields__, values, strict=False))
    return msgspec.convert(fields, Device, strict=False)


@lru_cache(maxsize=256)
def parse_links(text: str, uuids: tuple[str, ...]) -> tuple[tuple[int, ...], ...]:
    """How well each two of these cards are connected."""
    try:
        peers = {each.uuid: each.score for each in msgspec.json.decode(text, type=list[_Peers])}
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error

    def link(one: str, other: str) -> int:
        return 0 if one == other else (peers.get(one) or {}).get(other, 0)

    return tuple(tuple(max(link(a, b), link(b, a)) for b in uuids) for a in uuids)


def parse_shares(text: str) -> list[list[Share]]:
    """The shares of each container that has any.

    Versions of HAMi disagree on the empty entries between them, so only their order means anything.
    """
    entries = ([_parse_share(card) for card in split(entry, ":")] for entry in text.split(";"))
    return [named for entry in entries if (named := [share for share in entry if share.uuid])]


def _parse_share(text: str) -> Share:
    match text.split(","):
        case [uuid, _, memory, cores, *_] if memory.isdecimal() and cores.isdecimal():
            return Share(uuid, int(memory), int(cores))
    raise ValueError("a card is not written as UUID,NVIDIA,MiB,cores")


def assignment(containers: Iterable[Sequence[Share]], node: str, now: float) -> dict[str, str]:
    """A pod's annotations, from the shares of all its containers with the init containers first."""
    text = "".join(
        "".join(f"{share.uuid},NVIDIA,{share.memory},{share.cores}:" for share in shares) + ";"
        for shares in containers
    )
    return {
        ALLOCATED: text,
        TO_ALLOCATE: text,
        ASSIGNED_NODE: node,
        BIND_PHASE: "allocating",
        "hami.io/vgpu-time": str(int(now)),
        BIND_TIME: str(int(now)),
    }


def parse_lock(text: str) -> Lock:
    time, *holder = text.split(",")
    if len(holder) not in (0, 2) or not all(map(_NAME.fullmatch, holder)):
        raise ValueError("it is not written as TIME,NAMESPACE,POD")
    since = datetime.fromisoformat(time)
    if since.tzinfo is None:
        raise ValueError("its time has no zone")
    return Lock(since.timestamp(), *holder)


def split(text: str, separator: str = ",") -> list[str]:
    return [trimmed for item in text.split(separator) if (trimmed := item.strip())]
