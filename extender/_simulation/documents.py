"""Reads the Kubernetes objects in a file or a folder: YAML or JSON, Lists or single documents."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from extender._manifests import Manifest
from extender._simulation.errors import SimulationError

MAX_BYTES = 1 << 30
MAX_DEPTH = 100
MAX_ALIASED = 10_000_000  # the characters that aliases may add, which kubectl never prints

Trim = Callable[[Manifest], Manifest]
_Entry = tuple[str, Any, int]  # a key, its value and its line

_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("true yes on", True), ("false no off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_NUMBER = re.compile(r"[-+]?(?:(0[0-7]{1,20})|([0-9]{1,30})|[0-9]{0,30}\.[0-9]{1,30})")
_SPACE = re.compile(r"\s*")
_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[{}\n]')
_LOGS = re.compile(r"^==== START( logs for container \S+ of pod \S+ ====)", re.MULTILINE)
_NO_OBJECT = "it holds something other than Kubernetes objects; print it with -o yaml"
_SUFFIXES = ".yaml", ".yml", ".json"


class Located(dict[str, Any]):
    """A mapping that someone wrote. It knows the line of each key."""

    def __init__(self, entries: Iterable[_Entry]) -> None:
        self.lines: dict[str, int] = {}
        for key, value, line in entries:
            if key in self and self[key] != value:  # charts often repeat a label, to no effect
                raise _LineError(line, f"{key[:80]} was already given on line {self.lines[key]}")
            self[key], self.lines[key] = value, line


class _LineError(ValueError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def files_in(paths: Iterable[Path]) -> Iterator[Path]:
    """A folder stands for the manifests in it, at any depth, but for hidden ones."""
    for path in paths:
        if path == Path("-") or not path.is_dir():
            yield path
            continue
        for file in sorted(path.rglob("*")):
            hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
            if file.suffix.lower() in _SUFFIXES and not hidden and not file.is_dir():
                yield file


def read_objects(path: Path, trim: Trim | None = None) -> Iterator[Manifest]:
    """Every mapping passes through `trim` as soon as it is read, so a dump is never held whole.

    Without it, every mapping is `Located`.
    """
    try:
        text = _without_logs(_text(path))
        is_json = re.match(r'\s*(\[\s*)?\{\s*"', text)
        for document in _json_documents(text, trim) if is_json else _Yaml(text, trim).documents():
            yield from _objects(document)
    except OSError as error:
        raise SimulationError(f"{path}: it cannot be read: {error.strerror}") from error
    except _LineError as error:
        raise SimulationError(f"{path}, line {error.line}: {error}") from error
    except json.JSONDecodeError as error:
        problem = f"it is not valid JSON: {error.msg}"
        raise SimulationError(f"{path}, line {error.lineno}: {problem}") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SimulationError(f"{path}{line}: it is not valid YAML: {error.problem}") from error
    except yaml.reader.ReaderError as error:
        raise SimulationError(f"{path}: it is not text: {error.reason}") from error
    except RecursionError as error:
        raise SimulationError(f"{path}: it is nested more than {MAX_DEPTH} levels deep") from error
    except ValueError as error:
        raise SimulationError(f"{path}: {error}") from error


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
    return data.decode(json.detect_encoding(data), "replace")  # a log may hold any bytes


def _without_logs(text: str) -> str:
    """`kubectl cluster-info dump` prints each container's log between the lists."""
    kept, position = list[str](), 0
    while start := _LOGS.search(text, position):
        if (end := text.find(closing := f"==== END{start[1]}", start.end())) < 0:
            raise ValueError("it is cut off in the middle of a container's log")
        kept += text[position : start.start()], "\n" * text.count("\n", start.start(), end)
        position = end + len(closing)
    return "".join([*kept, text[position:]])


def _objects(document: Any, defaults: Manifest | None = None) -> Iterator[Manifest]:
    if document is None:  # as Helm prints for a template that is switched off
        return
    if isinstance(document, list):
        for item in document:
            yield from _objects(item, defaults)
        return
    if not isinstance(document, dict):
        raise ValueError(_NO_OBJECT)
    document |= (defaults or {}) | document
    kind, api_version = document.get("kind"), document.get("apiVersion")
    if "items" in document and not str(kind).endswith("List"):  # kubectl prints the kind last
        raise ValueError("it is cut off: its list of items is not followed by 'kind: List'")
    if not (isinstance(kind, str) and isinstance(api_version, str)):
        problem = "an object has no kind or apiVersion"
        if isinstance(document, Located) and document.lines:
            raise _LineError(min(document.lines.values()), problem)
        raise ValueError(problem)
    if "items" in document:
        # The API server's own lists, such as a PodList, name the kind only once.
        each = {"apiVersion": api_version, "kind": kind.removesuffix("List")}
        yield from _objects(document["items"], each if each["kind"] else None)
    else:
        yield document


def _json_documents(text: str, trim: Trim | None) -> Iterator[Any]:
    lines = _json_lines(text)

    def locate(pairs: list[tuple[str, Any]]) -> Located:
        return Located((*pair, line) for pair, line in zip(pairs, next(lines), strict=True))

    decoder = json.JSONDecoder(object_hook=trim, object_pairs_hook=None if trim else locate)
    position = 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        document, position = decoder.raw_decode(text, space.end())
        yield document


def _json_lines(text: str) -> Iterator[list[int]]:
    """The lines of each object's keys, in the order in which the decoder finishes the objects."""
    line, unfinished = 1, list[list[int]]()
    for token in _JSON_TOKEN.finditer(text):
        if token[0] == "{":
            unfinished.append([])
        elif token[0] == "}":
            yield unfinished.pop()
        elif token[2]:
            unfinished[-1].append(line)
        line += token[0].count("\n")


class _Yaml:
    """Builds JSON's types from libyaml's events.

    PyYAML's own loader takes several times as long and holds a tree of the whole List. It also
    turns timestamps into objects, and silently keeps only the last of two appended dumps.
    """

    def __init__(self, text: str, trim: Trim | None) -> None:
        self._next: Callable[[], Any] = yaml.CSafeLoader(text).get_event
        self._trim = trim
        self._anchors: dict[str, tuple[Any, int]] = {}  # each with its size, aliases expanded
        self._aliased = 0

    def documents(self) -> Iterator[Any]:
        while event := self._next():
            if isinstance(event, yaml.MappingStartEvent):
                entries, seen = list[_Entry](), set[str]()
                for key, value, line in self._entries(1):
                    if key in seen and key in ("apiVersion", "kind", "items"):
                        yield self._mapping(entries)  # `kubectl get ... >> dump.yaml` writes no ---
                        entries, seen = [], set()
                    entries.append((key, value, line))
                    seen.add(key)
                yield self._mapping(entries)
            elif isinstance(event, yaml.NodeEvent):
                if isinstance(document := self._value(event, 0), str) and event.start_mark:
                    raise _LineError(event.start_mark.line + 1, _NO_OBJECT)
                yield document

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
            value = self._mapping(self._entries(depth + 1))
            last = self._last
        else:
            value = []
            while type(last := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._value(last, depth + 1))
        if event.anchor:
            size = last.end_mark.index - event.start_mark.index + self._aliased - aliased
            self._anchors[event.anchor] = value, size
        return value

    def _mapping(self, entries: Iterable[_Entry]) -> Manifest:
        if self._trim:
            return self._trim(_merged({key: value for key, value, _ in entries}))
        return _merged(Located(entries))

    def _entries(self, depth: int) -> Iterator[_Entry]:
        while type(event := self._next()) is not yaml.MappingEndEvent:
            line = event.start_mark.line + 1
            if type(event) is not yaml.ScalarEvent:
                raise _LineError(line, "a key is not text")
            yield event.value, self._value(self._next(), depth), line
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
            mapping |= base | mapping
    return mapping
