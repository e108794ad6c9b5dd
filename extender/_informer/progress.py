"""How far a watch has got: in storage's revisions, and from those, in time.

An event does not say how old it is, so it proves nothing about the backlog behind it. But if
storage was at some revision at some time, then a watch that reaches that revision has delivered
everything up to that time.
"""

from collections import deque

_MAX_MARKS = 256  # a watch that is further behind than these waits for a later one


class Progress:
    def __init__(self, now: float) -> None:
        self.as_of = now  # every change made before this time has been delivered
        self.delivered = 0  # and so has every change up to this revision
        self.highest = 0  # the latest revision that storage is known to have reached
        self._marks: deque[tuple[float, int]] = deque(maxlen=_MAX_MARKS)

    def start_over(self, resource_version: str, as_of: float) -> None:
        """After a list, which may come from storage that has gone back."""
        self.as_of = as_of
        self.highest = self.delivered = revision(resource_version)
        self._marks.clear()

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
