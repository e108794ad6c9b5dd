"""Gives freed room to the waiting pods by priority and then age.

kube-scheduler retries pods that are backing off in the order in which it last tried them. So when
a pod is about to get room that one ahead of it is waiting for, that room is held for the other.
"""

import math
from collections import deque
from itertools import islice

from extender._engine.engine import Engine
from extender._engine.holds import hold_for
from extender._scheduling.pending.backlog import LONG_LINE
from extender._scheduling.pending.holds import HoldKeeper
from extender._scheduling.pending.queue import PendingPods
from extender._scheduling.pending.record import PendingPod, Waiter
from extender._scheduling.pending.waker import Waker

_SECONDS = 15.0
_LONG_SECONDS = 30.0  # in a long line, a pod may have to wait out its backoff of up to 25s
_PAUSE = 30.0  # after a turn has gone unused, so that pods which never come starve nobody
_REGROUP_SECONDS = 0.5
_MAX_GROUPS, _MAX_TURNS = 10, 25  # for one filter


class Turns:
    def __init__(
        self, engine: Engine, pending: PendingPods, holds: HoldKeeper, waker: Waker
    ) -> None:
        self._engine, self._pending, self._holds, self._waker = engine, pending, holds, waker
        self._groups: list[deque[Waiter]] = []  # of pods that are alike, each in order
        self._given: deque[tuple[float, Waiter, int]] = deque()  # until when, at which refusal
        self._grouped_at = self._paused_until = -math.inf

    def note_refusal(self, waiter: Waiter) -> None:
        self._holds.end(waiter.pod.uid, "turn")
        if not any(self._groups):  # a short line is never out of date
            self._grouped_at = -math.inf

    def give_ahead_of(self, record: PendingPod) -> bool:
        """Hold whatever room there is for those that come first. Returns whether there was any."""
        engine, pod, now = self._engine, record.pod, self._engine.now()
        if not self._regrouped(now) or pod.uid in engine.cache.holds or self._is_paused(now):
            return False
        # A pod that has not waited yields only to priority, as it would in kube-scheduler's queue.
        rank = -pod.priority, pod.created if record.wait else -math.inf
        rules, given = {rule.name for rule in engine.rules_for(pod)}, 0
        rivals = (g for g in self._groups if g and not rules.isdisjoint(g[0].wait.refused_by))
        for group in islice(rivals, _MAX_GROUPS):
            while group and (-group[0].pod.priority, group[0].pod.created) < rank:
                if self._is_waiting(group[0]):
                    if given == _MAX_TURNS or not self._give(group[0], now):
                        break
                    given += 1
                group.popleft()
        return given > 0

    def _give(self, waiter: Waiter, now: float) -> bool:
        if (node := self._waker.free_room(waiter)) is None:
            return False
        until = now + (_LONG_SECONDS if len(self._pending.by_uid) >= LONG_LINE else _SECONDS)
        if (hold := hold_for(self._engine, waiter.pod, node, "turn", until, yields=True)) is None:
            return False
        self._holds.keep(hold)
        self._given.append((until, waiter, waiter.wait.refusals))
        self._waker.wake(waiter, node)
        return True

    def _is_waiting(self, waiter: Waiter) -> bool:
        uid, cache = waiter.pod.uid, self._engine.cache
        is_unplaced = waiter.record.is_seen and uid not in cache.placed and uid not in cache.holds
        return is_unplaced and waiter.is_current

    def _is_paused(self, now: float) -> bool:
        while self._given and self._given[0][0] <= now:
            until, waiter, refusals = self._given.popleft()
            if waiter.is_current and waiter.wait.refusals == refusals:
                self._paused_until = until + _PAUSE
        return now < self._paused_until

    def _regrouped(self, now: float) -> list[deque[Waiter]]:
        if now - self._grouped_at > _REGROUP_SECONDS:
            groups: dict[int, deque[Waiter]] = {}
            for waiter in self._pending.in_order():
                if waiter.wait.refused_by:
                    groups.setdefault(waiter.wait.alike, deque()).append(waiter)
            self._groups, self._grouped_at = list(groups.values()), now
        return self._groups
