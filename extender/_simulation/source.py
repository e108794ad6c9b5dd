"""An object of --add or --fill as it was written, so that a mistake in it can be given its line."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from extender._manifests import Manifest
from extender._model.quantity import parse_quantity
from extender._simulation.documents import Located
from extender._simulation.errors import SimulationError
from extender._simulation.snapshot import describe

_QUANTITY_MAPS = {
    *("requests", "limits", "overhead", "podFixed", "capacity", "allocatable", "hard"),
    *("default", "defaultRequest", "min", "max", "maxLimitRequestRatio"),
}
_QUANTITIES = {"sizeLimit", "divisor", "capacity", "maximumVolumeSize"}
_FREE_TEXT = {
    *("metadata", "nodeSelector", "selector", "matchLabels"),
    *("parameters", "volumeAttributes", "options"),
}
# The API server computes such a power in full, whether it is vast or tiny.
_ENDLESS = re.compile(r"[eE][-+]?0*[1-9][0-9]{2}|.{129}", re.DOTALL)


@dataclass(frozen=True)
class Source:
    path: Path | str
    manifest: Manifest

    @property
    def name(self) -> str:
        metadata = self.manifest.get("metadata")
        return str(metadata.get("name") or "") if isinstance(metadata, dict) else ""

    def place(self, field: str = "") -> str:
        """`field` begins with a path, such as spec.containers[0].image, that may lead nowhere."""
        value: Any = self.manifest
        line = min(value.lines.values(), default=0) if isinstance(value, Located) else 0
        while field := field.lstrip(".[]"):
            if isinstance(value, Located):
                keys = [k for k in value.lines if re.match(rf"{re.escape(k)}(?![\w-])", field)]
                if not (key := max(keys, key=len, default="")) or key not in value:
                    break
                line, value, field = value.lines[key], value[key], field[len(key) :]
            elif isinstance(value, list) and (index := re.match(r"[0-9]+", field)):
                if int(index[0]) >= len(value):
                    break
                value, field = value[int(index[0])], field[index.end() :]
            elif isinstance(value, list) and len(value) == 1:  # Go's decoder names no index
                value = value[0]
            else:
                break
        return f"{self.path}, line {line}" if line else str(self.path)

    def error(self, problem: str, field: str = "") -> SimulationError:
        return SimulationError(f"{self.place(field)}: {describe(self.manifest)}: {problem}")

    def check_quantities(self) -> None:
        self._check(self.manifest, "")

    def _check(self, value: Any, path: str, *, is_quantity: bool = False) -> None:
        if isinstance(value, list):
            for index, each in enumerate(value):
                self._check(each, f"{path}[{index}]")
        elif isinstance(value, dict):
            holds_them = path.rpartition(".")[2] in _QUANTITY_MAPS
            for key, each in value.items():
                if key not in _FREE_TEXT:
                    self._check(each, f"{path}.{key}", is_quantity=holds_them or key in _QUANTITIES)
        elif is_quantity and value is not None:
            try:
                if _ENDLESS.search(text := str(value)):
                    raise ValueError(f"the quantity {text[:30]!r} is out of range")
                parse_quantity(text)
            except ValueError as error:
                raise self.error(str(error), path) from error
