"""What a pod asks of a node's cards, read as HAMi's webhook and scheduler read it."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec

from extender import Container, Pod
from extender._plugins.gpu_share.hami import CARD_POLICY, split
from extender._plugins.gpu_share.resources import Resources

ALL_CORES = 100

_MAX_MODELS_LENGTH = 1024
_MAX_CONSUMERS = 64
_BYTES_FROM = 2**20  # no card has as many MiB, and "1Mi" is as much
_ORDERS = ("binpack", "spread", "numa")
_TRUE = ("1", "t", "T", "true", "True", "TRUE")


class Models(msgspec.Struct, frozen=True, cache_hash=True):
    """The kinds of card that a pod accepts."""

    use: tuple[str, ...] = ()
    avoid: tuple[str, ...] = ()
    modes: str = ""

    def accept(self, model: str, mode: str) -> bool:
        name = model.upper()
        return (
            (not self.use or any(part in name for part in self.use))
            and not any(part in name for part in self.avoid)
            and (not self.modes or mode in self.modes)
        )


class Ask(msgspec.Struct, frozen=True, cache_hash=True):
    """What one container asks of each of its cards."""

    memory: int = 0  # MiB
    percentage: int = 0
    cores: int = ALL_CORES
    models: Models = Models()
    idle: bool = False  # it takes only a card that is not in use

    def memory_of(self, card_memory: int) -> int:
        if self.memory and not self.percentage:
            return self.memory
        # Never 0, which the device plugin takes for no limit.
        portion = max(1, card_memory * (self.percentage or 100) // 100)
        # It rejects a grant above either limit, but no percentage makes a card large enough.
        return (
            min(self.memory, portion) if 0 < self.memory <= card_memory else self.memory or portion
        )


class Consumer(msgspec.Struct, frozen=True):
    """A container that asks for cards."""

    position: int  # among all containers, with the init containers first
    cards: int
    ask: Ask
    init: bool  # it ends before the next container starts, which a sidecar does not


class Request(msgspec.Struct, frozen=True, cache_hash=True):
    consumers: tuple[Consumer, ...]
    same_numa: bool = False
    flaw: str | None = None  # why it can go nowhere
    order: tuple[str, ...] = ()  # what it wants its cards sorted by: binpack, spread or numa
    linked: bool = False  # it wants them chosen by their links
    whole: bool = False  # any whole cards would do, such as NVIDIA's own device plugin gives


class Uuids(NamedTuple):
    """The very cards that a pod accepts. Such lists can be long, so no cache has them as a key."""

    use: frozenset[str]
    avoid: frozenset[str]

    def accept(self, uuid: str) -> bool:
        return (not self.use or uuid in self.use) and uuid not in self.avoid


def read_request(pod: Pod, resources: Resources) -> Request | None:
    if not resources.are_named_by(pod):
        return None
    policy = split(pod.annotations.get(CARD_POLICY, ""))
    models, flaw = _read_models(pod)
    count, inits = resources.resource_count_name, len(pod.spec.init_containers)
    consumers, whole = [], models == Models()
    for at, container in enumerate(containers_of(pod)):
        amounts = {**container.requests, **container.limits}
        if amounts.get(count, 0) > 0:
            ask = _ask(amounts, resources, models, idle="mutex" in policy)
            if amounts.get(name := resources.resource_memory_name, 0) >= _BYTES_FROM:
                flaw = f"{name} counts MiB, so it takes a plain number such as 3000, and not 3Gi"
            consumers.append(
                Consumer(at, amounts[count], ask, at < inits and not container.sidecar)
            )
            whole &= not amounts.get(resources.resource_memory_name) and ask.percentage in (0, 100)
            whole &= not 0 < amounts.get(resources.resource_core_name, 0) < ALL_CORES
        elif count not in amounts and any(map(amounts.get, resources.shares)):
            # Without a count the kubelet never calls the device plugin. A count of 0 is a choice.
            flaw = f"a container asks for a share of a GPU, but has no limit for {count}"
    if not (consumers or flaw):
        return None
    if len(consumers) > _MAX_CONSUMERS:
        flaw = f"more than {_MAX_CONSUMERS} of the pod's containers ask for GPUs"
    request = Request(
        tuple(consumers),
        same_numa=_option(pod, "numa-bind") in _TRUE,
        flaw=flaw,
        order=tuple(dict.fromkeys(each for each in policy if each in _ORDERS)),
        linked="topology-aware" in policy,
        whole=whole,
    )
    return request if flaw else _shared(request)


def read_uuids(pod: Pod) -> Uuids | None:
    use, avoid = (frozenset(split(_option(pod, name))) for name in ("use-gpuuuid", "nouse-gpuuuid"))
    return Uuids(use, avoid) if use or avoid else None


def containers_of(pod: Pod) -> tuple[Container, ...]:
    return (*pod.spec.init_containers, *pod.spec.containers)


def _option(pod: Pod, name: str) -> str:
    return pod.annotations.get(f"nvidia.com/{name}", "")


def _read_models(pod: Pod) -> tuple[Models, str | None]:
    """And why they cannot be judged."""
    use, avoid, modes = (
        _option(pod, name) for name in ("use-gputype", "nouse-gputype", "vgpu-mode")
    )
    if max(len(use), len(avoid), len(modes)) > _MAX_MODELS_LENGTH:
        flaw = f"the pod's list of GPU models or modes is over {_MAX_MODELS_LENGTH} characters"
        return Models(), flaw
    return Models(tuple(split(use.upper())), tuple(split(avoid.upper())), modes.strip()), None


def _ask(amounts: Mapping[str, int], resources: Resources, models: Models, idle: bool) -> Ask:
    memory = amounts.get(resources.resource_memory_name, 0) * resources.memory_factor
    percentage = amounts.get(resources.resource_memory_percentage_name, 0)
    if not (memory or percentage):
        memory = resources.default_memory
    # HAMi's webhook gives all the cores to a container that takes all the memory.
    whole = percentage == 100 or not (memory or percentage)
    cores = amounts.get(
        resources.resource_core_name, ALL_CORES if whole else resources.default_cores
    )
    return Ask(memory, percentage, min(cores, ALL_CORES), models, idle)


@lru_cache(maxsize=1024)
def _shared(request: Request) -> Request:
    """Equal requests become one object, which the caches then compare by identity."""
    return request
