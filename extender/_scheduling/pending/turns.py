"""Gives freed room to the waiting pods by priority and then age.

kube-scheduler retries pods that are backing off in the order in which it last tried them. So when
a pod is about to get room that one ahead of it is waiting for, that room is held for the other.
"""

import math
from collections import deque
from itertools import islice

from extender._cache.placements import Hold
from extender._clock import Clock
from extender._engine.engine import Engine
from extender._model.pod import Pod
from extender._scheduling.pending.queue import Waiter, WaitingPods
from extender._scheduling.pending.waker import Waker

_SECONDS = 15.0  # kube-scheduler tries a pod again within its backoff of 10s
_PAUSE = 30.0  # after a turn has gone unused, so that pods which never come starve nobody
_REGROUP_SECONDS = 0.5
_MAX_GROUPS, _MAX_TURNS = 10, 25  # for one filter


class Turns:
    def __init__(self, engine: Engine, waiting: WaitingPods, waker: Waker, clock: Clock) -> None:
        self._engine, self._waiting, self._waker, self._clock = engine, waiting, waker, clock
        self._groups: list[deque[Waiter]] = []  # of pods that are alike, each in order
        self._given: deque[tuple[float, Waiter, int]] = deque()  # until when, at which refusal
        self._grouped_at = self._paused_until = -math.inf

    def give_ahead_of(self, pod: Pod) -> bool:
        """Hold whatever room there is for those that come first. Returns whether there was any."""
        engine, waiters, now = self._engine, self._waiting.by_uid, self._clock.time()
        if not waiters or pod.uid in engine.cache.holds or self._is_paused(now):
            self._groups, self._grouped_at = [], -math.inf
            return False
        # A pod that has not waited yields only to priority, as it would in kube-scheduler's queue.
        rank = -pod.priority, pod.created if pod.uid in waiters else -math.inf
        rules, given = {rule.name for rule in engine.rules_for(pod)}, 0
        rivals = (g for g in self._regrouped(now) if g and not rules.isdisjoint(g[0].refused_by))
        for group in islice(rivals, _MAX_GROUPS):
            while group and (-group[0].pod.priority, group[0].pod.created) < rank:
                if self._is_waiting(group[0]):
                    if given == _MAX_TURNS or not self._give(group[0], now):
                        break
                    given += 1
                group.popleft()
        return given > 0

    def _give(self, waiter: Waiter, now: float) -> bool:
        engine, pod = self._engine, waiter.pod
        room = engine.accepted(pod, engine.unpack(waiter.offer))
        if not room or (assumed := engine.assume(pod, room[0])) is None:
            return False
        engine.cache.set_hold(pod.uid, Hold(assumed, "turn", now + _SECONDS, yields=True))
        self._given.append((now + _SECONDS, waiter, waiter.refusals))
        self._waker.wake(waiter, roomOn=room[0])
        return True

    def _is_waiting(self, waiter: Waiter) -> bool:
        uid, cache = waiter.pod.uid, self._engine.cache
        unplaced = uid in cache.pending and uid not in cache.placed and uid not in cache.holds
        return unplaced and self._waiting.by_uid.get(uid) is waiter

    def _is_paused(self, now: float) -> bool:
        while self._given and self._given[0][0] <= now:
            until, waiter, refusals = self._given.popleft()
            if waiter.refusals == refusals and self._waiting.by_uid.get(waiter.pod.uid) is waiter:
                self._paused_until = until + _PAUSE
        return now < self._paused_until

    def _regrouped(self, now: float) -> list[deque[Waiter]]:
        if now - self._grouped_at > _REGROUP_SECONDS:
            groups: dict[int, deque[Waiter]] = {}
            for waiter in self._waiting.in_order():
                if waiter.refused_by:
                    groups.setdefault(waiter.alike, deque()).append(waiter)
            self._groups, self._grouped_at = list(groups.values()), now
        return self._groups
