"""The API server stores JSON up to 10,000 levels deep, in any object's managedFields for one.

A decoder cannot even skip that, and one such pod would fail the list that it is in.
"""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

_MAX_DEPTH = 100
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([{\[])|([}\]])', re.DOTALL)

T = TypeVar("T")


def at_any_depth(decode: Callable[[msgspec.Raw], T], data: bytes | msgspec.Raw) -> T:
    """If it is nested too deeply to decode, what lies beyond 100 levels reads as null."""
    try:
        return decode(msgspec.Raw(data))
    except RecursionError:
        return decode(msgspec.Raw(_pruned(bytes(data))))


def _pruned(data: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[1]:
            if depth == _MAX_DEPTH:
                kept += [data[start : token.start()], b"null"]
            depth += 1
        elif token[2]:
            depth -= 1
            if depth == _MAX_DEPTH:
                start = token.end()
    return b"".join([*kept, data[start:]])
