"""Gives each pending pod the one hold that it is due, and makes rivals wait where that is open.

Holds follow from what the API server stores, so a successor arrives at the same ones.
"""

from collections.abc import Callable

from extender._cache.placements import Hold, HoldKind
from extender._clock import Clock
from extender._engine.engine import Engine, Filtered
from extender._model.pod import EVICTING, Pod
from extender._scheduling.pending.attempts import Attempts
from extender._scheduling.pending.choices import UNPROVEN_SECONDS, Choices
from extender._scheduling.pending.claims import ClaimWatch
from extender._scheduling.pending.evictions import InheritedEvictions
from extender._scheduling.pending.nominations import Nominations
from extender._telemetry.logs import log

_INTERVAL = 0.5
_PATIENCE = 0.5  # for a choice to show in the watch; it holds up kube-scheduler's one loop
_LOADING_PATIENCE = 4.0
_UNSEEN_SECONDS = 120.0  # for which a pod may be missing from a lagging watch, and not be gone


class HoldKeeper:
    def __init__(
        self, engine: Engine, claims: ClaimWatch, attempts: Attempts, clock: Clock
    ) -> None:
        self.nominations = Nominations(engine)
        self._choices, self._evictions = Choices(engine, claims), InheritedEvictions(engine)
        self._engine, self._cache, self._claims = engine, engine.cache, claims
        self._attempts, self._clock = attempts, clock
        self._followed: dict[str, Pod] = {}  # the pending pods that may be due one, by UID
        self._unseen: dict[str, float] = {}  # since when only a filter has shown us these
        self._changed_pods: set[str] = set()
        self._changed_claims: set[str] = set()
        self._basis: object = None  # what the last review of all pods went by
        self._loading_since: float | None = None
        self._cache.on_pending, claims.on_change = self._on_pending, self._changed_claims.add

    async def run(self, can_judge: Callable[[], bool]) -> None:
        while True:
            await self._clock.sleep(_INTERVAL)
            self._changed_pods.update(self._followed)
            self._changed_claims.clear()
            if can_judge():
                self.refresh()

    def start_afresh(self) -> None:
        """For a new binder, which may have given up on a hold while it stood by."""
        self._choices.retry_all()
        for uid in self._followed:
            self._evictions.forget(uid)
        self._changed_pods.update(self._followed)

    def refresh(self) -> None:
        self._cache.follow_clock()
        if (basis := (len(self._attempts.schedulers), self._claims.is_loading)) != self._basis:
            self._basis = basis
            self._changed_pods.update(self._followed)
        if self._changed_claims:
            self._changed_pods.update(self._choices.waiting_on(self._changed_claims))
            self._changed_claims.clear()
        if self._changed_pods:
            pods = [self._followed[uid] for uid in self._changed_pods if uid in self._followed]
            self._changed_pods.clear()
            for pod in sorted(pods, key=lambda pod: (-pod.priority, pod.created)):
                self._review(pod)

    # Filter and preempt.

    async def wait_for_choices(self, pod: Pod, *, preempting: bool = False) -> None:
        """Give the watches a moment to show what kube-scheduler did with our last answers."""
        self._claims.want(pod)

        def shown() -> bool:
            if self._is_loading():
                return False
            newest = self.nominations.newest_unshown()
            if self._choices.undecided and (preempting or self._choices.is_settling(pod)):
                newest = max(newest, self._choices.newest_unshown())
            if self._clock.time() - newest >= _PATIENCE:
                return True
            self.refresh()
            return False

        self._choices.end_attempt(pod.uid)
        await self._clock.until(shown, _LOADING_PATIENCE)

    def is_settling(self, pod: Pod) -> bool:
        """Whether scheduling the pod would tie it to a place that a rule could then refuse."""
        has_claims = pod.spec.claims or pod.spec.resource_claims
        return bool(has_claims) and self._choices.is_settling(pod)

    def awaits_a_choice(self) -> bool:
        """Whether a pod has passed whose place a successor could not know of yet."""
        return self._choices.any_unshown(UNPROVEN_SECONDS)

    def is_ahead_of_watches(self) -> bool:
        """Whether a pod, a choice or a nomination is known to us from a verb alone."""
        promised = self._clock.time() - self.nominations.newest_unshown() < _UNSEEN_SECONDS
        return bool(self._unseen) or promised or self._choices.any_unshown(_UNSEEN_SECONDS)

    def begin_attempt(self, pod: Pod) -> None:
        self._cache.end_hold(pod.uid, "shortlist")
        self.refresh()

    def try_keep_place(self, pod: Pod, result: Filtered) -> bool:
        """For a pod with unsettled claims, or a shortlist of one. False if it must wait instead."""
        if self.is_settling(pod):
            if not self._choices.try_pass(pod, result.feasible):
                return False
            self._cache.set_hold(pod.uid, self._current(pod, "eviction"))
            if pod.uid not in self._cache.pending:
                self._unseen[pod.uid] = self._clock.time()
            self._review(self._followed.setdefault(pod.uid, pod))
        elif result.shortlist and len(result.feasible) == 1:
            self._cache.end_hold(pod.uid, "turn")
            assumed = self._engine.assume(pod, result.feasible[0])
            if assumed and pod.uid not in self._cache.holds:
                until = self._clock.time() + UNPROVEN_SECONDS
                self._cache.set_hold(pod.uid, Hold(assumed, "shortlist", until))
        return True

    # Bind.

    def may_bind(self, pod: Pod, node: str) -> bool:
        """False while the pod could take a place that an undecided one needs."""
        self.refresh()
        if self._is_loading():
            return False
        undecided, hold = self._choices.undecided, self._cache.holds.get(pod.uid)
        if pod.uid in undecided or (hold and hold.kind == "claim"):
            self._choices.end_attempt(pod.uid)
            if assumed := self._engine.assume(pod, node):  # now its place is known exactly
                until = hold.until if hold else self._clock.time() + UNPROVEN_SECONDS
                self._cache.set_hold(pod.uid, Hold(assumed, "claim", until))
            return True
        if not undecided or self._engine.exemption(pod):
            return True
        with self._engine.what_if(without=[pod.uid]):  # its own hold may be the younger
            return not self._choices.is_endangered_by(pod, node)

    def _is_loading(self) -> bool:
        """A list of claims that takes long is not waited for twice."""
        if not self._claims.is_loading:
            self._loading_since = None
            return False
        if self._loading_since is None:
            self._loading_since = self._clock.monotonic()
        return self._clock.monotonic() - self._loading_since < _LOADING_PATIENCE - 1

    def _on_pending(self, pod: Pod) -> None:
        if pod.decode_error:
            return
        has_claims = pod.spec.claims or pod.spec.resource_claims
        if has_claims or pod.nominated_node or EVICTING in pod.annotations:
            self._claims.want(pod)
        elif pod.uid not in self._followed:
            return
        self._followed[pod.uid] = pod
        self._unseen.pop(pod.uid, None)
        self._changed_pods.add(pod.uid)

    def _review(self, pod: Pod) -> None:
        cache, before = self._cache, self._cache.holds.get(pod.uid)
        awaited = self._clock.time() - self._unseen.get(pod.uid, 0) < _UNSEEN_SECONDS
        gone = pod.uid not in cache.pending and not awaited
        if gone or pod.terminating or cache.is_bound(pod.uid):
            self._forget(pod.uid)
            return
        if pod.uid in cache.reservations:
            return
        hold = None
        if pod.scheduler_name in self._attempts.schedulers:
            claim = self._choices.review(pod, self._current(pod, "claim"))
            hold = claim or self._evictions.review(pod, self._current(pod, "eviction"))
        nomination = self.nominations.review(pod, self._current(pod, "nomination"))
        if (hold := hold or self._current(pod, "shortlist", "turn") or nomination) is before:
            return
        cache.set_hold(pod.uid, hold)
        if hold is not None:
            log.info("Held place for pod", pod=pod.key, node=hold.pod.node_name, kind=hold.kind)
        elif before is not None:
            log.info("Ended hold", pod=pod.key, node=before.pod.node_name, kind=before.kind)

    def _current(self, pod: Pod, *kinds: HoldKind) -> Hold | None:
        hold = self._cache.holds.get(pod.uid)
        return hold if hold is not None and hold.kind in kinds else None

    def _forget(self, uid: str) -> None:
        del self._followed[uid]
        self._unseen.pop(uid, None)
        self._cache.set_hold(uid, None)
        for part in self._choices, self._evictions, self.nominations:
            part.forget(uid)
