"""Typed arguments for plugins."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any, ClassVar, Self

import msgspec

from extender._model.duration import parse_duration
from extender._model.quantity import parse_quantity


class Args(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    """A rule's `args`. The field `max_gib` is written `maxGib` in the policy.

    A field may have any type that msgspec can validate, or a class that is built from the
    policy's value and raises ValueError, as Duration and Quantity are. Checks across fields go in
    `__post_init__`.
    """

    only_for_scores: ClassVar[frozenset[str]] = frozenset()
    """The fields, as the policy writes them, that are a mistake in a rule that does not score."""

    def find_mistakes(self) -> Iterable[tuple[str, str]]:
        """Each field whose value works but cannot be meant, with the cause.

        These reject an edit. A rule that is in force stays, with a warning, so this is the place
        for a check that is added once the plugin is in use.
        """
        return ()


class Duration(float):
    """Seconds, written as 30s, 5m or 1h30m. Always positive."""

    def __new__(cls, text: str) -> Self:
        if (seconds := parse_duration(str(text))) <= 0:
            raise ValueError("the duration must be above zero")
        return super().__new__(cls, seconds)

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (f"{float(self):f}s",)


class Quantity(Decimal):
    """An exact number, written as 250m or 4Gi."""

    def __new__(cls, text: str | float) -> Self:
        return super().__new__(cls, parse_quantity(text))
