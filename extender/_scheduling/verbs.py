"""The decisions behind the verbs. None awaits, so each is made on one consistent state."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from cachetools import TTLCache
from numpy.typing import NDArray

from extender._cache.cluster import Reservation
from extender._cache.slots import Indexes
from extender._engine.engine import Engine, Filtered
from extender._kube.events import EventRecorder
from extender._model.pod import Pod
from extender._scheduling.journal import Journal, count_reasons, summarize
from extender._scheduling.waiting.queue import Offer, WaitingPods
from extender._telemetry.logs import log

_MAX_SCHEDULERS = 100


class Passed(NamedTuple):
    """What filter leaves for bind, whose request carries no pod."""

    pod: Pod
    feasible: str
    reasons: str | None
    refusals: int


class Admitted(NamedTuple):
    reservation: Reservation
    overridden: list[str]  # the rules that object, but are not enforced or whose maxWait is over


class Verbs:
    def __init__(self, engine: Engine, events: EventRecorder) -> None:
        self.engine = engine
        self.waiting = WaitingPods(engine.cache)
        self.passed: TTLCache[str, Passed] = TTLCache(10_000, ttl=30)
        self.schedulers: set[str] = set()  # the schedulerName of the pods that we are asked about
        self._cache = engine.cache
        self._journal = Journal(engine, events)

    def note_scheduler(self, pod: Pod) -> None:
        if len(self.schedulers) < _MAX_SCHEDULERS:
            self.schedulers.add(pod.scheduler_name)

    def filter(self, pod: Pod, names: Sequence[str], slots: Indexes) -> Filtered:
        self.note_scheduler(pod)
        with self._cache.without([pod.uid]):
            result = self.engine.filter(pod, slots)
            self._journal.filtered(pod, result)
            if feasible := np.count_nonzero(result.feasible):
                waiter = self.waiting.by_uid.pop(pod.uid, None)
                reasons = summarize(count_reasons(result)) if feasible < len(names) else None
                passed = self.passed[pod.uid] = Passed(
                    pod, f"{feasible} of {len(names)}", reasons, waiter.refusals if waiter else 0
                )
                log.debug("Filtered pod", pod=pod.key, feasible=passed.feasible, reasons=reasons)
            elif names:
                self.passed.pop(pod.uid, None)
                waiter = self.waiting.add(pod, Offer.of(names, slots), self.engine.now())
                self._journal.refused(pod, result, waiter.refusals)
        return result

    def prioritize(self, pod: Pod, slots: Indexes) -> NDArray[np.int32]:
        """Scores with the lowest moved to 0, which ranks alike and can be left out of the reply."""
        with self._cache.without([pod.uid]):
            scores = self.engine.scores(pod, slots)
        lowest, highest = int(scores.min(initial=10)), int(scores.max(initial=0))
        log.debug("Scored pod", pod=pod.key, nodes=len(slots), lowest=lowest, highest=highest)
        return scores - np.int32(lowest)

    def preempt(self, pod: Pod, victims: Mapping[str, Collection[str]]) -> list[str]:
        """The nodes that the rules would accept once their victims, given by UID, are gone."""
        kept = []
        for node_name, uids in victims.items():
            with self._cache.without([pod.uid, *uids]):
                if self.engine.check(pod, node_name) is None:
                    kept.append(node_name)
        log.info("Reviewed preemption", pod=pod.key, nodes=f"{len(kept)} of {len(victims)}")
        return kept

    def admit(self, pod: Pod, node_name: str) -> Admitted | str:
        """The second check and the reservation, in one step. Returns the reason if it fails."""
        if reason := self.engine.check(pod, node_name):
            return reason
        node = self._cache.nodes[node_name]
        overridden = [
            f"{rule.name} ({'maxWait' if rule.mode == 'enforce' else rule.mode})"
            for rule in self.engine.rules
            if rule.mode != "enforce" or rule.is_overdue(pod)
            if not self.engine.exemption(pod)
            if rule.applies_to(pod) and rule.objection(pod, node)
        ]
        return Admitted(self._cache.reserve(pod, node_name, self.engine.now()), overridden)
