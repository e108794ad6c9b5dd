"""The one table of pending pods, which the watch and the verbs both feed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice

import msgspec

from extender._engine.engine import Engine
from extender._manifests import SCHEDULER_NAME
from extender._model.pod import EVICTING, Pod
from extender._model.reasons import CONTENDED, Refusal, is_schedulers_refusal, mentions_refusal
from extender._scheduling.pending.record import Passed, PendingPod, Wait, Waiter
from extender._scheduling.pending.sample import LEAST_SAMPLE, were_all_judged

_MAX_SCHEDULERS, _MAX_NAME = 100, 253
_MAX_BYTES = 32 * 2**20  # of pods that came with a verb, and so can be anything
_PASSED_SECONDS = 30.0
UNSEEN_SECONDS = 120.0  # for which a pod may be missing from a lagging watch, and not be gone
_SAME_CYCLE = 0.5
_MAX_VETOED = 20
_DECLINED_SECONDS = 600.0  # for which a failed hint counts

_encode = msgspec.json.Encoder(enc_hook=str).encode  # several times quicker than repr


class PendingPods:
    def __init__(self, engine: Engine, schedulers: Collection[str] = ()) -> None:
        """Without `schedulers`, that of the printed configuration is presumed until one calls."""
        self.by_uid: dict[str, PendingPod] = {}
        self.callers: set[str] = set()  # the schedulerName of each pod that we were asked about
        self.schedulers = set(schedulers or [SCHEDULER_NAME])  # those, and any that we are told of
        self.presumes_scheduler = not schedulers
        self._was_told = bool(schedulers)  # if so, other schedulers' pods are another extender's
        self.called_at = 0.0
        self.landed_preemptors: list[Pod] = []  # which still have our annotation
        self.on_change: Callable[[PendingPod], None] = lambda record: None
        self._engine, self._cache = engine, engine.cache
        self._bytes = 0
        self._cache.on_pending, self._cache.on_settled = self._on_pending, self._remove

    # The verbs.

    def note_scheduler(self, pod: Pod) -> None:
        self.called_at = self._engine.now()
        if pod.scheduler_name not in self.callers and len(self.callers) < _MAX_SCHEDULERS:
            self.callers.add(name := pod.scheduler_name[:_MAX_NAME])
            self.learn_of([name])

    def learn_of(self, schedulers: Collection[str]) -> None:
        if schedulers and self.presumes_scheduler:
            self.presumes_scheduler = False
            self.schedulers.clear()
        self.schedulers.update(schedulers)

    def note_call(self, pod: Pod) -> PendingPod:
        """Beyond the limit on memory the record is not kept, until the watch shows the pod."""
        self.note_scheduler(pod)
        if (record := self.by_uid.get(pod.uid)) is None:
            record = PendingPod(pod, is_seen=False)
            if self._charge(record, pod):
                self.by_uid[pod.uid] = record
                self.on_change(record)
        elif not record.is_seen and self._charge(record, pod):
            record.pod = pod
        record.asked_at = self.called_at
        wait = record.wait
        if wait and wait.hint and pod.nominated_node == wait.hint and not wait.was_hint_offered:
            wait.declined |= {wait.hint}  # if it is not, the pod passes and the wait ends
            wait.declined_at = self.called_at
        return record

    def note_passed(self, record: PendingPod, passed: Passed, shortlist: Sequence[str]) -> None:
        record.wait = None
        if self.by_uid.get(passed.pod.uid) is record:
            is_paid = record.pod is passed.pod or self._charge(record, passed.pod)
            record.passed, record.shortlist = passed if is_paid else None, shortlist

    def note_refused(
        self, record: PendingPod, offered: Sequence[str], refusals: Collection[Refusal] = ()
    ) -> Waiter:
        engine, now = self._engine, self._engine.now()
        self._end_pass(record)
        wait = record.wait = record.wait or Wait(now)
        wait.offer, wait.vetoed, wait.by_scheduler = engine.pack(offered), {}, not offered
        wait.offered = len(offered)
        # A hinted node is offered by itself first, and the sample follows in a call of its own.
        is_first_call = bool(wait.hint) and len(offered) == 1
        wait.is_sample = is_first_call or LEAST_SAMPLE <= len(offered) < len(self._cache.nodes)
        _note_condition(record)
        wait.refused_at, wait.unanswered, wait.contended = now, 0, CONTENDED in refusals
        wait.refused_by = frozenset(each.rule for each in refusals if each.rule)
        wait.alike = hash((engine.equivalence_key(record.pod), wait.is_sample or wait.offer))
        wait.refusals += 1
        if now - wait.declined_at > _DECLINED_SECONDS:
            wait.declined = frozenset()
        if wait.declined:  # an offered node was refused by the rules, and not by kube-scheduler
            wait.was_hint_offered |= wait.hint in wait.declined and wait.hint in offered
            wait.declined -= set(offered)
        return Waiter(record, wait)

    def note_vetoed(self, record: PendingPod, victims: Mapping[str, Sequence[str]]) -> None:
        """kube-scheduler would preempt on these nodes, but the rules would refuse all the same."""
        wait = record.wait
        if wait is None or self._engine.now() - wait.refused_at > _SAME_CYCLE:
            wait = self.note_refused(record, []).wait  # no filter came first
        wait.vetoed = dict(islice(victims.items(), _MAX_VETOED))

    def note_chosen(self, uid: str, node: str) -> Passed | None:
        """At its bind. Returns what its filter left."""
        if (record := self.by_uid.get(uid)) is None:
            return None
        if (record.shortlist or record.tries) and node in self._cache.nodes:
            record.shortlist = [node]
        return record.passed

    def note_denied(self, uid: str) -> None:
        """Admission has refused its Binding."""
        if record := self.by_uid.get(uid):
            record.denied_at = self._engine.now()

    # The loop.

    def waiter(self, uid: str) -> Waiter | None:
        record = self.by_uid.get(uid)
        return Waiter(record, record.wait) if record and record.wait else None

    def waiting(self) -> list[Waiter]:
        return [Waiter(record, record.wait) for record in self.by_uid.values() if record.wait]

    def in_order(self) -> list[Waiter]:
        """By priority and then age. One whose scheduler never called may not be ours."""

        def rank(waiter: Waiter) -> tuple[float, ...]:
            pod = waiter.record.pod
            is_foreign = pod.scheduler_name not in self.schedulers
            return is_foreign, -pod.priority, pod.created, waiter.wait.since

        return sorted(self.waiting(), key=rank)

    def expire(self) -> None:
        now = self._engine.now()
        for uid, record in [each for each in self.by_uid.items() if each[1].size]:
            idle = now - record.asked_at
            if idle > _PASSED_SECONDS:
                self._end_pass(record)
            is_useful = record.passed or record.wait or record.choice or record.promise
            is_awaited = idle <= (UNSEEN_SECONDS if is_useful else _PASSED_SECONDS)
            if not record.is_seen and (not is_awaited or self._cache.is_bound(uid)):
                self._remove(uid)

    def end_waits(self) -> None:
        """They are the binder's business."""
        for record in self.by_uid.values():
            record.wait = None

    def follow_conditions(self) -> int:
        """They say whom a peer or kube-scheduler refused. Returns how many were woken in vain."""
        wasted = 0
        for uid, record in self.by_uid.items():
            pod, wait = record.pod, record.wait
            blames_us = mentions_refusal(pod.scheduling_message)
            if pod.terminating or uid in self._cache.placed:
                record.wait = wait = None
            elif wait and wait.blames_us and not (blames_us or wait.vetoed):
                record.wait = None  # kube-scheduler's own filters now refuse it
                self.on_change(record)
                wasted += wait.unanswered > 0
            elif wait and not (wait.by_scheduler and wait.offer is None and blames_us):
                wait.blames_us = blames_us
            elif record.passed or not record.is_seen:
                continue
            elif blames_us and (not self._was_told or pod.scheduler_name in self.schedulers):
                record.wait = Wait(pod.created, blames_us=True)
            elif self._may_be_ours(pod) and is_schedulers_refusal(pod.scheduling_message):
                record.wait = Wait(pod.created, by_scheduler=True)
        return wasted

    def _may_be_ours(self, pod: Pod) -> bool:
        """Until a node has devices, a scheduler that sends us only their pods never calls."""
        asks_for_device = not self._engine.unadvertised_resources.isdisjoint(pod.requests)
        is_known = pod.scheduler_name in self.schedulers
        return is_known or (self.presumes_scheduler and asks_for_device)

    def _on_pending(self, pod: Pod) -> None:
        if pod.decode_error:
            return
        if (record := self.by_uid.get(pod.uid)) is None:
            record = self.by_uid[pod.uid] = PendingPod(pod, is_seen=True)
        record.pod, record.is_seen = pod, True
        _note_condition(record)
        if record.passed is None:
            self._end_pass(record)
        self.on_change(record)

    def _remove(self, uid: str) -> None:
        if record := self.by_uid.pop(uid, None):
            self._bytes -= record.size
            record.wait, record.size = None, 0
            if EVICTING in record.pod.annotations and self._cache.is_bound(uid):
                self.landed_preemptors.append(record.pod)
            self.on_change(record)

    def _end_pass(self, record: PendingPod) -> None:
        record.passed = None
        if record.is_seen:
            self._bytes -= record.size
            record.size = 0

    def _charge(self, record: PendingPod, pod: Pod) -> bool:
        size = 2000 + len(_encode(pod))
        if self._bytes - record.size + size > _MAX_BYTES:
            return False
        self._bytes += size - record.size
        record.size = size
        return True


def _note_condition(record: PendingPod) -> None:
    if (wait := record.wait) and wait.is_sample:
        wait.is_sample = not were_all_judged(record.pod.scheduling_message, wait.offered)
