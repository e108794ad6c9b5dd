"""The one writer of holds. It gives each pending pod the hold that it is due, and makes rivals
wait where that is still open.

Holds follow from what the API server stores, so a new binder arrives at the same ones.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from extender._cache.placements import Hold, HoldKind
from extender._clock import Clock
from extender._engine.engine import Engine, Filtered
from extender._engine.holds import hold_for
from extender._model.pod import EVICTING, Pod
from extender._scheduling.pending.choices import UNPROVEN_SECONDS, Choices
from extender._scheduling.pending.claims import ClaimWatch, claim_keys
from extender._scheduling.pending.evictions import has_victims_left, review_eviction
from extender._scheduling.pending.nominations import Nominations
from extender._scheduling.pending.queue import UNSEEN_SECONDS, PendingPods
from extender._scheduling.pending.record import PendingPod
from extender._scheduling.pending.returns import hold_for_return
from extender._telemetry.logs import log

_PATIENCE = 0.5  # for a choice to show in the watch; it holds up kube-scheduler's one loop
_LOADING_PATIENCE = 4.0
TURN_SECONDS = 15.0
_UNLOGGED = ("shortlist", "turn")  # they come with every pod of a busy rule


class HoldKeeper:
    def __init__(
        self, engine: Engine, claims: ClaimWatch, pending: PendingPods, clock: Clock
    ) -> None:
        self.nominations = Nominations(engine)
        self.on_claimed: Callable[[Hold, Pod], None] = lambda hold, successor: None
        self._choices = Choices(engine, claims)
        self._engine, self._cache, self._claims = engine, engine.cache, claims
        self._pending, self._clock = pending, clock
        self._changed: set[PendingPod] = set()
        self._changed_claims: set[str] = set()
        self._basis: object = None  # what the last review of all pods went by
        self._next_end = math.inf  # of any hold, or earlier
        self._loading_since: float | None = None
        pending.on_change, claims.on_change = self._on_change, self._changed_claims.add
        self._cache.on_departed = self._on_departed

    # Writing.

    def keep(self, hold: Hold) -> None:
        """It replaces the pod's other hold."""
        self._write(hold.pod.uid, hold)
        if hold.successor:  # which may be there already
            pods = (record.pod for record in self._pending.by_uid.values())
            if due := [p for p in pods if hold.successor.matches(p) and self._may_take(p, hold)]:
                self._hand_over(hold, min(due, key=lambda pod: pod.created))

    def end(self, uid: str, *kinds: HoldKind) -> None:
        if self._current(uid, *kinds):
            self._write(uid, None)

    def _write(self, uid: str, hold: Hold | None) -> None:
        before = self._cache.holds.get(uid)
        self._cache.set_hold(uid, hold)
        if hold is not None:
            self._next_end = min(self._next_end, hold.until)
        shown = hold or before
        if shown and shown.kind not in _UNLOGGED and _place_of(hold) != _place_of(before):
            news = "Held place for pod" if hold else "Ended hold"
            log.info(news, pod=shown.pod.key, node=shown.pod.node_name, kind=shown.kind)
            if hold and hold.victims:
                self._review_outranked(hold)

    def _review_outranked(self, hold: Hold) -> None:
        """It may count on the room of inherited evictions, so those must earn their holds anew."""
        outranked = [
            record
            for uid, each in self._cache.holds.items()
            if each.kind == "eviction" and each.yields and each.pod.priority < hold.pod.priority
            if uid not in self._cache.placed and (record := self._pending.by_uid.get(uid))
        ]
        for record in outranked:
            self._write(record.pod.uid, None)
        for record in sorted(outranked, key=self._precedence):
            self._review(record)

    # Reviewing.

    def review_all(self) -> None:
        self._basis = None
        self.refresh()

    def start_afresh(self) -> None:
        """For a new binder, which may have given up on a hold while it stood by."""
        for record in self._pending.by_uid.values():
            record.evicting_until = None
            if record.choice:
                record.choice.retry_at = 0
        self._basis = None

    def refresh(self) -> None:
        """Bring the holds up to date with what has changed. A verb calls it without awaiting."""
        self._cache.follow_clock()
        if (now := self._clock.time()) >= self._next_end:
            for uid in [uid for uid, hold in self._cache.holds.items() if hold.until <= now]:
                self._write(uid, None)
            self._next_end = min((h.until for h in self._cache.holds.values()), default=math.inf)
        records = self._pending.by_uid.values()
        if (basis := (len(self._pending.callers), self._claims.is_loading)) != self._basis:
            self._basis = basis
            self._changed.update(filter(self._may_be_due, records))
        elif self._changed_claims:
            self._changed.update(filter(self._waits_on_changed_claim, records))
        self._changed_claims.clear()
        if self._changed:
            changed, self._changed = self._changed, set()
            for record in sorted(changed, key=self._precedence):
                self._review(record)

    # Filter and preempt.

    async def wait_for_choices(self, pod: Pod, *, preempting: bool = False) -> None:
        """Give the watches a moment to show what kube-scheduler did with our last answers."""
        self._claims.want(pod)

        def shown() -> bool:
            if self._is_loading():
                return False
            newest = self.nominations.newest_unshown()
            if self._choices.undecided and (preempting or self._choices.is_settling(pod)):
                records = filter(None, map(self._pending.by_uid.get, self._choices.undecided))
                newest = max([newest, *map(_unshown_since, records)])
            if self._clock.time() - newest >= _PATIENCE:
                return True
            self.refresh()
            return False

        if record := self._pending.by_uid.get(pod.uid):
            self._choices.end_attempt(record)
        await self._clock.until(shown, _LOADING_PATIENCE)

    def is_settling(self, pod: Pod) -> bool:
        """Whether scheduling the pod would tie it to a place that a rule could then refuse."""
        has_claims = pod.spec.claims or pod.spec.resource_claims
        return bool(has_claims) and self._choices.is_settling(pod)

    def awaits_a_choice(self, within: float = UNPROVEN_SECONDS) -> bool:
        """Whether a pod has passed whose place a new binder could not know of yet."""
        recent = self._clock.time() - within
        return any(_unshown_since(record) > recent for record in self._pending.by_uid.values())

    def is_ahead_of_watches(self) -> bool:
        """Whether a pod, a choice or a nomination is known to us from a verb alone."""
        promised = self._clock.time() - self.nominations.newest_unshown() < UNSEEN_SECONDS
        unseen = any(each.choice and not each.is_seen for each in self._pending.by_uid.values())
        return unseen or promised or self.awaits_a_choice(UNSEEN_SECONDS)

    def begin_attempt(self, pod: Pod) -> None:
        self.end(pod.uid, "shortlist")
        self.refresh()

    def try_keep_place(self, record: PendingPod, pod: Pod, result: Filtered) -> bool:
        """For a pod with unsettled claims, or a shortlist of one. False if it must wait instead."""
        if self.is_settling(pod):
            if not self._choices.try_pass(record, pod, result.feasible):
                return False
            self.end(pod.uid, "turn", "claim", "nomination", "return")
            self._review(record)
        elif result.shortlist and len(result.feasible) == 1:
            self.end(pod.uid, "turn")
            until, [node] = self._clock.time() + UNPROVEN_SECONDS, result.feasible
            if pod.uid not in self._cache.holds:
                self._write(pod.uid, hold_for(self._engine, pod, node, "shortlist", until))
        return True

    # Bind.

    def may_bind(self, pod: Pod, node: str) -> bool:
        """False while the pod could take a place that an undecided one needs."""
        self.refresh()
        if self._is_loading():
            return False
        undecided, hold = self._choices.undecided, self._current(pod.uid, "claim")
        if (pod.uid in undecided or hold) and (record := self._pending.by_uid.get(pod.uid)):
            self._choices.end_attempt(record)
            until = hold.until if hold else self._clock.time() + UNPROVEN_SECONDS
            if exact := hold_for(self._engine, pod, node, "claim", until):
                self.keep(exact)
            return True
        if not undecided or self._engine.exemption(pod):
            return True
        with self._engine.what_if(without=[pod.uid]):  # its own hold may be the younger
            return not self._choices.is_endangered_by(pod, node)

    def keep_turn(self, uid: str, node: str, *replaced: HoldKind) -> None:
        """For a pod whose bind will be tried again, so that the next in line does not pass it."""
        record, hold = self._pending.by_uid.get(uid), self._cache.holds.get(uid)
        if record is None or record.passed is None or record.pod.terminating:
            return
        if hold is None or hold.kind in replaced:
            until = self._clock.time() + TURN_SECONDS
            if turn := hold_for(self._engine, record.passed.pod, node, "turn", until, yields=True):
                self.keep(turn)

    def _is_loading(self) -> bool:
        """A list of claims that takes long is not waited for twice."""
        if not self._claims.is_loading:
            self._loading_since = None
            return False
        if self._loading_since is None:
            self._loading_since = self._clock.monotonic()
        return self._clock.monotonic() - self._loading_since < _LOADING_PATIENCE - 1

    # The watches.

    def _on_change(self, record: PendingPod) -> None:
        pod, holds = record.pod, self._cache.holds
        if self._pending.by_uid.get(pod.uid) is not record:
            self._forget(record)
            return
        if pod.owner and holds and pod.uid not in holds and not pod.terminating:
            due = (
                each for each in holds.values() if each.successor and each.successor.matches(pod)
            )
            if hold := next(due, None):
                self._hand_over(hold, pod)
        if self._may_be_due(record):
            self._claims.want(pod)
            self._changed.add(record)

    def _on_departed(self, pod: Pod) -> None:
        if pod.scheduler_name in self._pending.schedulers and (
            hold := hold_for_return(self._engine, pod)
        ):
            self.keep(hold)

    def _may_take(self, pod: Pod, hold: Hold) -> bool:
        """A new binder learns of a move late, and may have given the successor a lesser hold."""
        if hold.kind == "successor":
            return not self._current(pod.uid, "move", "successor")
        return pod.uid not in self._cache.holds

    def _hand_over(self, hold: Hold, successor: Pod) -> None:
        """The pod that a place was held for has come to exist."""
        self._cache.set_hold(hold.pod.uid, None)
        placed = self._engine.as_bound(successor, hold.pod.node_name, hold.pod.annotations)
        self._write(successor.uid, replace(hold, pod=placed, successor=None))
        self.on_claimed(hold, successor)

    def _may_be_due(self, record: PendingPod) -> bool:
        pod = record.pod
        has_claims = pod.spec.claims or pod.spec.resource_claims
        has_cause = has_claims or pod.nominated_node or EVICTING in pod.annotations
        return bool(has_cause or record.nomination or pod.uid in self._cache.holds)

    def _waits_on_changed_claim(self, record: PendingPod) -> bool:
        is_choosing = record.choice is not None and record.choice.passed is not None
        return is_choosing and not self._changed_claims.isdisjoint(claim_keys(record.pod))

    def _precedence(self, record: PendingPod) -> tuple[float, ...]:
        """Room that is free already is that of the preemptor whose victims have gone."""
        pod = record.pod
        return has_victims_left(self._engine, pod), -pod.priority, pod.created

    def _review(self, record: PendingPod) -> None:
        pod, uid = record.pod, record.pod.uid
        if pod.terminating or self._pending.by_uid.get(uid) is not record:
            self._forget(record)
            return
        if uid in self._cache.placed:
            return
        hold = self._current(uid, "move", "successor")  # these end with their move
        if hold is None and pod.scheduler_name in self._pending.schedulers:
            hold = self._choices.review(record, self._current(uid, "claim"))
            hold = hold or review_eviction(self._engine, record, self._current(uid, "eviction"))
        nomination = self.nominations.review(record, self._current(uid, "nomination"))
        if not (record.passed or (record.wait and record.wait.is_ours)):
            self.end(uid, "turn")  # it cannot take it
        self._write(uid, hold or self._current(uid, "shortlist", "turn", "return") or nomination)

    def _current(self, uid: str, *kinds: HoldKind) -> Hold | None:
        hold = self._cache.holds.get(uid)
        return hold if hold is not None and hold.kind in kinds else None

    def _forget(self, record: PendingPod) -> None:
        self._changed.discard(record)
        self._choices.undecided.pop(record.pod.uid, None)
        self.nominations.forget(record)
        if record.pod.uid in self._cache.holds:
            self._write(record.pod.uid, None)


def _place_of(hold: Hold | None) -> tuple[str, str] | None:
    return (hold.kind, hold.pod.node_name) if hold else None


def _unshown_since(record: PendingPod) -> float:
    """When it passed with a choice that its claim does not show yet, or else 0."""
    choice = record.choice
    return choice.since if choice and choice.passed and not choice.shown else 0
