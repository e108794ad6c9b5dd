"""Reads the Kubernetes objects in a file: YAML or JSON, Lists or single documents."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

from extender._manifests import Manifest
from extender._simulation.errors import SimulationError

MAX_BYTES = 1 << 30
MAX_DEPTH = 100
MAX_ALIASED = 10_000_000  # the characters that aliases may add, which kubectl never prints

Trim = Callable[[Manifest], Manifest]

_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("true yes on", True), ("false no off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_NUMBER = re.compile(r"[-+]?(?:(0[0-7]{1,20})|([0-9]{1,30})|[0-9]{0,30}\.[0-9]{1,30})")
_SPACE = re.compile(r"\s*")


def read_objects(path: Path, trim: Trim = lambda mapping: mapping) -> Iterator[Manifest]:
    """Every mapping passes through `trim` as soon as it is read, so a dump is never held whole."""
    try:
        text = _text(path)
        parse = _json_documents if re.match(r'\s*(\[\s*)?\{\s*"', text) else _yaml_documents
        for document in parse(text, trim):
            yield from _objects(document)
    except OSError as error:
        raise SimulationError(f"{path}: it cannot be read: {error.strerror}") from error
    except UnicodeError as error:
        raise SimulationError(f"{path}: it is not text; is it compressed?") from error
    except json.JSONDecodeError as error:
        cut = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        problem = "it is cut off" if cut else f"it is not valid JSON: {error.msg}"
        raise SimulationError(f"{path}, line {error.lineno}: {problem}") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = f"it is not valid YAML, or is cut off: {error.problem}"
        raise SimulationError(f"{path}{line}: {problem}") from error
    except RecursionError as error:
        raise SimulationError(f"{path}: it is nested more than {MAX_DEPTH} levels deep") from error
    except (yaml.YAMLError, ValueError) as error:
        raise SimulationError(f"{path}: {' '.join(str(error).split())}") from error


def _text(path: Path) -> str:
    path = Path("/dev/stdin") if path == Path("-") else path
    too_large = ValueError(f"it is larger than {MAX_BYTES >> 30} GiB; split it by namespace")
    if path.stat().st_size > MAX_BYTES:
        raise too_large
    with path.open("rb") as file:
        if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:  # a pipe has no size
            raise too_large
    if not data:
        raise ValueError("it is empty")
    return data.decode(json.detect_encoding(data))


def _objects(document: Any, defaults: Manifest | None = None) -> Iterator[Manifest]:
    if document is None:  # as Helm prints for a template that is switched off
        return
    if isinstance(document, list):
        for item in document:
            yield from _objects(item, defaults)
        return
    if not isinstance(document, dict):
        raise ValueError("it holds something other than Kubernetes objects; print it with -o yaml")
    document = (defaults or {}) | document
    kind, api_version = document.get("kind"), document.get("apiVersion")
    if "items" in document and kind in (None, "L", "Li", "Lis"):  # kubectl prints the kind last
        raise ValueError("it is cut off: its list of items is not followed by 'kind: List'")
    if not (isinstance(kind, str) and isinstance(api_version, str)):
        raise ValueError("an object has no kind or apiVersion; is it cut off, or no manifest?")
    if kind.endswith("List") and "items" in document:
        # The API server's own lists, such as a PodList, name the kind only once.
        each = {"apiVersion": api_version, "kind": kind.removesuffix("List")}
        yield from _objects(document["items"], each if each["kind"] else None)
    else:
        yield document


def _json_documents(text: str, trim: Trim) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(object_hook=trim), 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        document, position = decoder.raw_decode(text, space.end())
        yield document


def _yaml_documents(text: str, trim: Trim) -> Iterator[Any]:
    return _YamlBuilder(text, trim).documents()


class _YamlBuilder:
    """Builds JSON's types from libyaml's events.

    PyYAML's own loader takes several times as long and holds a tree of the whole List. It also
    turns timestamps into objects, and silently keeps only the last of two appended dumps.
    """

    def __init__(self, text: str, trim: Trim) -> None:
        self._next: Callable[[], Any] = yaml.CSafeLoader(text).get_event
        self._trim = trim
        self._anchors: dict[str, tuple[Any, int]] = {}  # each with its size, aliases expanded
        self._aliased = 0

    def documents(self) -> Iterator[Any]:
        while event := self._next():
            if isinstance(event, yaml.MappingStartEvent):
                document: Manifest = {}
                for key, value in self._entries(1):
                    if key in document and key in ("apiVersion", "kind", "items"):
                        yield self._trim(document)  # `kubectl get ... >> dump.yaml` writes no ---
                        document = {}
                    document[key] = value
                yield self._trim(document)
            elif isinstance(event, yaml.NodeEvent):
                yield self._value(event, 0)

    def _value(self, event: Any, depth: int) -> Any:
        kind, aliased = type(event), self._aliased
        last, value = event, None
        if kind is yaml.ScalarEvent:
            value = _resolve(event.value) if event.implicit[0] else event.value
        elif kind is yaml.AliasEvent:
            return self._alias(event.anchor)
        elif depth == MAX_DEPTH:
            raise RecursionError
        elif kind is yaml.MappingStartEvent:
            value = self._trim(_merged(dict(self._entries(depth + 1))))
            last = self._last
        else:
            value = []
            while type(last := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._value(last, depth + 1))
        if event.anchor:
            size = last.end_mark.index - event.start_mark.index + self._aliased - aliased
            self._anchors[event.anchor] = value, size
        return value

    def _entries(self, depth: int) -> Iterator[tuple[str, Any]]:
        while type(event := self._next()) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent:
                line = event.start_mark.line + 1
                raise ValueError(f"the key on line {line} is not text; is it a Helm template?")
            yield event.value, self._value(self._next(), depth)
        self._last = event

    def _alias(self, anchor: str) -> Any:
        if anchor not in self._anchors:
            raise ValueError(f"the alias *{anchor} is undefined or contains itself")
        value, size = self._anchors[anchor]
        self._aliased += size
        if self._aliased > MAX_ALIASED:
            raise ValueError(f"its aliases expand to more than {MAX_ALIASED:,} characters")
        return value


def _resolve(text: str) -> Any:
    if number := _NUMBER.fullmatch(text):
        return int(text, 8) if number[1] else int(text) if number[2] else float(text)
    return _WORDS.get(text, text)


def _merged(mapping: Manifest) -> Manifest:
    if (bases := mapping.pop("<<", None)) is not None:
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise ValueError("<< can merge only mappings")
            mapping = base | mapping
    return mapping
