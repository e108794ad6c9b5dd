"""The pods that we refused everywhere, each with the nodes that kube-scheduler offered for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from extender._engine.arrays.slots import NodeSet
from extender._engine.engine import Engine
from extender._model.bounded import size_of
from extender._model.pod import Pod
from extender._model.reasons import mentions_refusal
from extender._scheduling.attempts import Attempts

_UNSEEN_SECONDS, _UNSEEN_BYTES = 300.0, 32 * 2**20
_WAKE_GRACE_SECONDS = 3.0  # for how long a woken pod keeps its room from the next in line


@dataclass(eq=False)
class Waiter:
    pod: Pod
    offer: NodeSet | None  # None if another process refused it: then any node may do
    since: float
    refused_at: float = 0.0
    refusals: int = 0
    # The preemptions that we turned down: by node, the victims that kube-scheduler proposed.
    vetoed: Mapping[str, Sequence[str]] = field(default_factory=dict)
    unseen_bytes: int = 0  # its size, until our own watch has it too
    blames_us: bool = False
    woken_at: float = 0.0
    unanswered: int = 0  # wake-ups since kube-scheduler last asked about it
    failed_patches: int = 0
    wake_error: str | None = None
    judged_at: float = 0.0  # by itself, and not through another pod that seems alike
    notes: dict[str, str] = field(default_factory=dict)  # on making room for it, by remedy

    def is_due(self, now: float) -> bool:
        backoff = min(5 * 2 ** min(self.unanswered, 6), 300) if self.unanswered else 1
        return now - self.woken_at >= backoff

    def is_in_line(self, now: float) -> bool:
        """A woken pod that does not come back stands aside until it is due again."""
        return not self.unanswered or now - self.woken_at <= _WAKE_GRACE_SECONDS or self.is_due(now)


class WaitingPods:
    def __init__(self, engine: Engine, attempts: Attempts) -> None:
        self.by_uid: dict[str, Waiter] = {}
        self._engine, self._cache, self._attempts = engine, engine.cache, attempts
        self._unseen_bytes = 0

    def add(self, pod: Pod, offered: Sequence[str]) -> Waiter:
        now = self._engine.now()
        if (waiter := self.by_uid.get(pod.uid)) is None:
            size = 0 if pod.uid in self._cache.pending else size_of(pod)
            waiter = Waiter(pod, None, now, unseen_bytes=size)
            if self._unseen_bytes + size <= _UNSEEN_BYTES:  # else its condition will tell us of it
                self._unseen_bytes += size
                self.by_uid[pod.uid] = waiter
        waiter.pod, waiter.offer, waiter.vetoed = pod, self._engine.pack(offered), {}
        waiter.refused_at, waiter.unanswered = now, 0
        waiter.refusals += 1
        return waiter

    def remove(self, uid: str) -> Waiter | None:
        return self.by_uid.pop(uid, None)

    def in_order(self) -> list[Waiter]:
        """By priority and then age. One whose scheduler never called may not be ours."""
        known = self._attempts.schedulers
        return sorted(
            self.by_uid.values(),
            key=lambda w: (
                w.pod.scheduler_name not in known,
                -w.pod.priority,
                w.pod.created,
                w.since,
            ),
        )

    def reconcile(self) -> int:
        """Follow the pending pods. Returns how many were woken for nothing."""
        pending, now, wasted = self._cache.pending, self._engine.now(), 0
        self._attempts.expire()
        for uid, waiter in list(self.by_uid.items()):
            if (current := pending.get(uid)) is None:
                awaited = waiter.unseen_bytes and now - waiter.since <= _UNSEEN_SECONDS
                if not awaited or uid in self._cache.placed:
                    del self.by_uid[uid]
            elif current.terminating or (waiter.blames_us and not _blames_us(current)):
                # kube-scheduler's own filters now refuse it, and they know when to wake it.
                del self.by_uid[uid]
                wasted += waiter.unanswered > 0
            else:
                waiter.unseen_bytes, waiter.blames_us = 0, _blames_us(current)
        self._unseen_bytes = sum(waiter.unseen_bytes for waiter in self.by_uid.values())
        # The pods' own conditions say whom an earlier process or a peer refused.
        for uid in pending.keys() - self.by_uid.keys():
            pod = pending[uid]
            if not _blames_us(pod) or pod.terminating or uid in self._cache.placed:
                continue
            if self._attempts.passed(uid) is None:
                self.by_uid[uid] = Waiter(pod, None, pod.created, blames_us=True)
        return wasted


def _blames_us(pod: Pod) -> bool:
    return mentions_refusal(pod.scheduling_message)
