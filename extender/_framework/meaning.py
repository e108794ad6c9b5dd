"""Finds what is valid by its type in a rule, but cannot mean what it says.

Earlier releases accepted these. So they reject an edit, and only warn of a rule that is in force.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from extender._framework.args import Args
from extender._framework.document import Mistake
from extender._framework.labels import Kind, selector_mistakes
from extender._framework.plugin import overrides
from extender._framework.registry import PluginClass
from extender._framework.validation import convert
from extender._model.duration import parse_duration
from extender._model.selector import LabelSelector

_SELECTORS: dict[str, Kind] = {
    "podSelector": "pod",
    "namespaceSelector": "namespace",
    "nodeSelector": "node",
}


def meaningless(
    entry: Mapping[str, Any], plugin: PluginClass, args: Args, weight: int
) -> Iterator[Mistake]:
    """`entry` is a valid rule, as it was written."""
    yield from _in_match(entry.get("match") or {})
    for field, problem in _idle_fields(entry, plugin, weight):
        yield Mistake((field,), problem)
    if not (weight or entry.get("shortlist") or entry.get("mode") == "audit"):
        for name in sorted(args.only_for_scores.intersection(entry.get("args") or ())):
            yield Mistake(("args", name), "it only affects scores; give the rule a weight above 0")
    for field, problem in args.find_mistakes():
        yield Mistake(("args", field), problem)


def _in_match(match: Mapping[str, Any]) -> Iterator[Mistake]:
    for field, written in match.items():
        kind = _SELECTORS[field]
        if written is None:
            problem = (
                f"it has nothing under it, so it selects every {kind}; fill it in or remove it"
            )
            yield Mistake(("match", field), problem)
        else:
            for each in selector_mistakes(convert(written, LabelSelector), kind):
                yield Mistake(("match", field, *each.path), each.problem)


def _idle_fields(
    entry: Mapping[str, Any], plugin: PluginClass, weight: int
) -> Iterator[tuple[str, str]]:
    """A rule in audit may have what only counts once it is enforced."""
    mode, max_wait = entry.get("mode", "enforce"), entry.get("maxWait")
    if mode == "prefer" and not (weight or entry.get("shortlist")):
        yield "weight", "at 0, a rule of mode: prefer does nothing; mode: audit sets a rule aside"
    if mode == "prefer" and max_wait:
        yield "maxWait", "no pod waits for a rule of mode: prefer"
    elif max_wait and parse_duration(max_wait) < 1:
        yield "maxWait", f"every pod is overdue after {max_wait}; minutes are written as in 10m"
    if mode == "enforce" and not overrides(plugin, "score"):
        for field in "weight", "shortlist":
            if entry.get(field):
                yield field, f"{plugin.__name__} gives no score, except with mode: prefer"
