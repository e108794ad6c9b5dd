"""Shares the names of the schedulers that call us, for a replica that has had no call yet."""

import msgspec

from extender._model.wire import DECODE_ERRORS
from extender._scheduling.authority import Authority
from extender._scheduling.pacing import Tasks
from extender._scheduling.pending.queue import PendingPods

_NOTE = "kube-extender/schedulers"


class SchedulerNames:
    """A binder passes on only those that have called it, so a retired name does not last."""

    def __init__(self, pending: PendingPods, authority: Authority, tasks: Tasks) -> None:
        self._pending, self._authority, self._tasks = pending, authority, tasks
        self._is_writing = False

    def share(self) -> None:
        stored, callers = self._authority.permit.read_note(_NOTE), self._pending.callers
        try:
            self._pending.learn_of(msgspec.json.decode(stored, type=list[str]))
        except DECODE_ERRORS:
            stored = ""
        own = msgspec.json.encode(sorted(callers)).decode()
        if callers and own != stored and self._authority.is_binder() and not self._is_writing:
            self._is_writing = True
            self._tasks.start(self._write(own))

    async def _write(self, names: str) -> None:
        await self._authority.permit.write_note(_NOTE, names)
        self._is_writing = False
