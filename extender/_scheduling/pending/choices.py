"""Holds the place of a pod whose volume or device is settled before its bind.

kube-scheduler picks one of the nodes that filter passed, and ties the claim to it for good before
it tells us which. Until the claim shows the choice, the pod is undecided, and no rival may take a
place that it could need. From then on that one place is held.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from cachetools import TTLCache

from extender._cache.placements import Hold
from extender._engine.contention import Options, is_contended, is_one_place
from extender._engine.engine import Engine
from extender._model.affinity import suits
from extender._model.pod import Pod
from extender._model.reasons import is_schedulers_refusal
from extender._scheduling.pending.claims import ClaimWatch, Pin, claim_keys

UNPROVEN_SECONDS = 10.0
_PROVEN_SECONDS = 660.0  # kube-scheduler gives provisioning ten minutes, and then filters again
_RETRY_SECONDS = 3.0
_ROOMY = 200  # nodes that a volume allows; among so many, holding any one will do


@dataclass
class _Choice:
    """What is known about one pending pod."""

    since: float
    passed: Options | None = None  # unless the choice was made before this process was asked
    shown: bool = False
    retry_at: float = 0
    earlier_messages: set[str] = field(default_factory=set)

    def is_given_up(self, message: str, now: float) -> bool:
        """Whether kube-scheduler's own filters have refused the pod since ours last passed it.

        A retry can overtake the refusal before it, which then reaches us only after the filter.
        """
        if self.passed and now < self.since + UNPROVEN_SECONDS:
            self.earlier_messages.add(message)
        return message not in self.earlier_messages and is_schedulers_refusal(message)


class Choices:
    def __init__(self, engine: Engine, claims: ClaimWatch) -> None:
        self.undecided: dict[str, Options] = {}  # this and the next are keyed by UID
        self._choices: dict[str, _Choice] = {}
        self._engine, self._claims = engine, claims
        # The nodes that match a volume's affinity, which the pods of a zone share.
        self._allowed: TTLCache[Hashable, list[str]] = TTLCache(100, _RETRY_SECONDS, engine.now)

    def is_settling(self, pod: Pod) -> bool:
        return not self._claims.pin(pod).settled and bool(self._engine.rules_for(pod))

    def any_unshown(self, within: float) -> bool:
        recent = self._engine.now() - within
        return any(c.passed and not c.shown and c.since > recent for c in self._choices.values())

    def newest_unshown(self) -> float:
        unshown = (self._choices[uid] for uid in self.undecided if not self._choices[uid].shown)
        return max((choice.since for choice in unshown), default=0)

    def waiting_on(self, claims: set[str]) -> list[str]:
        return [
            uid
            for uid, choice in self._choices.items()
            if choice.passed and not claims.isdisjoint(claim_keys(choice.passed.pod))
        ]

    def try_pass(self, pod: Pod, nodes: Sequence[str]) -> bool:
        passed = Options(pod, nodes)
        if self.undecided and is_contended(self._engine, [*self.undecided.values(), passed], []):
            return False
        earlier = {pod.scheduling_message}
        self._choices[pod.uid] = _Choice(self._engine.now(), passed, earlier_messages=earlier)
        return True

    def is_endangered_by(self, pod: Pod, node: str) -> bool:
        return is_contended(self._engine, list(self.undecided.values()), [Options(pod, [node])])

    def end_attempt(self, uid: str) -> None:
        """At its bind or its next verb. A choice that it made stands, if the claim shows it."""
        self.undecided.pop(uid, None)
        if choice := self._choices.get(uid):
            choice.passed = None

    def retry_all(self) -> None:
        for choice in self._choices.values():
            choice.retry_at = 0

    def forget(self, uid: str) -> None:
        self._choices.pop(uid, None)
        self.undecided.pop(uid, None)

    def review(self, pod: Pod, current: Hold | None) -> Hold | None:
        """The hold that the pod should have now."""
        pin, now = self._claims.pin(pod), self._engine.now()
        self.undecided.pop(pod.uid, None)
        if (choice := self._choices.get(pod.uid)) is None:
            gated = pod.spec.scheduling_gates
            if pin.chosen_at is None or gated or not self._engine.rules_for(pod):
                return None
            choice = self._choices[pod.uid] = _Choice(min(now, pin.chosen_at))
        choice.shown = pin.chosen_at is not None
        until = choice.since + (_PROVEN_SECONDS if choice.shown else UNPROVEN_SECONDS)
        given_up = choice.is_given_up(pod.scheduling_message, now)
        if now >= until or not (choice.passed or choice.shown) or given_up:
            return None
        if choice.shown and not (pin.node or any(pin.terms)):
            return None  # its volume can be used anywhere
        nodes = self._engine.cache.nodes
        if current and (held := nodes.get(current.pod.node_name)) and pin.allows(held):
            current.until = until
            return current
        if choice.passed:
            possible = [n for n in choice.passed.nodes if n in nodes and pin.allows(nodes[n])]
            is_open = now < choice.since + UNPROVEN_SECONDS
            roomy = choice.shown and len(possible) > _ROOMY
            if is_open and not roomy and not is_one_place(self._engine, possible):
                self.undecided[pod.uid] = Options(pod, possible)
                return None
            possible = list(self._engine.accepted(pod, possible) or possible)
        elif now >= choice.retry_at:
            possible = self._first_open_node(pod, pin)
            # With a bound volume and no place to keep, it waits its turn like any other pod.
            choice.retry_at = math.inf if pin.settled and not possible else now + _RETRY_SECONDS
        else:
            return None
        assumed = self._engine.assume(pod, possible[0]) if possible else None
        return Hold(assumed, "claim", until) if assumed else None

    def _first_open_node(self, pod: Pod, pin: Pin) -> list[str]:
        """Anyone can annotate a claim, so it earns only a place that the pod could be given."""
        nodes, terms = self._engine.cache.nodes, tuple(pin.terms)
        if (names := [pin.node] if pin.node else self._allowed.get(terms)) is None:
            names = self._allowed[terms] = [name for name in nodes if pin.allows(nodes[name])]
        accepted = (nodes[name] for name in self._engine.accepted(pod, names))
        return list(islice((n.name for n in accepted if pin.allows(n) and suits(pod, n)), 1))
