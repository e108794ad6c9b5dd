"""What a remedy has to say about a waiting pod."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from enum import Enum, auto
from typing import NamedTuple, Protocol

from cachetools import TLRUCache

from extender._clock import Clock
from extender._model.pod import Pod
from extender._scheduling.journal import Journal
from extender._scheduling.pending.record import Waiter

_RETRY_SECONDS = 2.0


class Progress(Enum):
    NONE = auto()  # so the next remedy is tried
    AWAITED = auto()  # something else must happen first, for this pod and for those like it
    STARTED = auto()  # for this very pod


class Outcome(NamedTuple):
    note: str = ""  # for `status`, `explain` and an Event
    progress: Progress = Progress.NONE


class Remedy(Protocol):
    name: str

    async def consider(self, waiter: Waiter) -> Outcome: ...


class RecentOutcomes:
    """Spares pods that are alike the same search. A long one is repeated less often."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._known: TLRUCache[int, tuple[float, Outcome]] = TLRUCache(
            10_000, lambda key, value, now: now + value[0], clock.monotonic
        )

    async def recall(self, alike: Hashable, search: Callable[[], Awaitable[Outcome]]) -> Outcome:
        if known := self._known.get(key := hash(alike)):
            return known[1]
        started = self._clock.monotonic()
        if (outcome := await search()).progress is not Progress.STARTED:
            took = self._clock.monotonic() - started
            self._known[key] = max(_RETRY_SECONDS, 5 * took), outcome
        return outcome


def names_of(pods: Sequence[Pod]) -> str:
    return ", ".join(each.key for each in pods[:10])


def note(journal: Journal, waiter: Waiter, remedy: str, text: str) -> None:
    if not text:
        waiter.wait.notes.pop(remedy, None)
    elif waiter.wait.notes.get(remedy) != text:
        waiter.wait.notes[remedy] = text
        journal.considered(waiter.pod, remedy, text)
