"""The annotation by which an eviction's hold outlasts the process that made it."""

from datetime import UTC, datetime
from typing import Annotated

import msgspec
from msgspec import Meta

from extender._cache.placements import Hold
from extender._engine.engine import Engine
from extender._model.affinity import has_resources_for, suits
from extender._model.pod import EVICTING, Pod
from extender._model.reasons import is_schedulers_refusal
from extender._model.wire import DECODE_ERRORS

AFTER_GRACE = 30.0


class Record(msgspec.Struct):
    node: str
    victims: Annotated[list[str], Meta(max_length=1000)]  # UIDs
    deadline: Annotated[datetime, Meta(tz=True)]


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
        engine, cache, now = self._engine, self._engine.cache, self._engine.now()
        if current is not None and not current.yields:
            self._deadlines[pod.uid] = current.until  # our own, so it is trusted
            return current
        record = record_of(pod) if EVICTING in pod.annotations else None
        if record is None or not pod.may_preempt or is_schedulers_refusal(pod.scheduling_message):
            return None
        victims = tuple(filter(None, map(cache.placed.get, record.victims)))
        earned = self._deadlines.setdefault(pod.uid, now + AFTER_GRACE)
        for each in victims:
            if each.deletion_deadline and each.priority < pod.priority:
                earned = self._deadlines[pod.uid] = max(
                    earned, each.deletion_deadline + AFTER_GRACE
                )
        if now >= (until := min(earned, record.deadline.timestamp())):
            return None
        if current is not None:
            current.until = until
            return current
        node = cache.nodes.get(record.node)
        if node is None or not any(rule.spec.entry.preempt for rule in engine.rules_for(pod)):
            return None
        if any(
            not each.terminating and (each.priority >= pod.priority or engine.exemption(each))
            for each in victims
        ):
            return None
        promised = [each.uid for hold in cache.holds.values() for each in hold.victims]
        with engine.what_if(without=[pod.uid, *record.victims, *promised]):
            fits = suits(pod, node) and has_resources_for(pod, node)
            assumed = fits and not engine.check(pod, node.name) and engine.assume(pod, node.name)
        return Hold(assumed, "eviction", until, victims, yields=True) if assumed else None
