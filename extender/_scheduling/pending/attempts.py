"""What is remembered of a pod from one verb to the next."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from cachetools import TTLCache

from extender._clock import Clock
from extender._engine.arrays.slots import NodeSet
from extender._model.pod import Pod

_MAX_SCHEDULERS, _MAX_NAME = 100, 253
_MAX_PASSED_BYTES = 16 * 2**20
_MAX_TRIED_NODES = 50_000

_encode = msgspec.json.Encoder(enc_hook=str).encode  # several times quicker than repr


class Passed(NamedTuple):
    """What filter leaves for bind, whose request carries no pod."""

    pod: Pod
    feasible: str
    reasons: str | None
    refusals: int
    nodes: NodeSet | None  # those that passed, if a rule in audit applies to the pod


@dataclass
class _Tries:
    counts: Counter[str] = field(default_factory=Counter)
    latest: Sequence[str] = ()

    def __len__(self) -> int:
        return 1 + len(self.counts) + len(self.latest)


class Attempts:
    def __init__(self, clock: Clock) -> None:
        self._schedulers: set[str] = set()
        self._passed: TTLCache[str, Passed] = TTLCache(
            _MAX_PASSED_BYTES, 30, clock.monotonic, _bytes_of
        )
        self._tries: TTLCache[str, _Tries] = TTLCache(
            _MAX_TRIED_NODES, 900, clock.monotonic, lambda each: min(len(each), _MAX_TRIED_NODES)
        )

    @property
    def schedulers(self) -> set[str]:
        """The schedulerName of each pod that we have been asked about."""
        return self._schedulers

    def note_scheduler(self, pod: Pod) -> None:
        if len(self._schedulers) < _MAX_SCHEDULERS:
            self._schedulers.add(pod.scheduler_name[:_MAX_NAME])

    def passed(self, uid: str) -> Passed | None:
        return self._passed.get(uid)

    def note_passed(self, passed: Passed, shortlist: Sequence[str]) -> None:
        self._passed[passed.pod.uid] = passed
        if shortlist:
            self._note_tries(passed.pod.uid, shortlist)

    def note_refused(self, uid: str) -> None:
        self._passed.pop(uid, None)

    def note_chosen(self, uid: str, node: str) -> None:
        if uid in self._tries:
            self._note_tries(uid, [node])

    def note_bound(self, uid: str) -> None:
        self._passed.pop(uid, None)
        self._tries.pop(uid, None)

    def note_return(self, uid: str) -> Mapping[str, int]:
        """The pod is being filtered. Returns how often it has come back from each node."""
        if (tries := self._tries.get(uid)) is None:
            return {}
        tries.counts.update(tries.latest)
        tries.latest = ()
        return tries.counts

    def expire(self) -> None:
        """The tables shed old entries only when written to, which a quiet cluster never does."""
        self._passed.expire()
        self._tries.expire()

    def _note_tries(self, uid: str, nodes: Sequence[str]) -> None:
        self._tries[uid] = _Tries(self._tries.get(uid, _Tries()).counts, nodes)


def _bytes_of(passed: Passed) -> int:
    return min(1000 + len(_encode(passed)), 2**22)
