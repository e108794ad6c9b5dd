"""Holds the place of a pod that kube-scheduler has preempted for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from extender._cache.placements import Hold
from extender._engine.engine import Engine
from extender._engine.holds import hold_for
from extender._scheduling.pending.record import Nomination, PendingPod, Promise

# kube-scheduler can leave a nomination standing for ever, so it counts only this long after the
# last victim has gone.
_SECONDS = 30.0
_PROMISE_SECONDS = 10.0  # by then a victim is terminating, or is not going to be


class Nominations:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._promised: set[PendingPod] = set()  # lately, as every filter asks about these

    def promise(self, record: PendingPod, victims: Mapping[str, Sequence[str]]) -> None:
        record.promise, record.nomination = Promise(self._engine.now(), victims), None
        self._promised = {*filter(self.is_promised, self._promised), record}

    def is_promised(self, record: PendingPod) -> bool:
        promise = record.promise
        return promise is not None and self._engine.now() < promise.since + _PROMISE_SECONDS

    def newest_unshown(self) -> float:
        unshown = (each.promise for each in self._promised if each.nomination is None)
        return max((promise.since for promise in unshown if promise), default=0)

    def doomed(self) -> set[str]:
        """The victims that kube-scheduler is about to delete."""
        nominees = ((each, each.nomination) for each in self._promised)
        return {uid for each, on in nominees if on for uid in self._victims(each, on.node)}

    def forget(self, record: PendingPod) -> None:
        self._promised.discard(record)

    def review(self, record: PendingPod, current: Hold | None) -> Hold | None:
        """The hold that the pod should have now."""
        pod, now = record.pod, self._engine.now()
        if (node := self._engine.cache.nodes.get(pod.nominated_node)) is None:
            record.nomination = None
            return None
        known_node, until = record.nomination or ("", 0)
        if known_node == node.name and now >= until:
            return None
        promised = self._victims(record, node.name)
        victims = tuple(
            each
            for each in node.pods
            if each.uid in promised or (each.terminating and each.priority < pod.priority)
        )
        is_hint = record.wait and node.name in {record.wait.hint, *record.wait.declined}
        if is_hint and not victims and known_node != node.name:
            return None  # kube-scheduler may yet refuse the node, and the pod has no claim to it
        if victims or known_node != node.name:
            until = now + _SECONDS
        record.nomination = Nomination(node.name, until)
        if current and current.pod.node_name == node.name:
            return replace(current, until=until, victims=victims)
        return hold_for(self._engine, pod, node.name, "nomination", until, victims, yields=True)

    def _victims(self, record: PendingPod, node: str) -> Sequence[str]:
        promise = record.promise
        return promise.victims.get(node, ()) if promise and self.is_promised(record) else ()
