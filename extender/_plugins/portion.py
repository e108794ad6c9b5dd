"""A part of a node's allocatable amount, as an argument."""

import re
from fractions import Fraction

from extender import parse_quantity


class Portion:
    """Written as a percentage such as 10%, or a quantity such as 2Gi."""

    def __init__(self, text: str | float) -> None:
        self._text = str(text).strip()
        self._relative = str(text).endswith("%")
        if not self._relative:
            self._value = Fraction(parse_quantity(text))
        elif re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,6})?%", str(text)):
            self._value = Fraction(str(text)[:-1]) / 100
        else:
            raise ValueError("expected a percentage such as 10%")
        if self._value < 0 or (self._relative and self._value > 1):
            raise ValueError("expected 0% to 100%, or a quantity that is not negative")

    def of(self, resource: str, allocatable: int) -> int:
        scale = allocatable if self._relative else 1000 if resource == "cpu" else 1
        return -(-scale * self._value.numerator // self._value.denominator)

    def mistake(self, resource: str) -> str | None:
        """Why this amount of the resource cannot be meant. Mostly, its unit is wrong or missing."""
        text, value = self._text, self._value
        if self._relative or not value:
            return None
        if resource == "cpu":
            if text[-1].isdigit() and value >= 10:
                meant, cores = f"{text}%" if value < 100 else f"{text}m", self.of(resource, 0)
                return f"{text} is whole cores; write {meant}, or {cores}m for that many"
            if text[-1] in "kKMGTPEinu":
                return f"{text} is no amount of cpu; write millicores, as in 500m"
        elif resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
            if text.endswith("m"):
                return f"{text} is thousandths of a byte; did you mean {text[:-1]}Mi?"
            if value < 2**20 and text[-1].isdigit():
                return f"{text} is in bytes; give a unit as in 512Mi, or a percentage as in 10%"
        elif value.denominator != 1:
            return f"{text} is not a whole number; a part of a node's is written as in 10%"
        return None

    def ceiling_mistake(self, resource: str) -> str | None:
        """The same for a threshold, which nearly every node would be above."""
        if self._value <= (Fraction(1, 100) if self._relative else 0):
            return f"nearly every node is above {self._text}; four fifths are written 80%"
        if resource == "cpu" and self._text[-1].isdigit() and self._value < 1:
            share, millicores = float(self._value * 100), self.of(resource, 0)
            return f"{self._text} is part of one core; write {share:g}%, or {millicores}m for that"
        return self.mistake(resource)
