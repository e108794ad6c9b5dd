"""Reads a policy's YAML within stated limits, noticing what a YAML loader lets pass."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from extender._telemetry.logs import describe

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000  # with aliases expanded


class DocumentError(Exception):
    pass


class Mistake(NamedTuple):
    path: tuple[str | int, ...]
    problem: str
    tolerable: bool = False  # in a rule that is already in force


def read_documents(text: str | bytes) -> list[tuple[Any, list[Mistake]]]:
    """Return each document, with the mistakes that only its text shows."""
    if len(text) > MAX_BYTES:
        raise DocumentError(f"it is larger than {MAX_BYTES // 1024} KiB")
    try:
        _check_limits(text)
        trees = [t for t in yaml.compose_all(text, yaml.CSafeLoader) if t.value != ""]
        if not trees:
            raise DocumentError("it is empty")
        slips = [list(_slips(tree, ())) for tree in trees]  # before merge keys apply
        documents = map(yaml.CSafeLoader("").construct_document, trees)
        return list(zip(documents, slips, strict=True))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise DocumentError(f"it is not valid YAML: {place}{error.problem}") from error
    except yaml.YAMLError as error:
        raise DocumentError(f"it is not valid YAML: {' '.join(str(error).split())}") from error
    except DocumentError:
        raise
    except Exception as error:  # odd scalars trip the library
        raise DocumentError(f"it is not valid YAML: {describe(error)}") from error


def _check_limits(text: str | bytes) -> None:
    """Work on the event stream, where nothing has been built or expanded yet."""
    values = 0
    anchored: dict[str | None, tuple[int, int]] = {}  # the size and height of each
    opened: list[tuple[str | None, int]] = []  # anchor, and the values before it
    heights = [0]
    for event in yaml.parse(text, yaml.CSafeLoader):
        size = height = 0
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                raise DocumentError(f"the alias *{event.anchor} is undefined or contains itself")
            size, height = anchored[event.anchor]
        elif isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // 64  # so that aliases cannot multiply a long text
            anchored[event.anchor] = size, 0
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            heights.append(0)
            size = 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), height = opened.pop(), heights.pop() + 1
            anchored[anchor] = values - before, height
        values += size
        heights[-1] = max(heights[-1], height)
        if len(opened) + height > MAX_DEPTH:
            raise DocumentError(f"it is nested more than {MAX_DEPTH} levels deep")
        if values > MAX_VALUES:
            raise DocumentError(f"it has more than {MAX_VALUES:,} values, with aliases expanded")


def _slips(tree: yaml.Node, path: tuple[str | int, ...]) -> Iterator[Mistake]:
    if isinstance(tree, yaml.SequenceNode):
        for index, item in enumerate(tree.value):
            yield from _slips(item, (*path, index))
    elif isinstance(tree, yaml.MappingNode):
        seen: Counter[str] = Counter()
        for key, value in tree.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else "?"
            seen[name] += 1
            if seen[name] > 1:
                yield Mistake((*path, name), f"duplicate key on line {key.start_mark.line + 1}")
            yield from _slips(value, (*path, name))
    elif tree.tag.endswith(":null") and not tree.value and path[-1:] != ("args",):
        yield Mistake(path, "it has nothing under it; fill it in or remove it", tolerable=True)
    elif tree.tag.endswith((":int", ":float")) and re.search(r"^[-+]?0[0-9]+$|:", tree.value):
        base = 60 if ":" in tree.value else 8
        yield Mistake(path, f"YAML reads {tree.value[:20]} in base {base}", tolerable=True)
