"""Gives freed room to the waiting pods by priority and then age.

kube-scheduler retries pods that are backing off in the order in which it last tried them. So when
a pod is about to get room that one ahead of it is waiting for, that room is held for the other.
"""

import math
from collections import deque
from collections.abc import Collection, Sequence
from itertools import islice

from extender._engine.engine import Engine
from extender._engine.holds import hold_for
from extender._scheduling.pending.backlog import LONG_LINE
from extender._scheduling.pending.holds import TURN_SECONDS, HoldKeeper
from extender._scheduling.pending.queue import PendingPods
from extender._scheduling.pending.record import PendingPod, Wait, Waiter
from extender._scheduling.pending.waker import Waker

_LONG_SECONDS = 30.0  # in a long line, a pod may have to wait out its backoff of up to 25s
_PAUSE = 30.0  # after a turn has gone unused, so that pods which never come starve nobody
_REGROUP_SECONDS = 0.5
_MAX_GROUPS, _MAX_TURNS = 10, 25  # for one filter
_LAST = math.inf, math.inf


class Turns:
    def __init__(
        self, engine: Engine, pending: PendingPods, holds: HoldKeeper, waker: Waker
    ) -> None:
        self._engine, self._pending, self._holds, self._waker = engine, pending, holds, waker
        self._groups: list[deque[Waiter]] = []  # of pods that are alike, each in order
        self._lined_up: set[Wait] = set()  # those in the groups
        self._first_left_out = _LAST  # of the pods that were refused since they were grouped
        self._given: deque[tuple[float, Waiter]] = deque()  # until when
        self._grouped_at = self._paused_until = self._missed_at = -math.inf

    def note_refusal(self, waiter: Waiter, offered: Collection[str]) -> None:
        wait, hold = waiter.wait, self._engine.cache.holds.get(waiter.pod.uid)
        if hold and hold.kind == "turn" and (node := hold.pod.node_name) not in offered:
            if not wait.is_sample:
                self._missed_at = self._engine.now()  # for a reason that the model may not know
            elif node not in wait.declined and self._engine.check(waiter.pod, node) is None:
                return  # it was tried before the hint was there, and its node was not looked at
        self._holds.end(waiter.pod.uid, "turn")
        wait.turn_until = 0
        if wait not in self._lined_up and self._belongs_in_line(waiter):
            self._first_left_out = min(self._first_left_out, _rank(waiter))

    def give_ahead_of(self, record: PendingPod, passed: Sequence[str]) -> bool:
        """Hold whatever room there is for those that come first. Returns whether there was any."""
        engine, pod, now = self._engine, record.pod, self._engine.now()
        # A pod that has not waited yields only to priority, as it would in kube-scheduler's queue.
        rank = -pod.priority, pod.created if record.wait else -math.inf
        if now - self._grouped_at > _REGROUP_SECONDS or self._first_left_out < rank:
            self._regroup(now)
        if not self._groups or pod.uid in engine.cache.holds or self._is_paused(now):
            return False
        rules, given = {rule.name for rule in engine.rules_for(pod)}, 0
        related = (g for g in self._groups if g and not rules.isdisjoint(g[0].wait.refused_by))
        rivals = list(islice(related, _MAX_GROUPS))
        while given < _MAX_TURNS and (rivals := [g for g in rivals if g and _rank(g[0]) < rank]):
            group = min(rivals, key=lambda each: _rank(each[0]))
            if self._is_waiting(group[0]):
                if not self._give(group[0], passed, now):
                    rivals.remove(group)
                    continue
                given += 1
            self._lined_up.discard(group.popleft().wait)
        return given > 0

    def _give(self, waiter: Waiter, passed: Sequence[str], now: float) -> bool:
        node = self._waker.free_room(waiter)
        if node is None and not waiter.wait.defies_model and now > self._missed_at + _PAUSE:
            node = self._waker.room_among(waiter, passed)
        if node is None:
            return False
        until = now + (_LONG_SECONDS if len(self._pending.by_uid) >= LONG_LINE else TURN_SECONDS)
        if (hold := hold_for(self._engine, waiter.pod, node, "turn", until, yields=True)) is None:
            return False
        self._holds.keep(hold)
        waiter.wait.turn_until = until
        self._given.append((until, waiter))
        self._waker.wake(waiter, node)
        return True

    def _belongs_in_line(self, waiter: Waiter) -> bool:
        return bool(waiter.wait.refused_by) and waiter.pod.uid not in self._engine.cache.holds

    def _is_waiting(self, waiter: Waiter) -> bool:
        uid, cache = waiter.pod.uid, self._engine.cache
        is_unplaced = waiter.record.is_seen and uid not in cache.placed and uid not in cache.holds
        return is_unplaced and waiter.is_current

    def _is_paused(self, now: float) -> bool:
        while self._given and self._given[0][0] <= now:
            until, waiter = self._given.popleft()
            if waiter.is_current and waiter.wait.turn_until == until:
                self._paused_until = until + _PAUSE
        return now < self._paused_until

    def _regroup(self, now: float) -> None:
        groups: dict[int, deque[Waiter]] = {}
        for waiter in self._pending.in_order():
            if self._belongs_in_line(waiter):
                groups.setdefault(waiter.wait.alike, deque()).append(waiter)
        self._groups, self._grouped_at = list(groups.values()), now
        self._lined_up = {waiter.wait for group in self._groups for waiter in group}
        self._first_left_out = _LAST


def _rank(waiter: Waiter) -> tuple[float, float]:
    return -waiter.pod.priority, waiter.pod.created
