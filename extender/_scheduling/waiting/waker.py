"""Wakes refused pods when room appears, because kube-scheduler cannot see most of what makes room.

It asks the rules again twice a second and so needs no list of causes. Going by priority and age, it
places each pod on trial, so that one free slot wakes one pod and not every pod that waits.
"""

import asyncio
import time
from collections.abc import Callable, Hashable
from contextlib import ExitStack

import numpy as np

from extender._kube.errors import ApiError
from extender._scheduling.pods import FENCE, WOKEN, PodClient
from extender._scheduling.verbs import Verbs
from extender._scheduling.waiting.queue import Waiter
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle, log

_INTERVAL = 0.5
_MAX_PER_ROUND = 25
_TIME_SLICE = 0.01
_MAX_TRIAL = 0.1  # the trials cannot yield, as no verb may see them
_PATCH_RETRIES = 2

_Hopeful = list[tuple[Waiter, Hashable]]  # each with its kind


class Waker:
    def __init__(self, verbs: Verbs, pods: PodClient) -> None:
        self._verbs, self._engine, self._waiting = verbs, verbs.engine, verbs.waiting
        self._pods = pods
        self._failures = LogThrottle(interval=60)

    async def run(self, can_judge: Callable[[], bool], peer_binds: Callable[[], bool]) -> None:
        while True:
            await asyncio.sleep(_INTERVAL)
            if peer_binds():
                self._waiting.by_uid.clear()
            elif can_judge():
                await self.wake(can_judge)

    async def wake(self, can_judge: Callable[[], bool]) -> None:
        verbs = self._verbs
        wasted = self._waiting.reconcile(self._engine.now(), verbs.passed)
        hopeful = await self._with_room()
        if hopeful and can_judge():
            # Doubling gets past a long line of pods that kube-scheduler will not place anyway.
            chosen = self._choose(hopeful, spare=2 * wasted)
            await asyncio.gather(*(self._wake(waiter, node) for waiter, node in chosen))

    def _line(self) -> list[Waiter]:
        now, known = self._engine.now(), self._verbs.schedulers

        def rank(waiter: Waiter) -> tuple[float, ...]:
            pod = waiter.pod  # one of a scheduler that never called may be another extender's
            return pod.scheduler_name not in known, -pod.priority, pod.created, waiter.since

        return sorted((w for w in self._waiting.by_uid.values() if w.is_in_line(now)), key=rank)

    async def _with_room(self) -> _Hopeful:
        """Those that would fit if they were alone. Pods of one kind are judged once."""
        line = self._line()
        has_room: dict[Hashable, bool] = {}
        hopeful: _Hopeful = []
        started = slice_started = time.monotonic()
        for waiter in line:
            if (kind := self._kind(waiter)) not in has_room:
                has_room[kind] = self._find_room(waiter) is not None
            if has_room[kind]:
                hopeful.append((waiter, kind))
            if (busy := time.monotonic() - slice_started) > _TIME_SLICE:
                if hopeful and slice_started - started > _INTERVAL:
                    break  # a long line must not keep its head waiting
                await asyncio.sleep(2 * busy)  # the verbs come first
                slice_started = time.monotonic()
        return hopeful or self._overlooked(line)

    def _overlooked(self, line: list[Waiter]) -> _Hopeful:
        """A plugin without a shape may tell replicas apart, so each gets a turn by itself."""
        rules = [rule for rule in self._engine.rules if rule.mode == "enforce"]
        deadline = time.monotonic() + _TIME_SLICE
        hopeful: _Hopeful = []
        for waiter in sorted(line, key=lambda each: each.judged_at):
            waiter.judged_at = time.monotonic()
            unshaped = any(r.applies_to(waiter.pod) and r.shape(waiter.pod) is None for r in rules)
            if unshaped and self._find_room(waiter):
                hopeful.append((waiter, waiter.pod.uid))
            if waiter.judged_at > deadline:
                break
        return hopeful

    def _choose(self, hopeful: _Hopeful, spare: int) -> list[tuple[Waiter, str]]:
        cache, now = self._engine.cache, self._engine.now()
        deadline = time.monotonic() + _MAX_TRIAL
        chosen: list[tuple[Waiter, str]] = []
        exhausted: set[Hashable] = set()
        with ExitStack() as trials:
            for waiter, kind in hopeful:
                if len(chosen) == _MAX_PER_ROUND or time.monotonic() > deadline:
                    break
                pod, due = waiter.pod, waiter.is_due(now)
                left = pod.uid in cache.placed or pod.uid not in self._waiting.by_uid
                if left or kind in exhausted:
                    continue
                if (node := self._find_room(waiter)) is None:
                    exhausted.add(kind)
                    continue
                if due:
                    chosen.append((waiter, node))
                if due and spare:
                    spare -= 1
                else:
                    trials.callback(cache.release, cache.reserve(pod, node, now))
        return chosen

    def _find_room(self, waiter: Waiter) -> str | None:
        table = self._engine.cache.slots
        slots = waiter.offer.slots(table) if waiter.offer else np.fromiter(table.nodes, np.intp)
        feasible = slots[self._engine.filter(waiter.pod, slots).feasible]
        return table.nodes[feasible[0]].name if len(feasible) else None

    def _kind(self, waiter: Waiter) -> Hashable:
        pod = waiter.pod
        # Where a plugin gives no shape, the replicas of one workload are taken to be alike.
        notes = frozenset(each for each in pod.annotations.items() if each[0] not in (FENCE, WOKEN))
        template = pod.namespace, pod.owner, pod.labels, notes, pod.requests, pod.limits
        verdicts = [
            (rule, rule.is_overdue(pod), template if (shape := rule.shape(pod)) is None else shape)
            for rule in self._engine.rules_for(pod, "enforce")
        ]
        return waiter.offer, pod.tolerations, pod.priority_class_name, pod.images, *verdicts

    async def _wake(self, waiter: Waiter, node: str) -> None:
        pod = waiter.pod
        waiter.woken_at = self._engine.now()
        waiter.unanswered += 1
        try:
            if await self._pods.touch(pod, WOKEN) is None:
                self._waiting.by_uid.pop(pod.uid, None)
                return
        except ApiError as error:
            # One that an admission webhook keeps us from patching must not hold up the line.
            waiter.failed_patches += 1
            if waiter.failed_patches <= _PATCH_RETRIES:
                waiter.unanswered = 0
            if self._failures.should_log(None):
                log.warning("Failed to wake pod", pod=pod.key, err=str(error))
            return
        waiter.failed_patches = 0
        metrics.WAKEUPS.inc()
        log.info("Woke pod", pod=pod.key, roomOn=node)
