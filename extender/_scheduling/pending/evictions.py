"""The annotation by which an eviction's hold outlasts the process that made it."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated

import msgspec
from msgspec import Meta

from extender._cache.placements import Hold
from extender._engine.engine import Engine
from extender._engine.holds import promised_victims
from extender._engine.victims import indispensable, may_evict
from extender._model.affinity import has_resources_for, suits
from extender._model.pod import EVICTING, Pod
from extender._model.reasons import is_schedulers_refusal
from extender._model.wire import DECODE_ERRORS

_AFTER_GRACE = 30.0
_LONGEST = 24 * 3600.0  # a grace period can be any number


class Record(msgspec.Struct):
    node: str
    victims: Annotated[list[str], Meta(max_length=1000)]  # UIDs
    deadline: Annotated[datetime, Meta(tz=True)]


def is_leaving(pod: Pod, now: float) -> bool:
    """Whether it is terminating, and not stuck."""
    return pod.deletion_deadline is not None and now <= pod.deletion_deadline + _AFTER_GRACE


def deadline_for(victims: Iterable[Pod], now: float) -> float:
    ends = (each.deletion_deadline or now + each.grace_seconds for each in victims)
    return min(max([now, *ends]), now + _LONGEST) + _AFTER_GRACE


def encode_record(hold: Hold) -> str:
    uids, deadline = [each.uid for each in hold.victims], datetime.fromtimestamp(hold.until, UTC)
    return msgspec.json.encode(Record(hold.pod.node_name, uids, deadline)).decode()


def record_of(pod: Pod) -> Record | None:
    try:
        return msgspec.json.decode(pod.annotations.get(EVICTING, ""), type=Record)
    except DECODE_ERRORS:
        return None


class InheritedEvictions:
    """A pod's author can write the annotation too, so it earns only what the pod could have had."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._deadlines: dict[str, float] = {}  # by UID, so that rewriting it renews nothing

    def forget(self, uid: str) -> None:
        self._deadlines.pop(uid, None)

    def review(self, pod: Pod, current: Hold | None) -> Hold | None:
        """The hold that the pod should have now."""
        placed, now = self._engine.cache.placed, self._engine.now()
        if current is not None and not current.yields:
            self._deadlines[pod.uid] = current.until  # our own, so it is trusted
            return current
        record = record_of(pod) if EVICTING in pod.annotations else None
        if record is None or now >= record.deadline.timestamp() or not _could_preempt(pod):
            return None
        earned = self._deadlines.setdefault(pod.uid, now + _AFTER_GRACE)
        uids = [each.uid for each in current.victims] if current else record.victims
        victims = list(filter(None, map(placed.get, uids)))
        # Only victims that are all on their way out earn more time than it takes to evict them.
        ends = [each.deletion_deadline for each in victims]
        if victims and all(ends):
            earned = max(earned, *(end + _AFTER_GRACE for end in ends if end))
        if now >= earned:
            return None
        if (hold := current or self._justified_hold(pod, record.node, victims)) is None:
            return None
        if hold.victims:
            self._deadlines[pod.uid] = earned
        hold.until = min(self._deadlines[pod.uid], record.deadline.timestamp())
        return hold if now < hold.until else None

    def _justified_hold(self, pod: Pod, node_name: str, victims: list[Pod]) -> Hold | None:
        engine = self._engine
        node = engine.cache.nodes.get(node_name)
        if node is None or not any(rule.spec.entry.preempt for rule in engine.rules_for(pod)):
            return None
        if not all(p.terminating or may_evict(engine, pod, node_name, p) for p in victims):
            return None
        with engine.what_if(without=[pod.uid, *promised_victims(engine.cache, pod)]):
            running_first = sorted(victims, key=lambda each: each.terminating)
            if (needed := indispensable(engine, pod, node_name, running_first)) is None:
                return None
            with engine.what_if(without=[each.uid for each in needed]):
                fits = suits(pod, node) and has_resources_for(pod, node)
                assumed = engine.assume(pod, node_name) if fits else None
        return Hold(assumed, "eviction", 0, tuple(needed), yields=True) if assumed else None


def _could_preempt(pod: Pod) -> bool:
    is_barred = pod.spec.scheduling_gates or is_schedulers_refusal(pod.scheduling_message)
    return pod.may_preempt and not is_barred
