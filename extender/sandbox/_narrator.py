"""How the demo looks."""

import re
import textwrap
import time
from collections.abc import Mapping

from rich.console import Console
from rich.text import Text

_WIDTH = 96
_MESSAGE = re.compile(r'"[^"]*"')


class Narrator:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False)

    def heading(self, text: str) -> None:
        self._pause(1.5)
        self._console.print(f"\n{text}", style="bold cyan")

    def say(self, text: str) -> None:
        self._pause(1)
        self._console.print()
        self._console.print(textwrap.fill(text, min(self._console.width, _WIDTH)), soft_wrap=True)

    def verbatim(self, text: str, style: str = "") -> None:
        for line in text.splitlines():
            self._console.print(f"  {line}", style=style, soft_wrap=True)

    def result(self, text: str) -> None:
        self.verbatim(f"=> {text}", "green")

    def log_line(self, line: str) -> None:
        """One of the extender's lines, unchanged but for colour."""
        text = Text(f"  {line}")
        if message := _MESSAGE.search(text.plain):
            text.stylize("dim", 0, message.start())
            text.stylize("bold yellow" if line[0] in "WE" else "bold", *message.span())
        self._console.print(text, soft_wrap=True)

    def bars(self, counts: Mapping[str, int]) -> None:
        for name, count in counts.items():
            self._console.print(Text.assemble(f"  {name} {count:>3} ", ("##" * count, "magenta")))

    def _pause(self, seconds: float) -> None:
        """Time to read, if anyone is watching."""
        if self._console.is_terminal:
            time.sleep(seconds)
