"""Standard label selectors."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec

_INTEGER = re.compile(r"[+-]?[0-9]{1,63}")  # Python alone would also take 1_000


class Requirement(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if (self.operator in ("In", "NotIn")) != bool(self.values):
            raise ValueError(f"{self.operator} {'takes no' if self.values else 'needs'} values")


class LabelSelector(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """An empty selector matches everything."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and (
            not self.match_expressions
            or all(_holds(labels.get(r.key), r.operator, r.values) for r in self.match_expressions)
        )


def matches_selector(selector: Mapping[str, Any] | None, labels: Mapping[str, str]) -> bool:
    """For a label selector as the API has it. None matches nothing."""
    return (
        selector is not None
        and (selector.get("matchLabels") or {}).items() <= labels.items()
        and all(matches_expression(e, labels) for e in selector.get("matchExpressions") or ())
    )


def matches_expression(expression: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    value = labels.get(expression.get("key", ""))
    return _holds(value, expression.get("operator", ""), expression.get("values") or ())


def _holds(value: str | None, operator: str, values: Sequence[str]) -> bool:
    match operator:
        case "In" | "NotIn":
            return (value in values) == (operator == "In")
        case "Exists" | "DoesNotExist":
            return (value is not None) == (operator == "Exists")
    numbers = [int(each) for each in (value or "", *values) if _INTEGER.fullmatch(each)]
    if len(values) != 1 or len(numbers) != 2 or max(numbers) >= 2**63:
        return False
    return numbers[0] > numbers[1] if operator == "Gt" else numbers[0] < numbers[1]
