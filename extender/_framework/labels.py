"""Finds labels and selectors that no object can satisfy, which would switch a rule off."""

import re
import reprlib
from collections.abc import Iterator
from typing import Literal

from extender._framework.document import Mistake
from extender._model.selector import LabelSelector, Requirement

Kind = Literal["pod", "node", "namespace"]

_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"((?=[^/]{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_NAME}")
_FIELD = re.compile(
    r"metadata\.(name|namespace|uid|(labels|annotations|ownerReferences)\b.*)"
    r"|spec\.(node|scheduler|serviceAccount|priorityClass)Name"
)
_RESERVED = re.compile(r"(?!beta\.)([a-z]+\.)?(kubernetes|k8s)\.io")

# Kubernetes' own labels, with the one kind of object that has each before a pod is scheduled.
_WELL_KNOWN: dict[str, Kind | None] = {
    "kubernetes.io/hostname": "node",
    "topology.kubernetes.io/zone": "node",
    "topology.kubernetes.io/region": "node",
    "node.kubernetes.io/instance-type": "node",
    "kubernetes.io/metadata.name": "namespace",
    "pod-template-hash": "pod",
    "controller-revision-hash": "pod",
    "app.kubernetes.io/name": None,
    "app.kubernetes.io/instance": None,
    "app.kubernetes.io/component": None,
    "app.kubernetes.io/part-of": None,
}
_MOVED = {key.partition("/")[2]: key for key, kind in _WELL_KNOWN.items() if kind == "node"}


def label_key_mistake(key: str, kind: Kind) -> str | None:
    """Why no object of this kind has a label with this key, or None if one may."""
    shown = _show(key)
    if _FIELD.fullmatch(key):
        hint = "; a namespace's name is its label kubernetes.io/metadata.name"
        is_namespace = key == "metadata.namespace" or kind == "namespace"
        return f"{shown} is a field, not a label{hint if is_namespace else ''}"
    if key in _WELL_KNOWN:
        owner = _WELL_KNOWN[key] or kind
        return None if owner == kind else f"{shown} is a label of {owner}s, not of {kind}s"
    if meant := _misspelt(key, kind):
        return f"unknown label {shown}; did you mean {meant!r}?"
    if not _KEY.fullmatch(key):
        return f"{shown} cannot be a label's key: {_cause(key)}"
    return None


def selector_mistakes(selector: LabelSelector, kind: Kind) -> Iterator[Mistake]:
    terms: list[tuple[tuple[str | int, ...], Requirement]] = [
        (("matchLabels", key), Requirement(key, "In", (value,)))
        for key, value in selector.match_labels.items()
    ]
    terms += [(("matchExpressions", i), each) for i, each in enumerate(selector.match_expressions)]
    by_key: dict[str, list[Requirement]] = {}
    for path, term in terms:
        by_key.setdefault(term.key, []).append(term)
        if problem := label_key_mistake(term.key, kind):
            yield Mistake(path, problem)
        for value in term.values:
            if value and not re.fullmatch(_NAME, value):
                yield Mistake(path, f"{_show(value)} cannot be a label's value: {_cause(value)}")
    for key, together in by_key.items():
        if _contradict(together):
            problem = f"it selects nothing, as no {kind} can meet all its terms on {_show(key)}"
            yield Mistake((), problem)


def _contradict(terms: list[Requirement]) -> bool:
    operators = {term.operator for term in terms}
    if "DoesNotExist" in operators:
        return bool(operators & {"In", "Exists"})
    allowed = [set(term.values) for term in terms if term.operator == "In"]
    barred = {value for term in terms if term.operator == "NotIn" for value in term.values}
    return bool(allowed) and not set.intersection(*allowed) - barred


def _misspelt(key: str, kind: Kind) -> str | None:
    prefix, _, name = key.partition("/")
    if kind == "node" and name in _MOVED and _RESERVED.fullmatch(prefix):
        return _MOVED[name]
    return next((known for known in _WELL_KNOWN if _one_slip_apart(key.lower(), known)), None)


def _one_slip_apart(typed: str, known: str) -> bool:
    """By a character that is added, dropped, replaced or swapped with the next, if by anything."""
    pairs = enumerate(zip(typed, known, strict=False))
    at = next((i for i, (a, b) in pairs if a != b), min(len(typed), len(known)))
    a, b = typed[at:], known[at:]
    return a[1:] in (b, b[1:]) or a == b[1:] or a == b[1::-1] + b[2:]


def _cause(text: str) -> str:
    if re.search(r"\$[{(A-Z]|\{\{|<.+>", text):
        return "it looks like a placeholder that was not filled in"
    if re.search(r"[*?^$\[]", text):
        return "there are no patterns; list the values under matchExpressions, or use Exists"
    if re.search(r"[,|]", text):
        return "write several as a list, which a selector takes under matchExpressions"
    if text.startswith("!"):
        return "to exclude it, use NotIn or DoesNotExist under matchExpressions"
    return "use up to 63 ASCII letters and digits, with '-', '_' or '.' between them"


def _show(text: str) -> str:
    return repr(text) if len(text) <= 100 else reprlib.repr(text)
