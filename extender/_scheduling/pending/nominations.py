"""Holds the place of a pod that kube-scheduler has preempted for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from extender._cache.placements import Hold
from extender._engine.engine import Engine
from extender._model.pod import Pod

# kube-scheduler can leave a nomination standing for ever, so it counts only this long after the
# last victim has gone.
_SECONDS = 30.0
_PROMISE_SECONDS = 10.0  # by then a victim is terminating, or is not going to be


@dataclass
class _Promise:
    """Our answer to the preempt verb, from which kube-scheduler picks one node."""

    since: float
    victims: Mapping[str, Sequence[str]]


class Nominations:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._deadlines: dict[str, tuple[str, float]] = {}  # by UID, with the node
        self._promises: dict[str, _Promise] = {}

    def promise(self, uid: str, victims: Mapping[str, Sequence[str]]) -> None:
        self._deadlines.pop(uid, None)
        self._promises = {k: v for k, v in self._promises.items() if self.is_promised(k)}
        self._promises[uid] = _Promise(self._engine.now(), victims)

    def is_promised(self, uid: str) -> bool:
        promise = self._promises.get(uid)
        return promise is not None and self._engine.now() < promise.since + _PROMISE_SECONDS

    def newest_unshown(self) -> float:
        promises = self._promises.items()
        return max((each.since for uid, each in promises if uid not in self._deadlines), default=0)

    def doomed(self) -> set[str]:
        """The victims that kube-scheduler is about to delete."""
        return {v for uid, (node, _) in self._deadlines.items() for v in self._promised(uid, node)}

    def forget(self, uid: str) -> None:
        self._deadlines.pop(uid, None)
        self._promises.pop(uid, None)

    def review(self, pod: Pod, current: Hold | None) -> Hold | None:
        """The hold that the pod should have now."""
        cache, now = self._engine.cache, self._engine.now()
        if (node := cache.nodes.get(pod.nominated_node)) is None:
            self._deadlines.pop(pod.uid, None)
            return None
        known_node, until = self._deadlines.get(pod.uid, ("", 0))
        if known_node == node.name and now >= until:
            return None
        promised = self._promised(pod.uid, node.name)
        victims = tuple(
            each
            for each in node.pods
            if each.uid in promised or (each.terminating and each.priority < pod.priority)
        )
        if victims or known_node != node.name:
            until = now + _SECONDS
        self._deadlines[pod.uid] = node.name, until
        if current and current.pod.node_name == node.name:
            current.until, current.victims = until, victims
            return current
        with self._engine.what_if(without=[each.uid for each in victims]):
            assumed = self._engine.assume(pod, node.name)
        return Hold(assumed, "nomination", until, victims, yields=True) if assumed else None

    def _promised(self, uid: str, node: str) -> Sequence[str]:
        return self._promises[uid].victims.get(node, ()) if self.is_promised(uid) else ()
