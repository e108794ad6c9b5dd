"""The pods that we refused everywhere, each with the nodes that kube-scheduler offered for it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from extender._engine.arrays.slots import NodeSet
from extender._engine.engine import Engine
from extender._model.affinity import suits
from extender._model.bounded import size_of
from extender._model.pod import Pod
from extender._model.reasons import CONTENDED, Refusal, mentions_refusal
from extender._scheduling.pending.attempts import Attempts

_UNSEEN_SECONDS, _UNSEEN_BYTES = 300.0, 32 * 2**20
_SAME_CYCLE, _FRESH_OFFER = 0.5, 4.0
_MAX_VETOED = 20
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
    refused_by: frozenset[str] = frozenset()  # the names of the rules
    alike: int = 0  # shared with the pods that were refused for the same
    contended: bool = False  # it had room, but had to wait for another pod's choice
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

    def has_fresh_offer(self, now: float) -> bool:
        """Whether kube-scheduler's own filters can be trusted to pass the same nodes still."""
        return self.offer is not None and now - self.refused_at <= _FRESH_OFFER

    def is_about_to_fit(self, now: float) -> bool:
        return self.contended and self.has_fresh_offer(now)

    def is_in_line(self, now: float) -> bool:
        """A woken pod that does not come back stands aside until it is due again."""
        return not self.unanswered or now - self.woken_at <= _WAKE_GRACE_SECONDS or self.is_due(now)


class WaitingPods:
    def __init__(self, engine: Engine, attempts: Attempts) -> None:
        self.by_uid: dict[str, Waiter] = {}
        self._engine, self._cache, self._attempts = engine, engine.cache, attempts
        self._unseen_bytes = 0

    def add(self, pod: Pod, offered: Sequence[str], refusals: Collection[Refusal] = ()) -> Waiter:
        now = self._engine.now()
        if (waiter := self.by_uid.get(pod.uid)) is None:
            size = 0 if pod.uid in self._cache.pending else size_of(pod)
            waiter = Waiter(pod, None, now, unseen_bytes=size)
            if self._unseen_bytes + size <= _UNSEEN_BYTES:  # else its condition will tell us of it
                self._unseen_bytes += size
                self.by_uid[pod.uid] = waiter
        waiter.pod, waiter.offer, waiter.vetoed = pod, self._engine.pack(offered), {}
        waiter.refused_at, waiter.unanswered, waiter.contended = now, 0, CONTENDED in refusals
        waiter.refused_by = frozenset(each.rule for each in refusals if each.rule)
        waiter.alike = hash((self._engine.equivalence_key(pod), waiter.offer))
        waiter.refusals += 1
        return waiter

    def veto(self, pod: Pod, victims: Mapping[str, Sequence[str]]) -> None:
        """kube-scheduler would preempt on these nodes, but the rules would refuse all the same."""
        waiter = self.by_uid.get(pod.uid)
        if waiter is None or self._engine.now() - waiter.refused_at > _SAME_CYCLE:
            waiter = self.add(pod, [])  # no filter came first, so nothing was offered
        waiter.vetoed = dict(islice(victims.items(), _MAX_VETOED))

    def remove(self, uid: str) -> Waiter | None:
        return self.by_uid.pop(uid, None)

    def nodes_for(self, waiter: Waiter) -> list[str]:
        """Those that were offered or, if that is not known, the ones that might be."""
        if waiter.offer is None:
            return [name for name, node in self._cache.nodes.items() if suits(waiter.pod, node)]
        return self._engine.unpack(waiter.offer)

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
            elif current.terminating or (
                waiter.blames_us and not (_blames_us(current) or waiter.vetoed)
            ):
                # kube-scheduler's own filters now refuse it, and they know when to wake it.
                del self.by_uid[uid]
                self._cache.end_hold(uid, "turn")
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
