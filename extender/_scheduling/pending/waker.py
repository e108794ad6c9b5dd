"""Wakes refused pods when room appears, because kube-scheduler cannot see most of what makes room.

It asks the rules again twice a second and so needs no list of causes. Going by priority and age, it
places each pod on trial, so that one free slot wakes one pod and not every pod that waits.
"""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import NamedTuple

from extender._clock import Clock
from extender._engine.engine import Engine
from extender._kube.errors import ApiError
from extender._model.pod import WOKEN
from extender._scheduling.pending.queue import Waiter, WaitingPods
from extender._scheduling.pods import PodClient
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle, log

_INTERVAL = 0.5
_MAX_PER_ROUND = 25
_MAX_PATCHES = 500  # in flight, as each can take as long as the slowest admission webhook
_TIME_SLICE = 0.01
_MAX_TRIAL = 0.1  # the trials cannot yield, as no verb may see them
_PATCH_RETRIES = 2


class _Hopeful(NamedTuple):
    waiter: Waiter
    alike: Hashable


class Waker:
    def __init__(self, engine: Engine, waiting: WaitingPods, pods: PodClient, clock: Clock) -> None:
        self._engine, self._waiting, self._pods, self._clock = engine, waiting, pods, clock
        self._patching: dict[str, asyncio.Task[None]] = {}  # by UID
        self._failures = LogThrottle(interval=60)

    async def run(self, can_judge: Callable[[], bool], peer_binds: Callable[[], bool]) -> None:
        while True:
            await self._clock.sleep(_INTERVAL)
            for uid in [uid for uid, task in self._patching.items() if task.done()]:
                self._patching.pop(uid).result()  # so that a fault in one ends the process
            if peer_binds():
                self._waiting.by_uid.clear()
            elif can_judge():
                wasted = self._waiting.reconcile()
                if (hopeful := await self._with_room()) and can_judge():
                    # Doubling gets past a line of pods that kube-scheduler will not place anyway.
                    for waiter, node in self._choose(hopeful, spare=2 * wasted):
                        self.wake(waiter, roomOn=node)

    def wake(self, waiter: Waiter, **why: str) -> None:
        """Have kube-scheduler try the pod again, unless it was asked to a moment ago."""
        now, busy = self._clock.time(), len(self._patching) >= _MAX_PATCHES
        if waiter.is_due(now) and waiter.pod.uid not in self._patching and not busy:
            waiter.woken_at = now
            waiter.unanswered += 1
            self._patching[waiter.pod.uid] = asyncio.create_task(self._patch(waiter, why))

    def find_room(self, waiter: Waiter) -> str | None:
        engine, pod = self._engine, waiter.pod
        if accepted := engine.accepted(pod, engine.unpack(waiter.offer)):
            return accepted[0]
        for node, victims in waiter.vetoed.items():
            with engine.what_if(without=victims):
                if engine.check(pod, node) is None:
                    return node
        return None

    async def _with_room(self) -> list[_Hopeful]:
        """Those that would fit if they were alone. Pods that are alike are judged once."""
        now = self._clock.time()
        has_room: dict[Hashable, bool] = {}
        hopeful: list[_Hopeful] = []
        uncertain: list[Waiter] = []
        started = slice_started = self._clock.monotonic()
        for waiter in self._waiting.in_order():
            if not waiter.is_in_line(now):
                continue
            key, certain = self._engine.equivalence_key(waiter.pod)
            if (alike := (key, waiter.offer, *waiter.vetoed)) not in has_room:
                has_room[alike] = self.find_room(waiter) is not None
            elif not certain:
                uncertain.append(waiter)
            if has_room[alike]:
                hopeful.append(_Hopeful(waiter, alike))
            if (busy := self._clock.monotonic() - slice_started) > _TIME_SLICE:
                if hopeful and slice_started - started > _INTERVAL:
                    break  # a long line must not keep its head waiting
                await self._clock.sleep(2 * busy)  # the verbs come first
                slice_started = self._clock.monotonic()
        return hopeful or self._overlooked(uncertain)

    def _overlooked(self, uncertain: list[Waiter]) -> list[_Hopeful]:
        """A plugin without a shape may tell replicas apart, so each gets a turn by itself."""
        deadline = self._clock.monotonic() + _TIME_SLICE
        hopeful = []
        for waiter in sorted(uncertain, key=lambda each: each.judged_at):
            waiter.judged_at = self._clock.monotonic()
            if self.find_room(waiter):
                hopeful.append(_Hopeful(waiter, waiter.pod.uid))
            if waiter.judged_at > deadline:
                break
        return hopeful

    def _choose(self, hopeful: list[_Hopeful], spare: int) -> list[tuple[Waiter, str]]:
        engine, now = self._engine, self._clock.time()
        deadline = self._clock.monotonic() + _MAX_TRIAL
        chosen: list[tuple[Waiter, str]] = []
        exhausted: set[Hashable] = set()
        with ExitStack() as trials:
            for waiter, alike in hopeful:
                if len(chosen) == _MAX_PER_ROUND or self._clock.monotonic() > deadline:
                    break
                pod, due = waiter.pod, waiter.is_due(now)
                left = pod.uid in engine.cache.placed or pod.uid not in self._waiting.by_uid
                if left or alike in exhausted:
                    continue
                if (node := self.find_room(waiter)) is None:
                    exhausted.add(alike)
                    continue
                if due:
                    chosen.append((waiter, node))
                if due and spare:
                    spare -= 1
                elif assumed := engine.assume(pod, node):
                    trials.enter_context(engine.what_if(pods=[assumed]))
        return chosen

    async def _patch(self, waiter: Waiter, why: dict[str, str]) -> None:
        pod = waiter.pod
        try:
            if await self._pods.touch(pod, WOKEN) is None:
                self._waiting.remove(pod.uid)
                return
        except ApiError as error:
            # One that an admission webhook keeps us from patching must not hold up the line.
            waiter.failed_patches += 1
            waiter.wake_error = str(error)
            if waiter.failed_patches <= _PATCH_RETRIES:
                waiter.unanswered = 0
            if self._failures.should_log(None):
                log.warning("Failed to wake pod", pod=pod.key, err=str(error))
            return
        waiter.failed_patches, waiter.wake_error = 0, None
        metrics.WAKEUPS.inc()
        log.info("Woke pod", pod=pod.key, **why)
