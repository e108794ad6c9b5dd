"""Collects a policy and SchedulingRules into the rules that a cluster would enforce."""

import re
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from extender._framework.args import Args
from extender._framework.document import Mistake
from extender._framework.policy import (
    MAX_RULES,
    InForce,
    Policy,
    PolicyError,
    RuleSpec,
    all_in_force,
    documents_of,
    none_in_force,
    parse_document,
    parse_policy,
)
from extender._framework.registry import Registry
from extender._framework.validation import find_mistakes
from extender._model.text import printable
from extender._plan.scheduling_rule import KIND, parse_rule
from extender._plan.stored import POLICY_KEY

_GROUP = "kube-extender."
_SUBDOMAIN = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$(?!\n)"


class _Metadata(msgspec.Struct):
    name: str


class _RuleObject(Args):
    api_version: Literal["kube-extender.dev/v1"]
    kind: Literal["SchedulingRule"]
    metadata: _Metadata
    spec: dict[Any, Any]
    status: Any = None


class RuleSet:
    """Each method raises PolicyError with every mistake in what it was given."""

    def __init__(self, registry: Registry, in_force: InForce = none_in_force) -> None:
        self.objects: dict[str, RuleSpec] = {}
        self._policy: Policy | None = None
        self._registry, self._in_force = registry, in_force

    @property
    def rules(self) -> Policy:
        return *(self._policy or ()), *(self.objects[name] for name in sorted(self.objects))

    @property
    def is_empty(self) -> bool:
        return self._policy is None and not self.objects

    def add_file(self, text: bytes) -> None:
        """Manifests of other kinds are passed over, as in a folder that a GitOps tool applies."""
        mistakes: list[str] = []
        for document, slips in documents_of(text):
            if is_manifest := _is_manifest(document):  # a policy locates its own slips
                duplicates = (each for each in slips if not each.tolerable)
                mistakes += [printable(f"{each.path[-1]}: {each.problem}") for each in duplicates]
            for item in _items(document):
                try:
                    self._add_document(item, [] if is_manifest else slips)
                except PolicyError as error:
                    mistakes += error.mistakes
        if mistakes:
            raise PolicyError(*mistakes)

    def add_object(self, manifest: dict[str, Any], *, is_in_force: bool = False) -> None:
        if mistakes := find_mistakes(manifest, _RuleObject):
            metadata = manifest.get("metadata")
            name = metadata.get("name") if isinstance(metadata, dict) else None
            subject = f"rule {name!r}" if isinstance(name, str) else f"a {KIND}"
            places = ((subject, ".".join(map(str, m.path)), m.problem) for m in mistakes)
            raise PolicyError(*(printable(": ".join(filter(None, each))) for each in places))
        name = manifest["metadata"]["name"]
        if len(name) > 63 or not re.search(_SUBDOMAIN, name):
            advice = "use up to 63 of a-z and 0-9, with '-' or '.' between them"
            raise PolicyError(f"rule {name[:100]!r}: metadata.name: {advice}")
        in_force = all_in_force if is_in_force else self._in_force
        rule = parse_rule(name, manifest["spec"], self._registry, in_force)
        self._check_room([rule])
        self.objects[name] = rule

    def _add_document(self, document: Any, slips: list[Mistake]) -> None:
        if not _is_manifest(document):
            self._add_policy(parse_document(document, slips, self._registry, self._in_force))
        elif document["kind"] == KIND or str(document.get("apiVersion")).startswith(_GROUP):
            self.add_object(document)
        elif document["kind"] == "ConfigMap" and isinstance(document.get("data"), dict):
            text = str(document["data"].get(POLICY_KEY))
            if "kube-extender/" in text:
                self._add_policy(parse_policy(text, self._registry, self._in_force))

    def _add_policy(self, policy: Policy) -> None:
        if self._policy is not None:
            raise PolicyError("it has a second SchedulingPolicy, and a cluster has only one")
        self._check_room(policy)
        self._policy = policy

    def _check_room(self, added: Sequence[RuleSpec]) -> None:
        names = {rule.entry.name for rule in self.rules}
        if clashes := [rule.entry.name for rule in added if rule.entry.name in names]:
            raise PolicyError(*(f"rule {name!r}: another rule has this name" for name in clashes))
        if len(names) + len(added) > MAX_RULES:
            raise PolicyError(f"rule {added[-1].entry.name!r}: a plan can have {MAX_RULES} rules")


def _is_manifest(document: object) -> bool:
    """Whether it is a Kubernetes object. Anything else is meant as a policy, however misspelt."""
    if not isinstance(document, dict) or not isinstance(kind := document.get("kind"), str):
        return False
    ours = str(document.get("apiVersion", "kube-extender/")).startswith("kube-extender/")
    return kind == KIND or (kind != "SchedulingPolicy" and not ours)


def _items(document: Any) -> list[Any]:
    """A List, as `kubectl get -o yaml` prints one, stands for its items."""
    is_list = _is_manifest(document) and document["kind"] in ("List", f"{KIND}List")
    return items if is_list and isinstance(items := document.get("items"), list) else [document]
