"""The policy: which plugins are in force, on which pods and nodes, and how strictly."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from extender._framework.args import Args, Duration
from extender._framework.document import MAX_BYTES, DocumentError, Mistake, read_documents
from extender._framework.feeds import build_with_feeds
from extender._framework.meaning import meaningless
from extender._framework.plugin import Plugin, overrides
from extender._framework.registry import PluginClass, Registry, args_type
from extender._framework.validation import convert, find_mistakes, unknown
from extender._model.selector import LabelSelector
from extender._model.text import printable
from extender._telemetry.logs import describe

DEFAULT_POLICY = """\
apiVersion: kube-extender/v1
kind: SchedulingPolicy
rules:
- name: fit
  plugin: ResourceFit
"""

# A rule's name goes into reasons and metric labels.
_NAME = r"^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$(?!\n)"
MAX_RULES = 100  # in one plan, SchedulingRules included
_MAKING_ROOM = "preempt", "scaleUp", "move", "repair"

Mode = Literal["enforce", "prefer", "audit"]


class Match(Args, omit_defaults=True):
    pod_selector: LabelSelector | None = None
    namespace_selector: LabelSelector | None = None
    node_selector: LabelSelector | None = None


class RuleEntry(Args, omit_defaults=True):
    name: Annotated[str, Meta(pattern=_NAME)]
    plugin: str
    mode: Mode = "enforce"
    weight: Annotated[int, Meta(ge=0, le=100)] | UnsetType = UNSET
    match: Match | None = None
    max_wait: Duration | None = None
    args: dict[str, Any] | None = None
    preempt: bool = False
    scale_up: bool = False
    move: bool = False
    repair: bool = False
    shortlist: Annotated[int, Meta(ge=1)] | None = None


class PolicyFile(Args):
    api_version: Literal["kube-extender/v1"]
    kind: Literal["SchedulingPolicy"]
    rules: Annotated[list[RuleEntry], Meta(max_length=MAX_RULES)]


@dataclass(frozen=True)
class RuleSpec:
    entry: RuleEntry
    plugin: PluginClass
    warnings: tuple[str, ...] = ()  # mistakes that are tolerated, because it is already in force

    @property
    def plugin_identity(self) -> object:
        """All that a plugin's state depends on."""
        return self.plugin, self.entry.args or {}, self.entry.match or Match()

    @property
    def weight(self) -> int:
        entry = self.entry
        if entry.weight is not UNSET:
            return entry.weight
        requested = entry.mode == "prefer" or entry.shortlist or "strategy" in (entry.args or ())
        return 1 if requested or not self.plugin.scores_on_request else 0

    @property
    def scores_nodes(self) -> bool:
        has_scores = self.entry.mode == "enforce" and overrides(self.plugin, "score")
        return self.weight > 0 and (has_scores or self.entry.mode == "prefer")

    @property
    def needs_all_nodes(self) -> bool:
        """Whether it chooses the best nodes, which a sample may lack."""
        picks = self.entry.mode == "enforce" and overrides(self.plugin, "picks_node")
        return picks or bool(self.entry.shortlist)

    @property
    def summary(self) -> tuple[str, str, str, int]:
        return self.entry.name, self.entry.plugin, self.entry.mode, self.weight

    def build_plugin(self) -> Any:
        return self.plugin(convert(self.entry.args or {}, args_type(self.plugin)))


Policy = tuple[RuleSpec, ...]
InForce = Callable[[RuleSpec], bool]


class PolicyError(ValueError):
    def __init__(self, *mistakes: str) -> None:
        super().__init__("; ".join(mistakes))
        self.mistakes = mistakes


def none_in_force(rule: RuleSpec) -> bool:
    """Take every rule for an edit."""
    return False


def all_in_force(rule: RuleSpec) -> bool:
    """Take every rule to be in force, as an upgrade must."""
    return True


def load_policy(path: Path, registry: Registry) -> Policy:
    return parse_policy(read_policy_file(path), registry)


def read_policy_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"it cannot be read: {error.strerror}") from error


def parse_policy(
    text: str | bytes, registry: Registry, in_force: InForce = none_in_force
) -> Policy:
    """Return the rules, or raise PolicyError with every mistake."""
    if len(documents := documents_of(text)) > 1:
        raise PolicyError(f"it has {len(documents)} YAML documents")
    return parse_document(*documents[0], registry, in_force)


def documents_of(text: str | bytes) -> list[tuple[Any, list[Mistake]]]:
    try:
        return read_documents(text)
    except DocumentError as error:
        raise PolicyError(printable(str(error))) from error


def parse_document(
    document: object, slips: list[Mistake], registry: Registry, in_force: InForce
) -> Policy:
    try:
        return _parse(document, slips, registry, in_force)
    except PolicyError:
        raise
    except Exception as error:  # odd scalars trip the libraries, and no edit may end the process
        raise PolicyError(printable(f"it is not valid YAML: {describe(error)}")) from error


def _parse(document: object, slips: list[Mistake], registry: Registry, in_force: InForce) -> Policy:
    mistakes = [each for each in slips if not each.tolerable] + find_mistakes(document, PolicyFile)
    rules = document.get("rules") if isinstance(document, dict) else None
    entries = dict(enumerate(rules[:MAX_RULES])) if isinstance(rules, list) else {}
    names: list[object] = []
    policy = []
    for index, entry in entries.items():
        if not isinstance(entry, dict):
            continue
        path = "rules", index
        if (name := entry.get("name")) is not None and name in names:
            mistakes.append(Mistake((*path, "name"), "another rule has this name"))
        names.append(name)
        mistakes += _plugin_mistakes(entry, registry, path) + _conflicts(entry, registry, path)
        if not any(each.path[:2] == path for each in mistakes):
            rule = RuleSpec(convert(entry, RuleEntry), registry[entry["plugin"]])
            doubts = _doubts(rule, entry, path, slips)
            policy.append(replace(rule, warnings=tuple(_locate(d, entries) for d in doubts)))
            mistakes += [] if in_force(policy[-1]) else doubts
    if mistakes:
        mistakes.sort(key=lambda each: [step for step in each.path[1:2] if isinstance(step, int)])
        raise PolicyError(*(_locate(mistake, entries) for mistake in mistakes))
    return tuple(policy)


def _doubts(
    rule: RuleSpec, entry: dict[Any, Any], path: tuple[str, int], slips: list[Mistake]
) -> list[Mistake]:
    """What is wrong with a rule that would work all the same."""
    args = convert(rule.entry.args or {}, args_type(rule.plugin))
    found = meaningless(entry, rule.plugin, args, rule.weight)
    doubts = [Mistake((*path, *each.path), each.problem) for each in found]
    explained = {each.path for each in doubts}
    return doubts + [each for each in slips if each.path[:2] == path and each.path not in explained]


def _conflicts(entry: dict[Any, Any], registry: Registry, path: tuple[str, int]) -> list[Mistake]:
    """Fields that are valid by themselves, but not with this mode or this plugin."""
    mode, name = entry.get("mode", "enforce"), entry.get("plugin")
    plugin = registry.get(name, Plugin) if isinstance(name, str) else Plugin
    allocates = overrides(plugin, "allocate")
    cannot_bend = f"{name} allocates, so it cannot let through a pod that does not fit"
    passes = f"{name} refuses for passing conditions, and"
    conflicts = [
        *((key, mode in ("prefer", "audit"), "needs mode: enforce") for key in _MAKING_ROOM),
        ("shortlist", mode == "audit", "would change placements, which mode: audit must not"),
        ("preempt", plugin.transient, f"{passes} evicts nobody"),
        ("move", plugin.transient, f"{passes} moves nobody"),
        ("repair", plugin.transient, f"{passes} moves nobody"),
        ("mode", allocates and mode == "prefer", cannot_bend),
        ("maxWait", allocates, cannot_bend),
    ]
    return [Mistake((*path, key), why) for key, found, why in conflicts if found and entry.get(key)]


def _plugin_mistakes(
    entry: dict[Any, Any], registry: Registry, path: tuple[str, int]
) -> list[Mistake]:
    name, args = entry.get("plugin"), entry.get("args") or {}
    if not isinstance(name, str):
        return []
    if name not in registry:
        return [Mistake((*path, "plugin"), unknown("plugin", name, registry))]
    if not isinstance(args, dict):
        return []
    if mistakes := find_mistakes(args, args_type(registry[name]), (*path, "args")):
        return mistakes
    try:  # a trial, so that a policy whose plugin cannot start never becomes the plan
        build_with_feeds(lambda: registry[name](convert(args, args_type(registry[name]))))
    except (Exception, SystemExit) as error:
        return [Mistake((*path, "plugin"), f"{name} failed to start: {describe(error)}")]
    return []


def _locate(mistake: Mistake, entries: dict[int, Any]) -> str:
    path, place = mistake.path, []
    problem = mistake.problem
    if len(path) > 1 and path[0] == "rules" and isinstance(path[1], int):
        entry = entries.get(path[1])
        name = entry.get("name") if isinstance(entry, dict) else None
        named = isinstance(name, str) and re.search(_NAME, name)
        place, path = [f"rule {name!r}" if named else f"rule {path[1] + 1}"], path[2:]
        if path == ("name",) and "regex" in problem:
            problem = "use up to 63 ASCII letters and digits, with '-', '_' or '.' between them"
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return printable(": ".join(filter(None, [*place, field.lstrip(".")[:200], problem])))
