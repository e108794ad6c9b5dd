"""Catches a misspelt resource, which would otherwise switch its limit off without a word."""

import difflib
from collections.abc import Iterable

_NATIVE = ("cpu", "memory", "ephemeral-storage", "pods")


def check_resource_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in _NATIVE and "/" not in name and not name.startswith("hugepages-"):
            close = difflib.get_close_matches(name[:100].lower(), _NATIVE, n=1)
            hint = f"did you mean {close[0]!r}?" if close else "an extended one has a domain"
            raise ValueError(f"unknown resource {name[:100]!r}; {hint}")
