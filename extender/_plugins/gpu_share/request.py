"""What a pod asks of a node's cards, read as HAMi's webhook and scheduler read it."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec

from extender import Container, Pod
from extender._plugins.gpu_share.hami import split

GPU = "nvidia.com/gpu"
MEMORY = "nvidia.com/gpumem"
PERCENTAGE = "nvidia.com/gpumem-percentage"
CORES = "nvidia.com/gpucores"
PRIORITY = "nvidia.com/priority"

ALL_CORES = 100

_MAX_MODELS_LENGTH = 1024
_MAX_CONSUMERS = 64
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

    memory: int = 0  # MiB, which beats the percentage
    percentage: int = 0
    cores: int = ALL_CORES
    models: Models = Models()

    def memory_of(self, card_memory: int) -> int:
        # Never 0, which the device plugin takes for no limit.
        return self.memory or max(1, card_memory * (self.percentage or 100) // 100)


class Consumer(msgspec.Struct, frozen=True):
    """A container that asks for cards."""

    position: int  # among all containers, with the init containers first
    cards: int
    ask: Ask
    init: bool  # it ends before the next container starts, which a sidecar does not


class Request(msgspec.Struct, frozen=True, cache_hash=True):
    consumers: tuple[Consumer, ...]
    same_numa: bool
    excess: str | None  # why it is too large to be judged


class Uuids(NamedTuple):
    """The very cards that a pod accepts. Such lists can be long, so no cache has them as a key."""

    use: frozenset[str]
    avoid: frozenset[str]

    def accept(self, uuid: str) -> bool:
        return (not self.use or uuid in self.use) and uuid not in self.avoid


def asks_for_gpu(pod: Pod) -> bool:
    return pod.limits_or_requests[GPU] > 0


def read_request(pod: Pod) -> Request | None:
    if not asks_for_gpu(pod):
        return None
    use, avoid, modes = (
        _option(pod, name) for name in ("use-gputype", "nouse-gputype", "vgpu-mode")
    )
    models, excess = Models(), None
    if max(len(use), len(avoid), len(modes)) > _MAX_MODELS_LENGTH:
        excess = f"the pod's list of GPU models or modes is over {_MAX_MODELS_LENGTH} characters"
    else:
        models = Models(tuple(split(use.upper())), tuple(split(avoid.upper())), modes.strip())
    inits = len(pod.spec.init_containers)
    consumers = [
        Consumer(at, amounts[GPU], _ask(amounts, models), at < inits and not container.sidecar)
        for at, container in enumerate(containers_of(pod))
        if (amounts := {**container.requests, **container.limits}).get(GPU, 0) > 0
    ]
    if not consumers:  # only its RuntimeClass's overhead names a GPU
        return None
    if len(consumers) > _MAX_CONSUMERS:
        excess = f"more than {_MAX_CONSUMERS} of the pod's containers ask for GPUs"
    request = Request(tuple(consumers), _option(pod, "numa-bind") in _TRUE, excess)
    return request if excess else _shared(request)


def read_uuids(pod: Pod) -> Uuids | None:
    use, avoid = (frozenset(split(_option(pod, name))) for name in ("use-gpuuuid", "nouse-gpuuuid"))
    return Uuids(use, avoid) if use or avoid else None


def containers_of(pod: Pod) -> tuple[Container, ...]:
    return (*pod.spec.init_containers, *pod.spec.containers)


def _option(pod: Pod, name: str) -> str:
    return pod.annotations.get(f"nvidia.com/{name}", "")


def _ask(amounts: Mapping[str, int], models: Models) -> Ask:
    memory, percentage = amounts.get(MEMORY, 0), amounts.get(PERCENTAGE, 0)
    # HAMi's webhook gives all the cores to a container that takes all the memory.
    whole = percentage == 100 or not (memory or percentage)
    cores = amounts.get(CORES, ALL_CORES if whole else 0)
    return Ask(memory, percentage, min(cores, ALL_CORES), models)


@lru_cache(maxsize=1024)
def _shared(request: Request) -> Request:
    """Equal requests become one object, which the caches then compare by identity."""
    return request
