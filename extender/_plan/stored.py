"""A plan as its ConfigMap stores it.

Format 1 is the text of the policy. Format 2 adds SchedulingRules, and is written only while there
are some: a replica that does not follow them knows by the format to leave the plan alone.
"""

from dataclasses import dataclass
from typing import Any

import msgspec

from extender._framework.policy import Policy, PolicyError, all_in_force, parse_policy
from extender._framework.registry import Registry
from extender._model.config_map import ConfigMap
from extender._model.wire import DECODE_ERRORS
from extender._plan.scheduling_rule import parse_rule

POLICY_KEY = "policy.yaml"
POLICY_ONLY, WITH_OBJECTS = "1", "2"
STAYS = "it stays in force, but its next edit must correct this"
_OBJECTS_KEY = "schedulingrules.json"


class Revision(msgspec.Struct, frozen=True):
    """One generation of a SchedulingRule."""

    name: str
    uid: str
    generation: int
    spec: Any


@dataclass(frozen=True)
class Content:
    policy_text: str
    objects: tuple[Revision, ...] = ()  # in name order

    @classmethod
    def of(cls, plan: ConfigMap) -> "Content":
        found, text = plan.data.get("format"), plan.data.get(POLICY_KEY, "")
        if found not in (POLICY_ONLY, WITH_OBJECTS):
            raise PolicyError(f"its format is {found!r}, and this release reads '1' and '2'")
        if not version_of(plan):
            raise PolicyError("its version is not a positive number")
        if found == POLICY_ONLY:
            return cls(text)
        try:
            stored = plan.data.get(_OBJECTS_KEY, "")
            return cls(text, msgspec.json.decode(stored, type=tuple[Revision, ...]))
        except DECODE_ERRORS as error:
            raise PolicyError(
                f"its format is {found!r}, but {_OBJECTS_KEY} is missing or damaged: {error}"
            ) from error

    def data(self, version: int) -> dict[str, str]:
        data = {"format": POLICY_ONLY, "version": str(version), POLICY_KEY: self.policy_text}
        if self.objects:
            data["format"] = WITH_OBJECTS
            data[_OBJECTS_KEY] = msgspec.json.encode(self.objects).decode()
        return data

    def parse(self, registry: Registry) -> Policy:
        added = (parse_rule(each.name, each.spec, registry, all_in_force) for each in self.objects)
        rules = (*parse_policy(self.policy_text, registry, all_in_force), *added)
        if len({rule.entry.name for rule in rules}) < len(rules):
            raise PolicyError("two of its rules have the same name")
        return rules


def version_of(plan: ConfigMap | None) -> int:
    text = plan.data.get("version", "") if plan else ""
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 19 else 0
