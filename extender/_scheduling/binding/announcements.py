"""The Bindings that may be in flight, as a list that the holder keeps in the Lease.

A process that is paused can send its Binding at any later time, when another holds the Lease. So
each Binding is written into the Lease before it is sent. That write is a compare-and-swap, which a
deposed holder loses. A successor therefore knows every Binding that can still commit, and need not
suspect each pending pod.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

import msgspec

from extender._clock import SYSTEM_CLOCK, Clock
from extender._kube.errors import ApiError
from extender._kube.leases import Announcement
from extender._model.pod import Pod

_MAX_BYTES = 128 << 10  # half of what an object's annotations may hold: about 1,500 Bindings
_PATIENCE = 30.0
_NOT_SENT = 412  # any status that counts as a refusal would do


@dataclass(eq=False)
class _Entry:
    announcement: Announcement
    size: int
    stored: bool = False
    decided: asyncio.Event = field(default_factory=asyncio.Event)


class Announcements:
    def __init__(self, is_reserved: Callable[[str], bool], clock: Clock = SYSTEM_CLOCK) -> None:
        """`is_reserved` takes a pod's UID."""
        self.on_waiting: Callable[[], None] = lambda: None
        self.required = True  # false while the process binds without a Lease
        self._is_reserved, self._clock = is_reserved, clock
        self._open = False
        self._under_way: set[_Entry] = set()
        self._in_doubt: dict[str, _Entry] = {}  # by UID, for as long as the pod is reserved

    @property
    def waiting(self) -> bool:
        """Whether a Binding waits for the Lease to be written."""
        return any(not entry.decided.is_set() for entry in self._under_way)

    @property
    def under_way(self) -> int:
        return len(self._under_way)

    def open(self, inherited: Iterable[Announcement]) -> None:
        """A takeover has ended. What it has reserved stays listed, for our own successor."""
        self._open = True
        self._in_doubt.update((each.uid, _entry(each)) for each in inherited)

    def close(self) -> None:
        """The term has ended, so what was judged in it must not be sent."""
        self._open = False
        for entry in self._under_way:
            entry.decided.set()

    @asynccontextmanager
    async def announce(self, pod: Pod, annotations: Mapping[str, str]) -> AsyncIterator[None]:
        """Enters once the Lease lists this Binding, which the body then sends."""
        if not self.required:
            yield
            return
        entry = _entry(Announcement(pod.uid, pod.resource_version, pod.node_name, {**annotations}))
        if entry.size + sum(each.size for each in self._entries()) > _MAX_BYTES:
            raise ApiError("too many Bindings are under way", _NOT_SENT)
        self._under_way.add(entry)
        try:
            if self._open:
                self.on_waiting()
                await self._clock.wait(entry.decided, _PATIENCE)
            if not entry.stored:
                raise ApiError("cannot record the Binding in the binder Lease", _NOT_SENT)
            yield
        except BaseException as error:
            if entry.stored and not (isinstance(error, ApiError) and error.refused):
                self._in_doubt[pod.uid] = entry
            raise
        finally:
            self._under_way.discard(entry)

    @contextmanager
    def writing(self) -> Iterator[list[Announcement]]:
        """The list, for a body that writes it. If that succeeds, its Bindings may be sent."""
        entries = self._entries()
        yield [entry.announcement for entry in entries]
        for entry in entries:
            if not entry.decided.is_set():
                entry.stored = True
                entry.decided.set()

    def _entries(self) -> list[_Entry]:
        self._in_doubt = {uid: e for uid, e in self._in_doubt.items() if self._is_reserved(uid)}
        return [*self._in_doubt.values(), *self._under_way]


def _entry(announcement: Announcement) -> _Entry:
    return _Entry(announcement, len(msgspec.json.encode(announcement)))
