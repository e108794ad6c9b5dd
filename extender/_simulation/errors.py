"""What stops a simulation, and what only qualifies its answer."""

import msgspec

from extender._model.text import printable

_EXAMPLES = 3


class SimulationError(Exception):
    """Its message is one line, fit for a terminal."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class Note(msgspec.Struct):
    subject: str
    effect: str
    count: int
    examples: list[str]


class Notes:
    """All that was left out, changed or made up, each with its effect on the answer."""

    def __init__(self, *earlier: "Notes") -> None:
        self._names: dict[tuple[str, str], set[str]] = {}
        for notes in earlier:
            for (subject, effect), names in notes._names.items():
                self.add(subject, effect, *names)

    def add(self, subject: str, effect: str, *names: str) -> None:
        if names:
            self._names.setdefault((subject, effect), set()).update(names)

    def summary(self) -> list[Note]:
        return [
            Note(subject, effect, len(names), sorted(names)[:_EXAMPLES])
            for (subject, effect), names in self._names.items()
        ]
