"""A part of a node's allocatable amount, as an argument."""

import re
from fractions import Fraction

from extender import parse_quantity


class Portion:
    """Written as a percentage such as 10%, or a quantity such as 2Gi."""

    def __init__(self, text: str | float) -> None:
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
