"""Answers prioritize from work that is done while kube-scheduler is busy with its own scoring.

Right after a filter, the nodes and the rules' tables are also still in the processor's cache.
"""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from extender._engine.engine import Engine, Priorities
from extender._model.pod import Pod

_SECONDS = 1.0


class _Prepared(NamedTuple):
    pod: Pod
    names: Sequence[str]
    priorities: Priorities
    version: object
    at: float


class Ranking:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._prepared: _Prepared | None = None
        self._was_asked = False  # kube-scheduler may be configured never to ask

    def expect(self, pod: Pod, names: Sequence[str]) -> None:
        """These nodes are about to go back to kube-scheduler, which ranks them if it has to."""
        if self._was_asked and len(names) > 1:
            self._was_asked = False
            asyncio.get_running_loop().call_soon(self._prepare, pod, tuple(names))

    def priorities(self, pod: Pod, names: Sequence[str]) -> Priorities:
        engine, prepared = self._engine, self._prepared
        self._prepared, self._was_asked = None, True
        if (
            prepared
            and (prepared.pod, prepared.names, prepared.version) == (pod, names, engine.version)
            and abs(engine.now() - prepared.at) < _SECONDS
        ):
            return prepared.priorities
        return engine.priorities(pod, names)

    def _prepare(self, pod: Pod, names: Sequence[str]) -> None:
        engine = self._engine
        priorities = engine.priorities(pod, names)
        self._prepared = _Prepared(pod, names, priorities, engine.version, engine.now())
