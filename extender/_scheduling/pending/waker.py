"""Wakes refused pods when room appears, because kube-scheduler cannot see most of what makes room.

It asks the rules again at each round and so needs no list of causes. Going by priority and age, it
places each pod on trial, so that one free slot wakes one pod and not every pod that waits.
"""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import ExitStack
from heapq import nlargest
from typing import NamedTuple

from extender._clock import Clock
from extender._engine.engine import Engine
from extender._kube.errors import ApiError
from extender._model.filters import Answer, wishes_of
from extender._model.pod import WOKEN, Pod
from extender._scheduling.pacing import Pace, Tasks
from extender._scheduling.pending.record import Waiter
from extender._scheduling.pending.sample import worth_trying
from extender._scheduling.pods import PodClient
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle, log

_MAX_PER_ROUND = 25
_MAX_PATCHES = 500  # in flight, as each can take as long as the slowest admission webhook
_TIME_SLICE = 0.01
_MAX_SEARCH = 0.5  # a long line must not keep its head waiting
_MAX_TRIAL = 0.04  # the trials cannot pause, as no verb may see them
_MAX_NEWEST = 20  # nodes that are put to the model while a filter waits
_PATCH_RETRIES = 2
_MAX_BLIND_WAKES = 3  # where the model is not sure, of a pod whose refusal we do not get to see
_VETOED = "no candidate node for preemption"  # as kube-scheduler reports an empty answer of ours


class _Hopeful(NamedTuple):
    waiter: Waiter
    alike: Hashable


class Waker:
    def __init__(self, engine: Engine, pods: PodClient, tasks: Tasks, clock: Clock) -> None:
        self._engine, self._pods, self._tasks, self._clock = engine, pods, tasks, clock
        self._patches = 0
        self._failures = LogThrottle(interval=60)

    async def wake_those_with_room(self, line: Sequence[Waiter], spare: int) -> None:
        """`spare` more are woken than there is room for."""
        for waiter, node in self._choose(await self._with_room(line), spare):
            self.wake(waiter, node)
        now = self._clock.time()
        for waiter in [each for each in line if each.wait.by_scheduler or each.wait.hint]:
            wait, pod = waiter.wait, waiter.pod
            if wait.offer is None and not wait.woken_at and _VETOED in pod.scheduling_message:
                self.wake(waiter, reason="an earlier binder turned its preemption down")
            elif wait.is_hint_spent and wait.hint == pod.nominated_node and wait.is_due(now):
                self.wake(waiter, reason="the node that it was pointed at was refused")

    def wake(self, waiter: Waiter, room: str | None = None, *, reason: str | None = None) -> None:
        """Have kube-scheduler try the pod again, unless it was asked to a moment ago."""
        wait, now = waiter.wait, self._clock.time()
        wait.unusable = None
        if waiter.is_current and wait.is_due(now) and self._patches < _MAX_PATCHES:
            wait.woken_at, wait.is_being_woken = now, True
            wait.unanswered += 1
            self._patches += 1
            self._tasks.start(self._patch(waiter, room, reason))

    def find_room(self, waiter: Waiter) -> str | None:
        """A node that the pod would get, or preempt on, if kube-scheduler tried it now."""
        engine, pod, wait = self._engine, waiter.pod, waiter.wait
        if wait.is_ours and (node := self._offered_room(waiter)):
            return node
        for node, victims in wait.vetoed.items():
            with engine.what_if(without=victims):
                if engine.check(pod, node) is None:
                    return node
        if wait.is_sample:
            return self._unoffered_room(waiter, may_guess=True)
        if self._is_overlooked(waiter):
            may_guess = wait.by_scheduler and wait.unanswered < _MAX_BLIND_WAKES
            return self._unoffered_room(waiter, may_guess=may_guess)
        return None

    def may_fit(self, waiter: Waiter) -> bool:
        """Whether it has room, or will have if a bind that is under way fails."""
        with self._engine.what_if(without=list(self._engine.cache.reservations)):
            return self.find_room(waiter) is not None

    def free_room(self, waiter: Waiter) -> str | None:
        """A node that the pod would surely get as it is, whether or not it was in the sample."""
        engine, pod, wait = self._engine, waiter.pod, waiter.wait
        if (node := self._offered_room(waiter)) or not wait.is_sample or wait.defies_model:
            return node
        # A filter waits for this, so only the rounds ask the model about a node a second time.
        accepted = engine.accepted(pod, list(engine.cache.nodes))
        known = set(engine.unpack(wait.unusable)) if wait.unusable else set()
        node = self._usable(pod, [name for name in accepted if name not in known])
        wait.unusable = None if node else engine.pack(accepted)
        return node

    def room_among(self, waiter: Waiter, names: Sequence[str]) -> str | None:
        """One that has joined, or opened up, since kube-scheduler made its offer."""
        nodes, accepted = self._engine.cache.nodes, self._engine.accepted(waiter.pod, names)
        newest = nlargest(_MAX_NEWEST, accepted, key=lambda name: nodes[name].created)
        return self._usable(waiter.pod, newest)

    def _offered_room(self, waiter: Waiter) -> str | None:
        nodes = self._engine.unpack(waiter.wait.offer)
        return next(iter(self._engine.accepted(waiter.pod, nodes)), None)

    def _unoffered_room(self, waiter: Waiter, *, may_guess: bool) -> str | None:
        engine, pod = self._engine, waiter.pod
        if not (accepted := engine.accepted(pod, list(engine.cache.nodes))):
            return None
        with engine.as_candidate(pod):
            names = worth_trying(engine, pod, waiter.wait, accepted)
        return self._usable(pod, names, may_guess=may_guess)

    def _usable(self, pod: Pod, names: Sequence[str], *, may_guess: bool = False) -> str | None:
        """The first of these that kube-scheduler's own filters would pass."""
        engine, guess = self._engine, None
        if names:
            with engine.as_candidate(pod):
                filters = engine.filters(pod)
                for name in names:
                    if (answer := filters.answer(engine.cache.nodes[name])) is Answer.YES:
                        return name
                    guess = guess or (name if answer is Answer.UNKNOWN and may_guess else None)
        return guess

    def _is_overlooked(self, waiter: Waiter) -> bool:
        """When a node joins, kube-scheduler holds even an ignored resource against it."""
        return not self._engine.unadvertised_resources.isdisjoint(waiter.pod.requests)

    async def _with_room(self, line: Iterable[Waiter]) -> list[_Hopeful]:
        """Those that would fit if they were alone. Pods that are alike are judged once."""
        now, deadline = self._clock.time(), self._clock.monotonic() + _MAX_SEARCH
        pace = Pace(self._clock)
        has_room: dict[Hashable, bool] = {}
        hopeful: list[_Hopeful] = []
        uncertain: list[Waiter] = []
        for waiter in line:
            wait, pod = waiter.wait, waiter.pod
            if not (wait.is_in_line(now) and (wait.is_ours or self._is_overlooked(waiter))):
                continue
            key, certain = self._engine.equivalence_key(pod)
            by_model = wait.is_sample or wait.by_scheduler
            nodes = (wishes_of(pod), wait.declined) if by_model else wait.offer
            if not by_model and self._is_overlooked(waiter):
                key = key, wishes_of(pod)
            if (alike := (key, nodes, *wait.vetoed)) not in has_room:
                has_room[alike] = self.find_room(waiter) is not None
            elif not certain:
                uncertain.append(waiter)
            if has_room[alike]:
                hopeful.append(_Hopeful(waiter, alike))
            if hopeful and self._clock.monotonic() > deadline:
                break
            await pace.pause()
        return hopeful or self._judged_singly(uncertain)

    def _judged_singly(self, uncertain: list[Waiter]) -> list[_Hopeful]:
        """A plugin without a shape may tell replicas apart, so each gets a turn by itself."""
        deadline = self._clock.monotonic() + _TIME_SLICE
        hopeful = []
        for waiter in sorted(uncertain, key=lambda each: each.wait.judged_at):
            waiter.wait.judged_at = self._clock.monotonic()
            if self.find_room(waiter):
                hopeful.append(_Hopeful(waiter, waiter.pod.uid))
            if waiter.wait.judged_at > deadline:
                break
        return hopeful

    def _choose(self, hopeful: list[_Hopeful], spare: int) -> list[tuple[Waiter, str]]:
        engine, now = self._engine, self._clock.time()
        deadline = self._clock.monotonic() + _MAX_TRIAL
        chosen: list[tuple[Waiter, str]] = []
        exhausted: set[Hashable] = set()
        with ExitStack() as trials:
            for waiter, alike in hopeful:
                if len(chosen) == _MAX_PER_ROUND or (chosen and self._clock.monotonic() > deadline):
                    break
                pod, due = waiter.pod, waiter.wait.is_due(now)
                if pod.uid in engine.cache.placed or not waiter.is_current or alike in exhausted:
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

    async def _patch(self, waiter: Waiter, room: str | None, reason: str | None) -> None:
        pod, wait = waiter.pod, waiter.wait
        try:
            await self._point_at(waiter, room)
            if (touched := await self._pods.touch(pod, WOKEN)) is None:
                waiter.record.wait = None
                return
            if wait.by_scheduler and not touched.node_name:
                await self._pods.requeue(touched)
        except ApiError as error:
            # One that an admission webhook keeps us from patching must not hold up the line.
            wait.failed_patches += 1
            wait.wake_error = str(error)
            if wait.failed_patches <= _PATCH_RETRIES:
                wait.unanswered = 0
            if self._failures.should_log(None):
                log.warning("Failed to wake pod", pod=pod.key, err=str(error))
            return
        finally:
            self._patches -= 1
            wait.is_being_woken = False
        wait.failed_patches, wait.wake_error = 0, None
        metrics.WAKEUPS.inc()
        log.info("Woke pod", pod=pod.key, roomOn=room, reason=reason)

    async def _point_at(self, waiter: Waiter, room: str | None) -> None:
        """kube-scheduler tries a pod's nominated node first, whether or not it is in the sample."""
        pod, wait = waiter.pod, waiter.wait
        hint = room if wait.is_sample and room not in wait.vetoed else None
        if pod.nominated_node not in ("", wait.hint) or not (hint or pod.nominated_node):
            return  # the nomination is kube-scheduler's own, or there is none to make or take back
        wait.hint, wait.was_hint_offered = hint or "", False
        try:
            await self._pods.nominate(pod, hint)
        except ApiError as error:  # it can still be woken, and may then get another sample
            if self._failures.should_log("hint"):
                log.warning("Failed to point kube-scheduler at node", pod=pod.key, err=str(error))
