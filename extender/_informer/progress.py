"""How far a watch has got: in storage's revisions, and from those, in time.

An event does not say how old it is, so it proves nothing about the backlog behind it. But if
storage was at some revision at some time, then a watch that reaches that revision has delivered
everything up to that time.

A revision that is lower than one seen before has two causes. Storage has been restored, or the
server answers lists from a moment ago, as kine does. Only the age of what is missing tells which.
"""

from collections import deque
from typing import NamedTuple

_MAX_MARKS = 256  # a watch that is further behind than these waits for a later one


class Expectation(NamedTuple):
    settled: int  # a list below this comes from storage that has gone back
    highest: int  # one below only this may just be late

    def is_late(self, resource_version: str) -> bool:
        return self.settled <= revision(resource_version) < self.highest


class Progress:
    def __init__(self, now: float, max_lag: float) -> None:
        """A list may lack the changes of the last `max_lag` seconds."""
        self.max_lag = max_lag
        self.as_of = now  # every change made before this time has been delivered
        self.delivered = 0  # and so has every change up to this revision
        self.highest = 0  # the latest revision that storage is known to have reached
        self._marks: deque[tuple[float, int]] = deque(maxlen=_MAX_MARKS)
        self._recent: deque[tuple[float, int]] = deque()  # `highest`, at times within `max_lag`
        self._settled = 0  # `highest` before those, which every list must have reached

    def start_over(self, resource_version: str, as_of: float) -> None:
        """After a list, which may come from storage that has gone back."""
        self.as_of = as_of
        self.highest = self.delivered = revision(resource_version)
        self._marks.clear()
        self._recent.clear()
        self._settled = min(self._settled, self.highest)

    def note_time(self, now: float) -> None:
        """Date what is known. The more often this is called, the sooner a restore is certain."""
        while self._recent and self._recent[0][0] <= now - self.max_lag:
            self._settled = self._recent.popleft()[1]
        self._recent.append((now, self.highest))

    def expect(self, now: float) -> Expectation:
        """For a list that is about to be asked for."""
        self.note_time(now)
        return Expectation(self._settled, self.highest)

    def vouch(self, as_of: float) -> None:
        self.as_of = max(self.as_of, as_of)

    def mark(self, resource_version: str, asked_at: float) -> None:
        """Note where storage was when it was asked."""
        self._marks.append((asked_at, revision(resource_version)))
        self.highest = max(self.highest, revision(resource_version))
        self._pass_marks()

    def reach(self, resource_version: str) -> None:
        self.delivered = revision(resource_version)
        self.highest = max(self.highest, self.delivered)
        self._pass_marks()

    def _pass_marks(self) -> None:
        while self._marks and self._marks[0][1] <= self.delivered:
            self.vouch(self._marks.popleft()[0])


def revision(resource_version: str) -> int:
    """An aggregated API need not use numbers. All its versions are 0: neither ahead nor behind."""
    return int(resource_version) if resource_version.isdecimal() else 0
