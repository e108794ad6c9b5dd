"""The GPU memory and cores that ResourceQuota objects allow, which Kubernetes does not enforce.

Every quota holds, within its scopes. A pod costs what it was granted, over all its cards.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from extender import Pod, parse_quantity
from extender._plugins.gpu_share.cards import Amounts
from extender._plugins.gpu_share.resources import Resources

MEMORY, CORES = "memory", "cores"  # the fields of Amounts that a quota limits

_UNLIMITED = 10**30
_BYTES_FROM = 10**9  # no namespace has as many MiB, and "1G" is as much


class _Scope(msgspec.Struct, frozen=True, rename="camel"):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class _ScopeSelector(msgspec.Struct, rename="camel"):
    match_expressions: tuple[_Scope, ...] = ()


class _Spec(msgspec.Struct, rename="camel"):
    hard: dict[str, str | float] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = msgspec.field(default_factory=_ScopeSelector)


class _Metadata(msgspec.Struct):
    name: str
    namespace: str = "default"


class ResourceQuota(msgspec.Struct):
    """Without its status, which changes with every pod and would outdate every verdict."""

    metadata: _Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)


class Standing(NamedTuple):
    """All that a scope can select a pod by."""

    priority_class: str
    scopes: frozenset[str]

    def is_within(self, scope: _Scope) -> bool:
        if scope.scope_name != "PriorityClass":
            return scope.scope_name in self.scopes
        if scope.operator in ("In", "NotIn"):
            return (self.priority_class in scope.values) == (scope.operator == "In")
        return bool(self.priority_class) == (scope.operator == "Exists")


class Use(NamedTuple):
    """One limit of one quota. Memory is in MiB."""

    namespace: str
    quota: str
    resource: str  # MEMORY or CORES
    used: int
    hard: int


class _Quota(NamedTuple):
    hard: dict[str, int]
    scopes: tuple[_Scope, ...]
    flaw: str | None  # why it does not limit what its author meant it to

    def covers(self, standing: Standing) -> bool:
        return all(map(standing.is_within, self.scopes))


class Quotas:
    def __init__(self, resources: Resources) -> None:
        self._memory_key = f"limits.{resources.resource_memory_name}"
        self._keys = {
            self._memory_key: (MEMORY, resources.memory_factor),
            f"limits.{resources.resource_core_name}": (CORES, 1),
        }
        self._quotas: dict[str, dict[str, _Quota]] = {}  # by namespace and name
        self._used: dict[str, Counter[tuple[Standing, str]]] = {}  # by namespace
        self._charges: dict[str, tuple[Standing, Amounts]] = {}  # by UID
        self._left: dict[tuple[str, Standing], Amounts] = {}  # asked for each node in a row

    def limits(self, namespace: str) -> bool:
        return namespace in self._quotas

    def left(self, namespace: str, standing: Standing) -> Amounts:
        """What the strictest quota still allows such a pod. It is negative past the limit."""
        if (namespace, standing) not in self._left:
            left = dict.fromkeys((MEMORY, CORES), _UNLIMITED)
            for use in self.uses(namespace, standing):
                left[use.resource] = min(left[use.resource], use.hard - use.used)
            self._left = {(namespace, standing): Amounts(0, left[MEMORY], left[CORES])}
        return self._left[namespace, standing]

    def uses(self, namespace: str, standing: Standing | None = None) -> Iterator[Use]:
        """Of the namespace's quotas, or of those that cover such a pod."""
        counts = self._used.get(namespace, Counter()).items()
        for name, quota in sorted(self._quotas.get(namespace, {}).items()):
            if standing is None or quota.covers(standing):
                for resource, hard in quota.hard.items():
                    used = sum(n for (of, r), n in counts if r == resource and quota.covers(of))
                    yield Use(namespace, name, resource, used, hard)

    def flaws(self, namespace: str) -> dict[str, str]:
        """By the quota's name."""
        quotas = self._quotas.get(namespace, {})
        return {name: quota.flaw for name, quota in quotas.items() if quota.flaw}

    def all_uses(self) -> Iterator[Use]:
        return (use for namespace in sorted(self._quotas) for use in self.uses(namespace))

    def used_by_namespace(self) -> Iterator[tuple[str, Amounts]]:
        """Of every namespace that has GPU pods, with or without a quota."""
        for namespace, counts in sorted(self._used.items()):
            memory, cores = (
                sum(n for (_, r), n in counts.items() if r == each) for each in (MEMORY, CORES)
            )
            yield namespace, Amounts(0, memory, cores)

    def on_change(self, old: ResourceQuota | None, new: ResourceQuota | None) -> None:
        self._left = {}
        if old and (quotas := self._quotas.get(old.metadata.namespace)):
            quotas.pop(old.metadata.name, None)
            if not quotas:
                del self._quotas[old.metadata.namespace]
        if new and (hard := dict(self._limits_of(new))):
            scopes = *map(_Scope, new.spec.scopes), *new.spec.scope_selector.match_expressions
            quotas = self._quotas.setdefault(new.metadata.namespace, {})
            quotas[new.metadata.name] = _Quota(hard, scopes, self._flaw_of(new, hard))

    def add(self, pod: Pod, cost: Amounts) -> None:
        charge = self._charges[pod.uid] = standing_of(pod), cost
        self._count(pod.namespace, *charge, sign=1)

    def remove(self, pod: Pod) -> None:
        if charge := self._charges.pop(pod.uid, None):
            self._count(pod.namespace, *charge, sign=-1)

    def _count(self, namespace: str, standing: Standing, cost: Amounts, sign: int) -> None:
        self._left = {}
        used = self._used.pop(namespace, Counter())
        used[standing, MEMORY] += sign * cost.memory
        used[standing, CORES] += sign * cost.cores
        if used := +used:
            self._used[namespace] = used

    def _flaw_of(self, quota: ResourceQuota, hard: dict[str, int]) -> str | None:
        """The API server writes 2000000 as 2M, so of the suffixes only a binary one is a sign."""
        key = self._memory_key
        if str(quota.spec.hard.get(key)).endswith("Mi") or hard.get(MEMORY, 0) >= _BYTES_FROM:
            return f"{key} counts MiB, so it takes a plain number such as 3000, and not 3Gi"
        return None

    def _limits_of(self, quota: ResourceQuota) -> Iterator[tuple[str, int]]:
        for key, (resource, factor) in self._keys.items():
            if key in quota.spec.hard:
                try:
                    yield resource, int(parse_quantity(quota.spec.hard[key]) * factor)
                except ValueError:  # the API server has checked all but its size
                    yield resource, _UNLIMITED


def standing_of(pod: Pod) -> Standing:
    best_effort = not (pod.limits_or_requests["cpu"] or pod.limits_or_requests["memory"])
    scopes = {
        "NotTerminating" if pod.active_deadline_seconds is None else "Terminating",
        "BestEffort" if best_effort else "NotBestEffort",
    }
    if any(each.get("namespaces") or "namespaceSelector" in each for each in _affinity_terms(pod)):
        scopes.add("CrossNamespacePodAffinity")
    return Standing(pod.priority_class_name, frozenset(scopes))


def _affinity_terms(pod: Pod) -> Iterable[dict[str, object]]:
    for kind in "podAffinity", "podAntiAffinity":
        terms = pod.spec.affinity.get(kind) or {}
        yield from terms.get("requiredDuringSchedulingIgnoredDuringExecution") or ()
        for weighted in terms.get("preferredDuringSchedulingIgnoredDuringExecution") or ():
            yield weighted.get("podAffinityTerm") or {}
