"""Catches a misspelt resource, which would otherwise switch its limit off without a word."""

import difflib
import re
from collections.abc import Iterable

from extender import label_key_mistake

_NATIVE = ("cpu", "memory", "ephemeral-storage", "pods")
_GPU = re.compile(r"(nvidia|amd)(\.\w+)?/gpus?", re.IGNORECASE)


def check_resource_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in _NATIVE and "/" not in name and not name.startswith("hugepages-"):
            close = difflib.get_close_matches(name[:100].lower(), _NATIVE, n=1)
            hint = f"did you mean {close[0]!r}?" if close else "an extended one has a domain"
            raise ValueError(f"unknown resource {name[:100]!r}; {hint}")


def resource_name_mistake(name: str) -> str | None:
    """Why no node lists a resource whose name has passed `check_resource_names`."""
    if name.startswith("hugepages-") and not re.fullmatch(r"hugepages-[0-9]+[KMG]i", name):
        return "huge pages are named by their size, as in hugepages-2Mi or hugepages-1Gi"
    if name.startswith(("requests.", "limits.")):
        return f"that is a quota's name; did you mean {name.partition('.')[2][:100]!r}?"
    if (gpu := _GPU.fullmatch(name)) and name != (meant := f"{gpu[1].lower()}.com/gpu"):
        return f"unknown resource; did you mean {meant!r}?"
    if "/" in name and label_key_mistake(name, "node"):  # the syntax is the same
        return "a resource is named in full, as in example.com/device, and without patterns"
    return None
