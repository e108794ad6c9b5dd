"""The pods that we refused everywhere, each with the nodes that kube-scheduler offered for it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from extender._cache.cluster import ClusterCache
from extender._cache.slots import Indexes, NodeSlots
from extender._model.pod import Pod
from extender._model.reasons import mentions_refusal

_UNSEEN_LIMIT = 300.0
_WAKE_GRACE_SECONDS = (
    3.0  # for how long a woken pod keeps the room it was woken for from the next in line
)


@dataclass(frozen=True)
class Offer:
    """A set of nodes, at a bit each: thousands of pods may wait for thousands of nodes."""

    bits: bytes
    unknown: tuple[str, ...]

    @classmethod
    def of(cls, names: Sequence[str], slots: Indexes) -> "Offer":
        mask = np.zeros(slots.max(initial=0) + 1, np.bool_)
        mask[slots] = True
        unknown = sorted(names[position] for position in (slots == 0).nonzero()[0].tolist())
        return cls(np.packbits(mask).tobytes(), tuple(unknown))

    def slots(self, table: NodeSlots) -> Indexes:
        known = np.unpackbits(np.frombuffer(self.bits, np.uint8)).nonzero()[0]
        return np.concatenate([known, table.of(self.unknown)])


@dataclass
class Waiter:
    pod: Pod
    offer: Offer | None  # None if another process refused it: then any node may do
    since: float
    refusals: int = 0
    seen: bool = False  # by our own watch, which may lag behind kube-scheduler's
    blames_us: bool = False
    woken_at: float = 0.0
    unanswered: int = 0  # wake-ups since kube-scheduler last asked about it
    failed_patches: int = 0
    judged_at: float = 0.0  # by itself, and not through another pod of its kind

    def is_due(self, now: float) -> bool:
        backoff = min(5 * 2**self.unanswered, 300) if self.unanswered else 1
        return now - self.woken_at >= backoff

    def is_in_line(self, now: float) -> bool:
        """A woken pod that does not come back stands aside until it is due again."""
        return not self.unanswered or now - self.woken_at <= _WAKE_GRACE_SECONDS or self.is_due(now)


class WaitingPods:
    def __init__(self, cache: ClusterCache) -> None:
        self.by_uid: dict[str, Waiter] = {}
        self._cache = cache

    def add(self, pod: Pod, offer: Offer, now: float) -> Waiter:
        waiter = self.by_uid.setdefault(pod.uid, Waiter(pod, offer, now))
        waiter.pod, waiter.offer, waiter.unanswered = pod, offer, 0
        waiter.refusals += 1
        return waiter

    def reconcile(self, now: float, passed: Collection[str]) -> int:
        """Follow the pending pods. Returns how many were woken for nothing."""
        pending, wasted = self._cache.pending, 0
        for uid, waiter in list(self.by_uid.items()):
            if (current := pending.get(uid)) is None:
                if waiter.seen or uid in self._cache.placed or now - waiter.since > _UNSEEN_LIMIT:
                    del self.by_uid[uid]
            elif current.terminating or (waiter.blames_us and not _blames_us(current)):
                # kube-scheduler's own filters now refuse it, and they know when to wake it.
                del self.by_uid[uid]
                wasted += waiter.unanswered > 0
            else:
                waiter.seen, waiter.blames_us = True, _blames_us(current)
        # The pods' own conditions say whom an earlier process or a peer refused.
        for uid in pending.keys() - self.by_uid.keys():
            pod = pending[uid]
            placing = uid in passed or uid in self._cache.placed
            if _blames_us(pod) and not placing and not pod.terminating:
                self.by_uid[uid] = Waiter(pod, None, pod.created, seen=True, blames_us=True)
        return wasted


def _blames_us(pod: Pod) -> bool:
    return mentions_refusal(pod.scheduling_message)
