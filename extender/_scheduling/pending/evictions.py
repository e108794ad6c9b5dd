"""The annotation by which an eviction's hold outlasts the process that made it."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated

import msgspec
from msgspec import Meta

from extender._cache.placements import Hold
from extender._engine.engine import Engine
from extender._engine.holds import hold_for, promised_victims
from extender._engine.steps import finish
from extender._engine.victims import indispensable, may_evict, passes_without
from extender._model.filters import Answer
from extender._model.pod import EVICTING, Pod
from extender._model.reasons import is_schedulers_refusal
from extender._model.wire import DECODE_ERRORS
from extender._scheduling.pending.record import PendingPod

AFTER_GRACE = 30.0
_LONGEST = 24 * 3600.0  # a grace period can be any number


class Evicting(msgspec.Struct, omit_defaults=True):
    node: str
    victims: Annotated[list[str], Meta(max_length=1000)]  # UIDs
    deadline: Annotated[datetime, Meta(tz=True)]
    failures: int = 0  # earlier evictions for the pod, after which it did not land


def is_leaving(pod: Pod, now: float) -> bool:
    """Whether it is terminating, and not stuck."""
    return pod.deletion_deadline is not None and now <= pod.deletion_deadline + AFTER_GRACE


def deadline_for(victims: Iterable[Pod], now: float) -> float:
    ends = (each.deletion_deadline or now + each.grace_seconds for each in victims)
    return min(max([now, *ends]), now + _LONGEST) + AFTER_GRACE


def encode_evicting(hold: Hold, failures: int = 0) -> str:
    uids, deadline = [each.uid for each in hold.victims], datetime.fromtimestamp(hold.until, UTC)
    return msgspec.json.encode(Evicting(hold.pod.node_name, uids, deadline, failures)).decode()


def evicting_of(pod: Pod) -> Evicting | None:
    if EVICTING not in pod.annotations:
        return None
    try:
        return msgspec.json.decode(pod.annotations[EVICTING], type=Evicting)
    except DECODE_ERRORS:
        return None


def review_eviction(engine: Engine, record: PendingPod, current: Hold | None) -> Hold | None:
    """The hold that the pod should have now.

    A pod's author can write the annotation too, so it earns only what the pod could have had.
    """
    pod, placed, now = record.pod, engine.cache.placed, engine.now()
    is_free = current is not None and not any(each.uid in placed for each in current.victims)
    if current is not None and is_free and current.until > now + AFTER_GRACE:
        current = replace(current, until=now + AFTER_GRACE)  # its victims have gone early
        record.evicting_until = current.until
    if current is not None and not current.yields:
        record.evicting_until = current.until  # our own, so it is trusted
        return current
    evicting = evicting_of(pod)
    if evicting is None or now >= evicting.deadline.timestamp() or not _could_preempt(pod):
        return None
    earned = record.evicting_until = record.evicting_until or now + AFTER_GRACE
    uids = [each.uid for each in current.victims] if current else evicting.victims
    victims = list(filter(None, map(placed.get, uids)))
    # Only victims that are all on their way out earn more time than it takes to evict them.
    ends = [each.deletion_deadline for each in victims]
    if victims and all(ends):
        earned = max(earned, *(end + AFTER_GRACE for end in ends if end))
    if now >= earned:
        return None
    if (hold := current or _justified_hold(engine, pod, evicting.node, victims)) is None:
        return None
    if hold.victims:
        record.evicting_until = earned
    until = min(record.evicting_until, evicting.deadline.timestamp())
    return replace(hold, until=until) if now < until else None


def has_victims_left(engine: Engine, pod: Pod) -> bool:
    evicting = evicting_of(pod)
    return evicting is not None and any(uid in engine.cache.placed for uid in evicting.victims)


def _justified_hold(engine: Engine, pod: Pod, node_name: str, victims: list[Pod]) -> Hold | None:
    node = engine.cache.nodes.get(node_name)
    if node is None or not any(rule.spec.entry.preempt for rule in engine.rules_for(pod)):
        return None
    filters = engine.filters(pod)
    if not all(
        each.terminating or (may_evict(engine, pod, each) and not filters.relies_on(node, each))
        for each in victims
    ):
        return None
    with engine.what_if(without=[pod.uid, *promised_victims(engine.cache, pod)]):
        leaving_first = sorted(victims, key=lambda each: not each.terminating)
        needed = finish(indispensable(leaving_first, passes_without(engine, pod, node_name)))
        if needed is None:
            return None
        with engine.what_if(without=[each.uid for each in needed]):
            if engine.filters(pod).answer(node) is Answer.NO:
                return None
        return hold_for(engine, pod, node_name, "eviction", 0, needed, yields=True)


def _could_preempt(pod: Pod) -> bool:
    is_barred = pod.spec.scheduling_gates or is_schedulers_refusal(pod.scheduling_message)
    return pod.may_preempt and not is_barred
