"""Converts plain data to typed structs with msgspec, listing every mistake and not just one."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec

from extender._framework.document import Mistake
from extender._telemetry.logs import describe

T = TypeVar("T")
FieldPath = tuple[str | int, ...]


def convert(value: object, target: type[T]) -> T:
    return msgspec.convert(value, target, dec_hook=lambda custom, given: custom(given))


def find_mistakes(value: object, target: Any, path: FieldPath = ()) -> list[Mistake]:
    try:
        convert(value, target)
    except msgspec.ValidationError as error:
        # msgspec stops at the first, so ask it about each part in turn.
        return list(_in_parts(value, target, path)) or [Mistake(path, _reword(str(error), value))]
    except Exception as error:  # from a plugin's own __post_init__
        return [Mistake(path, describe(error))]
    return []


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    by_lowercase = {each.lower(): each for each in known}
    typed = str(name)[:100].lower()
    close = difflib.get_close_matches(typed, by_lowercase)
    close.sort(key=lambda each: sorted(each) != sorted(typed))  # "mdoe" is as near to "move"
    choices = ", ".join(sorted(by_lowercase.values())) or "none"
    hint = f"did you mean {by_lowercase[close[0]]!r}?" if close else f"expected one of: {choices}"
    return f"unknown {what} {reprlib.repr(name)}; {hint}"


def _in_parts(value: object, target: Any, path: FieldPath) -> Iterator[Mistake]:
    origin, arguments = get_origin(target), get_args(target)
    if origin is Annotated:
        yield from _in_parts(value, arguments[0], path)
    elif origin in (Union, UnionType) and len(arguments) == 2 and NoneType in arguments:
        yield from _in_parts(value, next(a for a in arguments if a is not NoneType), path)
    elif origin is Literal:
        yield Mistake(path, unknown("value", value, map(str, arguments)))
    elif isinstance(value, list) and (origin in (list, set, frozenset) or ... in arguments):
        for index, item in enumerate(value):
            yield from find_mistakes(item, arguments[0], (*path, index))
    elif isinstance(value, dict) and origin is dict:
        for key, item in value.items():
            yield from find_mistakes(key, arguments[0], (*path, str(key)))
            yield from find_mistakes(item, arguments[1], (*path, str(key)))
    elif isinstance(value, dict) and hasattr(target, "__struct_fields__"):
        fields = {field.encode_name: field for field in msgspec.structs.fields(target)}
        for key, item in value.items():
            if key in fields:
                yield from find_mistakes(item, fields[key].type, (*path, key))
            else:
                yield Mistake(path, unknown("field", key, fields))
        for name, field in fields.items():
            if field.required and name not in value:
                yield Mistake((*path, name), "is required")


def _reword(message: str, value: object) -> str:
    if message.startswith("Expected `str") and isinstance(value, bool | int | float):
        return f"expected text; put {reprlib.repr(value).lower()} in quotes"
    return message.replace("`", "").replace("Expected", "expected", 1)
