"""Text for people. Every string is shown literally, so no name can carry markup or an escape."""

import json
import logging
import os
import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import click

from extender._model.text import printable

_MIN_LAST_COLUMN = 24
_BAR = 20


class Cell(NamedTuple):
    text: str
    colour: str | None = None
    bold: bool = False


Row = Sequence[str | Cell]


def silence_logs() -> None:
    """The report or the one error says it all, where a server would narrate."""
    import structlog

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    logging.disable()


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def bar(fraction: float) -> str:
    full, empty = "█░" if (sys.stdout.encoding or "").lower() == "utf-8" else "#."
    return (full * round(_BAR * min(fraction, 1))).ljust(_BAR, empty)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def say(text: str | Cell = "", indent: int = 0) -> None:
    table([[text]], indent=indent)


def section(headings: Sequence[str], rows: Sequence[Row], more: int = 0) -> None:
    """A table after a blank line, or nothing if it has no rows."""
    if rows:
        say()
        table([[Cell(heading, bold=True) for heading in headings], *rows])
        if more > 0:
            say(f"... and {more:,} more")


def table(rows: Sequence[Row], indent: int = 0) -> None:
    """Only the last column wraps, and only between words, so a name can always be copied."""
    cells = [[_literal(cell) for cell in row] for row in rows]
    widths = [max(len(cell.text) for cell in column) + 2 for column in zip(*cells, strict=True)]
    margin = indent + sum(widths[:-1])
    room = max(shutil.get_terminal_size().columns - margin, _MIN_LAST_COLUMN)
    for *leading, last in cells:
        line = " " * indent
        for cell, width in zip(leading, widths, strict=False):
            line += _styled(cell) + " " * (width - len(cell.text))
        parts = _wrap(last.text, room, by_clause=bool(leading))
        line += ("\n" + " " * margin).join(_styled(last._replace(text=part)) for part in parts)
        click.echo(line.rstrip(), color=False if os.environ.get("NO_COLOR") else None)


def _wrap(text: str, room: int, by_clause: bool) -> list[str]:
    if by_clause:  # figures read best whole; NUL can stand for a space, as it has been escaped
        text = ", ".join(c.replace(" ", "\0") if len(c) < room else c for c in text.split(", "))
    lines = textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def _literal(cell: str | Cell) -> Cell:
    cell = Cell(cell) if isinstance(cell, str) else cell
    return cell._replace(text=printable(cell.text))


def _styled(cell: Cell) -> str:
    if not (cell.colour or cell.bold):
        return cell.text
    return click.style(cell.text, fg=cell.colour, bold=cell.bold or None)
