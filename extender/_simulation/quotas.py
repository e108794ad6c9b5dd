"""Stands in for ResourceQuota admission, which charges nothing for a dry run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from extender._manifests import Manifest
from extender._model.pod import decode_pod
from extender._model.resources import amounts
from extender._model.selector import matches_expression
from extender._model.wire import Quantities, Wire
from extender._simulation.admission import Refusal
from extender._simulation.errors import Notes, SimulationError
from extender._simulation.kinds import key_of

_NATIVE = "cpu", "memory", "ephemeral-storage"
_MANDATORY = "cpu", "memory"  # a quota on one of these makes every container name it

_Charge = tuple[str, str]  # "requests", "limits" or "count", and a resource


class _Scope(Wire):
    scope_name: str
    operator: str = "Exists"
    values: list[str] | None = None


class _Selector(Wire):
    match_expressions: list[_Scope] | None = None


class _Spec(Wire):
    hard: Quantities | None = None
    scopes: list[str] | None = None
    scope_selector: _Selector | None = None


@dataclass
class _Quota:
    name: str
    scopes: list[_Scope]
    hard: dict[str, tuple[_Charge, int]]  # by the name that the quota uses
    used: Counter[_Charge] = field(default_factory=Counter)


class Quotas:
    def __init__(self, manifests: Iterable[Manifest], notes: Notes) -> None:
        self._quotas: dict[str, list[_Quota]] = defaultdict(list)
        for manifest in manifests:
            try:
                spec = msgspec.convert(manifest.get("spec") or {}, _Spec)
                hard = dict(_limits_on_pods(spec.hard or {}))
            except ValueError as error:
                raise SimulationError(f"ResourceQuota {key_of(manifest)}: {error}") from error
            if any(n.endswith(("requests.storage", "claims", "/devices")) for n in spec.hard or ()):
                effect = "not applied, so a claim that would exceed one counts as made"
                notes.add("Quotas on claims", effect, key_of(manifest))
            selected = spec.scope_selector and spec.scope_selector.match_expressions
            scopes = [*map(_Scope, spec.scopes or ()), *(selected or ())]
            metadata = manifest["metadata"]
            self._quotas[metadata["namespace"]].append(_Quota(metadata["name"], scopes, hard))

    def count(self, pods: Iterable[Manifest]) -> None:
        """Those that exist, whether or not there is room for them."""
        for pod in pods:
            for quota in self._covering(pod):
                quota.used.update(_usage(pod))

    def charge(self, pod: Manifest) -> Refusal | None:
        for quota in self._covering(pod):
            usage = _usage(pod)
            for name, (charge, limit) in quota.hard.items():
                if _omits(pod["spec"], charge):
                    return Refusal(f"quota {quota.name} needs every container to give {name}")
                if usage[charge] and quota.used[charge] + usage[charge] > limit:
                    return Refusal(f"it would exceed {name} of quota {quota.name}")
        self.count([pod])
        return None

    def _covering(self, pod: Manifest) -> list[_Quota]:
        quotas = self._quotas.get(pod["metadata"]["namespace"], ())
        return [each for each in quotas if all(_in_scope(pod["spec"], s) for s in each.scopes)]


def _limits_on_pods(hard: Quantities) -> Iterator[tuple[str, tuple[_Charge, int]]]:
    for name, quantity in hard.items():
        side, _, resource = name.partition(".")
        if name in ("pods", "count/pods"):
            side, resource = "count", "pods"
        elif name in _NATIVE or name.startswith("hugepages-"):
            side, resource = "requests", name
        elif side != "requests" and not (side == "limits" and resource in _NATIVE):
            continue
        yield name, ((side, resource), amounts({resource: quantity}).get(resource, 0))


def _usage(manifest: Manifest) -> Counter[_Charge]:
    pod = decode_pod(msgspec.json.encode(manifest))
    usage = Counter({("requests", name): amount for name, amount in pod.requests.items()})
    usage.update({("limits", name): amount for name, amount in pod.limits.items()})
    usage["count", "pods"] = 1
    return usage


def _resources(spec: Manifest) -> list[Manifest]:
    if spec.get("resources"):  # those of the whole pod
        return [spec["resources"]]
    containers = *spec["containers"], *spec.get("initContainers", ())
    return [each.get("resources", {}) for each in containers]


def _omits(spec: Manifest, charge: _Charge) -> bool:
    side, resource = charge
    if resource not in _MANDATORY or spec.get("resources"):
        return False
    return any(resource not in each.get(side, {}) for each in _resources(spec))


def _in_scope(spec: Manifest, scope: _Scope) -> bool:
    name = scope.scope_name.removeprefix("Not")
    if name == "PriorityClass":
        has = {name: spec["priorityClassName"]} if spec.get("priorityClassName") else {}
        test = {"key": name, "operator": scope.operator, "values": scope.values or []}
        return matches_expression(test, has)
    if name == "Terminating":
        holds = "activeDeadlineSeconds" in spec
    elif name == "BestEffort":
        given = (amounts(r.get(side)) for r in _resources(spec) for side in ("requests", "limits"))
        holds = not any(each.get(resource) for each in given for resource in _MANDATORY)
    elif name == "CrossNamespacePodAffinity":
        holds = any("namespaces" in t or "namespaceSelector" in t for t in _affinity_terms(spec))
    else:
        return False
    return holds == (name == scope.scope_name)


def _affinity_terms(spec: Manifest) -> Iterator[Manifest]:
    for kind in "podAffinity", "podAntiAffinity":
        for terms in spec.get("affinity", {}).get(kind, {}).values():
            yield from (term.get("podAffinityTerm", term) for term in terms)
