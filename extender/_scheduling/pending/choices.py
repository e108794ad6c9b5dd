"""Holds the place of a pod whose volume or device is settled before its bind.

kube-scheduler picks one of the nodes that filter passed, and ties the claim to it for good before
it tells us which. Until the claim shows the choice, the pod is undecided, and no rival may take a
place that it could need. From then on that one place is held.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import islice

from cachetools import TTLCache

from extender._cache.placements import Hold
from extender._engine.contention import Options, is_contended, is_one_place
from extender._engine.engine import Engine
from extender._engine.holds import hold_for
from extender._model.filters import suits
from extender._model.pod import Pod
from extender._model.reasons import is_schedulers_refusal
from extender._scheduling.pending.claims import ClaimWatch, Pin
from extender._scheduling.pending.record import Choice, PendingPod

UNPROVEN_SECONDS = 10.0
_PROVEN_SECONDS = 660.0  # kube-scheduler gives provisioning ten minutes, and then filters again
_RETRY_SECONDS = 3.0
_ROOMY = 200  # nodes that a volume allows; among so many, holding any one will do


class Choices:
    def __init__(self, engine: Engine, claims: ClaimWatch) -> None:
        self.undecided: dict[str, Options] = {}  # by UID, with the nodes that each may yet get
        self._engine, self._claims = engine, claims
        # The nodes that match a volume's affinity, which the pods of a zone share.
        self._allowed: TTLCache[Hashable, list[str]] = TTLCache(100, _RETRY_SECONDS, engine.now)

    def is_settling(self, pod: Pod) -> bool:
        return not self._claims.pin(pod).settled and bool(self._engine.rules_for(pod))

    def try_pass(self, record: PendingPod, pod: Pod, nodes: Sequence[str]) -> bool:
        passed, now = Options(pod, nodes), self._engine.now()
        if self.undecided and is_contended(self._engine, [*self.undecided.values(), passed], []):
            return False
        # A provisioner that never delivers has the pod tried again and again.
        is_retry = record.choice is not None and (record.wait is None or record.wait.contended)
        first_since = record.choice.first_since if record.choice and is_retry else now
        record.choice = Choice(first_since, now, passed, earlier_messages={pod.scheduling_message})
        return True

    def is_endangered_by(self, pod: Pod, node: str) -> bool:
        return is_contended(self._engine, list(self.undecided.values()), [Options(pod, [node])])

    def end_attempt(self, record: PendingPod) -> None:
        """At its bind or its next verb. A choice that it made stands, if the claim shows it."""
        self.undecided.pop(record.pod.uid, None)
        if record.choice:
            record.choice.passed = None

    def review(self, record: PendingPod, current: Hold | None) -> Hold | None:
        """The hold that the pod should have now."""
        pod, now = record.pod, self._engine.now()
        pin = self._claims.pin(pod)
        self.undecided.pop(pod.uid, None)
        if (choice := record.choice) is None:
            gated = pod.spec.scheduling_gates
            if pin.chosen_at is None or gated or not self._engine.rules_for(pod):
                return None
            choice = record.choice = Choice(since := min(now, pin.chosen_at), since)
        choice.shown = pin.chosen_at is not None
        until = choice.first_since + _PROVEN_SECONDS
        if not choice.shown:
            until = min(until, choice.since + UNPROVEN_SECONDS)
        given_up = _is_given_up(choice, pod.scheduling_message, now)
        if now >= until or not (choice.passed or choice.shown) or given_up:
            return None
        if choice.shown and not (pin.node or any(pin.terms)):
            return None  # its volume can be used anywhere
        nodes = self._engine.cache.nodes
        if current and (held := nodes.get(current.pod.node_name)) and pin.allows(held):
            return replace(current, until=until)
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
        return hold_for(self._engine, pod, possible[0], "claim", until) if possible else None

    def _first_open_node(self, pod: Pod, pin: Pin) -> list[str]:
        """Anyone can annotate a claim, so it earns only a place that the pod could be given."""
        nodes, terms = self._engine.cache.nodes, tuple(pin.terms)
        if (names := [pin.node] if pin.node else self._allowed.get(terms)) is None:
            names = self._allowed[terms] = [name for name in nodes if pin.allows(nodes[name])]
        accepted = (nodes[name] for name in self._engine.accepted(pod, names))
        return list(islice((n.name for n in accepted if pin.allows(n) and suits(pod, n)), 1))


def _is_given_up(choice: Choice, message: str, now: float) -> bool:
    """Whether kube-scheduler's own filters have refused the pod since ours last passed it.

    A retry can overtake the refusal before it, which then reaches us only after the filter.
    """
    if choice.passed and now < choice.since + UNPROVEN_SECONDS:
        choice.earlier_messages.add(message)
    return message not in choice.earlier_messages and is_schedulers_refusal(message)
