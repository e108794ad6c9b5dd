"""A pod's requests and limits, computed as kube-scheduler computes them."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec

from extender._model.bounded import BoundedCache
from extender._model.frozen import Amounts
from extender._model.quantity import parse_nanos, to_units
from extender._model.wire import Quantities, Wire

Nanos = Counter[str]  # `+` sums per resource, `|` takes the maximum, and both drop zeros


class Requirements(Wire):
    requests: Quantities | None = None
    limits: Quantities | None = None


class Container(Wire):
    name: str = ""
    image: str = ""
    restart_policy: str | None = None
    resources: Requirements | None = None


class ContainerStatus(Wire):
    name: str = ""
    resources: Requirements | None = None
    allocated_resources: Quantities | None = None


class Inputs(Wire, array_like=True):
    """Everything in a pod that its requests and limits depend on."""

    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...]
    pod_level: Requirements | None
    overhead: Quantities | None
    statuses: tuple[ContainerStatus, ...]
    pod_level_status: ContainerStatus | None
    resize_infeasible: bool


class PodResources(msgspec.Struct, frozen=True):
    requests: Amounts
    limits: Amounts
    limits_or_requests: Amounts
    limited: frozenset[str]


def pod_resources(inputs: Inputs) -> PodResources:
    # Replicas have equal inputs, and their encoding is the cheapest key that says so.
    return _computed[msgspec.json.encode(inputs)]


def amounts(quantities: Quantities | None) -> Amounts:
    return _amounts[tuple(quantities.items()) if quantities else ()]


def _pod_resources(encoded: bytes) -> PodResources:
    pod = msgspec.json.decode(encoded, type=Inputs)
    resized = {status.name: status for status in pod.statuses}

    def resizing(spec: Nanos, actual: Nanos) -> Nanos:
        return actual if pod.resize_infeasible else spec | actual

    def effective_requests(spec: Requirements | None, status: ContainerStatus | None) -> Nanos:
        if status is None:
            return _requests(spec)
        actual = _requests(status.resources) | _parse(status.allocated_resources)
        return resizing(_requests(spec), actual)

    def effective_limits(spec: Requirements | None, status: ContainerStatus | None) -> Nanos:
        return resizing(_limits(spec), _limits(status.resources)) if status else _limits(spec)

    def requests_of(container: Container) -> Nanos:
        return effective_requests(container.resources, resized.get(container.name))

    def limits_of(container: Container) -> Nanos:
        return effective_limits(container.resources, resized.get(container.name))

    sidecars = [c for c in pod.init_containers if c.restart_policy == "Always"]
    for name in {c.name for c in pod.init_containers} - {c.name for c in sidecars}:
        resized.pop(name, None)  # an ordinary init container cannot be resized

    # The pod's status also sums up its containers, so it counts only for what its spec names.
    whole = pod.pod_level, pod.pod_level_status
    pod_requests = _among(effective_requests(*whole), _requests(pod.pod_level))
    pod_limits = _among(effective_limits(*whole), _limits(pod.pod_level))
    requests = _override(_aggregate(pod, requests_of), pod_requests)
    limits = _override(_aggregate(pod, limits_of), pod_limits)
    either = _override(_aggregate(pod, lambda c: requests_of(c) | limits_of(c)), pod_limits)
    overhead = _parse(pod.overhead)
    running = [limits_of(container) for container in (*pod.containers, *sidecars)]
    return PodResources(
        requests=_round(requests + overhead),
        limits=_round(Counter({name: n + overhead[name] for name, n in limits.items() if n})),
        limits_or_requests=_round((either | requests) + overhead),
        limited=frozenset(
            name for name in +limits if pod_limits[name] or all(each[name] for each in running)
        ),
    )


def _aggregate(pod: Inputs, of: Callable[[Container], Nanos]) -> Nanos:
    """The most that the pod needs at any one time."""
    running: Nanos = Counter()
    peak: Nanos = Counter()
    for container in pod.init_containers:
        if container.restart_policy == "Always":
            running.update(of(container))
        else:  # it runs beside the sidecars that were started before it
            peak |= running + of(container)
    for container in pod.containers:
        running.update(of(container))
    return running | peak


def _among(amounts: Nanos, named: Nanos) -> Nanos:
    return Counter({name: amounts[name] for name in named})


def _override(total: Nanos, pod_level: Nanos) -> Nanos:
    for name, nanos in pod_level.items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            total[name] = nanos
    return total


def _requests(requirements: Requirements | None) -> Nanos:
    return _parse(requirements.requests if requirements else None)


def _limits(requirements: Requirements | None) -> Nanos:
    return _parse(requirements.limits if requirements else None)


def _parse(quantities: Quantities | None) -> Nanos:
    return Counter(
        {name: 0 if q is None else parse_nanos(str(q)) for name, q in (quantities or {}).items()}
    )


def _round(total: Nanos) -> Amounts:
    return Amounts((name, to_units(name, nanos)) for name, nanos in total.items())


_computed = BoundedCache(_pod_resources, max_bytes=2**20)
_amounts: BoundedCache[tuple[tuple[str, Any], ...], Amounts] = BoundedCache(
    lambda items: _round(_parse(dict(items))), max_bytes=2**19
)
