"""`scaleUp: true`: has the autoscaler add nodes for the pods that such rules refuse everywhere.

Pods that need the same node share one placeholder, so nodes come one at a time. It is deleted when
a node registers, and made again only once that node has been used or given up. After three nodes
in vain, a pod asks for no more. `needs` says which node to ask for, `arrivals` what became of it,
and `accounts` keeps the count for a successor.
"""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from extender._clock import Clock
from extender._engine.engine import Engine
from extender._engine.holds import leaving_for_holds
from extender._kube.client import ADMISSION_TIMEOUT, KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import POD_STATUSES, PODS
from extender._model.filters import HOSTNAME, wishes_of
from extender._model.node import Node
from extender._model.pod import Pod
from extender._scheduling.authority import Authority
from extender._scheduling.pacing import Tasks
from extender._scheduling.pending.claims import ClaimWatch, claim_keys
from extender._scheduling.pending.evictions import is_leaving
from extender._scheduling.pending.record import Waiter
from extender._scheduling.pending.waker import Waker
from extender._scheduling.room.accounts import LIFETIME, MAX_WASTED, Accounts, kind_of
from extender._scheduling.room.arrivals import Arrivals
from extender._scheduling.room.needs import needs_node, placeholder_for, slots_coming_free
from extender._scheduling.room.outcome import Outcome
from extender._scheduling.room.placeholder import (
    KIND,
    MESSAGE,
    UNSCHEDULABLE,
    Installation,
    Placeholder,
    known_hostnames,
)
from extender._telemetry.logs import LogThrottle, log

_UNWANTED_SECONDS = 1.5  # a pod stops waiting for a moment whenever it is tried
_MAX_PLACEHOLDERS = 10
_MAX_KINDS = 10  # that are charged for one placeholder; the others' turn comes later
_RETRY_SECONDS = 10.0
_NO_HELP = "No node is added for it: a new one would not take it either."
_COMING_FREE = "No node is asked for, as a terminating pod will leave room for it."
_MAX_LEAVING = 500
_GIVEN_UP = (
    f"No further node is asked for, as {MAX_WASTED} have come in vain. "
    "Recreate the pod to try again."
)


@dataclass
class _Need:
    placeholder: Placeholder
    first: dict[str, Waiter] = field(default_factory=dict)  # of each kind
    pods: int = 0

    @property
    def waiter(self) -> Waiter:
        return next(iter(self.first.values()))


class _Finding(NamedTuple):
    kind: str
    placeholder: Placeholder | None = None
    name: str = ""  # the placeholder's
    note: str = ""  # why there is none


@dataclass(kw_only=True)
class ScaleUp:
    engine: Engine
    client: KubeClient
    claims: ClaimWatch
    waker: Waker
    tasks: Tasks
    clock: Clock
    authority: Authority
    installation: Installation
    form: str
    name: str = "scale-up"

    def __post_init__(self) -> None:
        self._accounts = Accounts(self.engine, self.authority)
        self._needs: dict[str, _Need] = {}  # of this round, by the name of their placeholder
        self._known: dict[Hashable, _Finding] = {}  # of this round, for pods that are alike
        self._coming_free: dict[Hashable, int] = {}  # likewise: the slots that are still unclaimed
        self._leaving: list[str] | None = None  # likewise
        self._notes: dict[str, str] = {}  # on each need, from the last round
        self._reconciling: asyncio.Task[None] | None = None
        self._unwanted: dict[str, float] = {}  # since when
        self._ran_out: dict[str, float] = {}  # when each placeholder last ended without a node
        self._failure: tuple[float, str] = (0, "")  # until when it stands, and its text
        self._failures = LogThrottle(interval=60)

    def placeholders(self) -> list[Pod]:
        return list(filter(self.installation.owns, self.engine.cache.pending.values()))

    async def consider(self, waiter: Waiter) -> Outcome:
        """Only notes the pod's need. `reconcile` acts on all those of a round."""
        engine, pod, wait = self.engine, waiter.pod, waiter.wait
        if not self._is_ours_to_ask(waiter):
            return Outcome()
        nodes = wait.by_scheduler, wait.is_sample or wait.offer
        alike = engine.equivalence_key(pod), nodes, wishes_of(pod), pod.limits
        if (found := self._known.get(alike)) is None:
            found = self._known[alike] = self._find(waiter)
        if (found.placeholder or found.note) and (account := self._accounts.get(found.kind)):
            if (left := MAX_WASTED - account.wasted_on(pod)) <= 0:
                return Outcome(_GIVEN_UP)
            if not found.note and len(unsettled := account.unsettled_for(pod)) >= left:
                return Outcome(_awaiting(unsettled[0]))
        if found.placeholder is None:
            return Outcome(found.note)
        if self._claims_slot(alike, waiter):
            return Outcome(_COMING_FREE)
        need = self._needs.setdefault(found.name, _Need(found.placeholder))
        need.pods += 1
        if len(need.first) < _MAX_KINDS:
            need.first.setdefault(found.kind, waiter)
        return Outcome(self._notes.get(found.name, ""))

    def reconcile(self) -> None:
        needs, kinds = self._needs, {each.kind for each in self._known.values()}
        self._needs, self._known, self._coming_free, self._leaving = {}, {}, {}, None
        if self._reconciling is None or self._reconciling.done():
            self._reconciling = self.tasks.start(self._reconcile(needs, kinds))

    async def withdraw(self) -> None:
        """For the end of the process, which may have no successor."""
        for pod in self.placeholders():
            await self._delete(pod, "the extender is shutting down")

    def _is_ours_to_ask(self, waiter: Waiter) -> bool:
        """An autoscaler helps a pod that kube-scheduler refuses, unless no node group can match it.

        None can if the pod names a resource that no node advertises.
        """
        engine, pod = self.engine, waiter.pod
        if waiter.wait.by_scheduler and engine.unadvertised_resources.isdisjoint(pod.requests):
            return False
        is_scaled = any(rule.spec.entry.scale_up for rule in engine.rules_for(pod))
        return is_scaled and pod.uid not in engine.cache.holds

    def _claims_slot(self, alike: Hashable, waiter: Waiter) -> bool:
        """Whether it is far enough ahead in the line to get a slot that is coming free."""
        if self._leaving is None:
            cache, now = self.engine.cache, self.clock.time()
            leaving = {
                uid for uid, p in cache.placed.items() if p.terminating and is_leaving(p, now)
            }
            self._leaving = sorted(leaving.difference(leaving_for_holds(cache)))[:_MAX_LEAVING]
        if alike not in self._coming_free:
            self._coming_free[alike] = slots_coming_free(self.engine, waiter, self._leaving)
        self._coming_free[alike] -= 1
        return self._coming_free[alike] >= 0

    def _find(self, waiter: Waiter) -> _Finding:
        engine, pod = self.engine, waiter.pod
        account = self._accounts.get(kind := kind_of(engine, pod))
        self.claims.want(pod)
        if (claim_keys(pod) and self.claims.is_loading) or not needs_node(engine, waiter):
            return _Finding(kind)
        pin = self.claims.pin(pod)
        if account:
            account.forget_old_lessons(self.clock.time())
            account.note_arrivals(engine.cache.nodes.values(), self.clock.time())
        placeholder = placeholder_for(engine, waiter, pin, account)
        if account and (before := len(account.arrivals)):
            has_open_claim = bool(pod.spec.claims) and not pin.settled
            Arrivals(engine, waiter, placeholder).settle(account, has_open_claim=has_open_claim)
            if len(account.arrivals) != before:
                placeholder = placeholder_for(engine, waiter, pin, account)
        if placeholder is None:
            return _Finding(kind, note=_NO_HELP)
        if awaited := Arrivals(engine, waiter, placeholder).awaited(account):
            return _Finding(kind, note=_awaiting(awaited))
        return _Finding(kind, placeholder, placeholder.name(self.installation))

    async def _reconcile(self, needs: dict[str, _Need], kinds: set[str]) -> None:
        await self._accounts.save()
        existing = await self._delete_unwanted(needs, kinds)
        count, notes = len(existing), {}
        for name, need in self._in_turn(needs):
            note: str | None
            if pod := existing.get(name):
                note = await self._tend(pod, need)
            elif count >= _MAX_PLACEHOLDERS:
                note = f"No node is asked for yet, as all {count} placeholders are taken."
                # The autoscaler may be ignoring those of lower priority.
                lowest = min(existing.values(), key=lambda each: each.priority, default=None)
                if lowest and lowest.priority < min(need.waiter.pod.priority, 0):
                    await self._delete(existing.pop(lowest.name), "a pod of higher priority waits")
            else:
                note, taken = await self._create(name, need)
                count += taken
            if self.clock.time() < self._failure[0]:
                note = f"A node cannot be asked for: {self._failure[1]}"
            notes[name] = note or ""
        self._notes = notes

    async def _delete_unwanted(self, needs: dict[str, _Need], kinds: set[str]) -> dict[str, Pod]:
        """Returns the rest. One that is superseded goes at once, or both might get a node."""
        existing, now = {pod.name: pod for pod in self.placeholders()}, self.clock.time()
        self._unwanted = {n: self._unwanted.get(n, now) for n in existing.keys() - needs.keys()}
        for name, since in self._unwanted.items():
            pod = existing[name]
            is_superseded = KIND not in pod.annotations or pod.annotations[KIND] in kinds
            if is_superseded and self._nodes_since(pod):
                await self._delete(existing.pop(name), "a node has registered")
            elif is_superseded or now - since >= _UNWANTED_SECONDS:
                await self._delete(existing.pop(name), "no pod waits for it")
        return existing

    def _in_turn(self, needs: dict[str, _Need]) -> list[tuple[str, _Need]]:
        """Those that asked in vain go last, or full node groups could take every placeholder."""
        recent = self.clock.time() - LIFETIME
        self._ran_out = {n: at for n, at in self._ran_out.items() if n in needs or at > recent}

        def turn(item: tuple[str, _Need]) -> tuple[int, float]:
            return -min(item[1].waiter.pod.priority, 0), self._ran_out.get(item[0], 0)

        return sorted(needs.items(), key=turn)

    async def _tend(self, pod: Pod, need: _Need) -> str | None:
        arrivals = Arrivals(self.engine, need.waiter, need.placeholder)
        if any(map(arrivals.may_be_ours, self._nodes_since(pod))):
            await self._delete(pod, "a node has registered")
            return None
        self._charge(need, asked_at=pod.created, since=pod.created + 1)  # pods may have joined it
        if self.clock.time() - pod.created > LIFETIME:
            self._ran_out[pod.name] = self.clock.time()
            await self._delete(pod, "no node has come")
        elif pod.scheduling_message != MESSAGE:
            await self._mark_unschedulable(pod.name)
        return _asking(pod.key)

    async def _create(self, name: str, need: _Need) -> tuple[str | None, bool]:
        """The note for its pods, and whether it takes one of the placeholders."""
        placeholder, waiter, now = need.placeholder, need.waiter, self.clock.time()
        wait, nodes = waiter.wait, list(self.engine.cache.nodes.values())
        if now < self._failure[0]:
            return None, False
        if not wait.by_scheduler:
            # kube-scheduler may not have offered a new node yet that has room for more.
            settled = (
                wait.refused_at >= Arrivals(self.engine, waiter, placeholder).last_filled() + 1
            )
            if not (wait.has_fresh_offer(now) and settled and self.authority.is_binder()):
                self.waker.wake(
                    waiter, reason="its nodes must be offered again before one is added"
                )
                return None, True  # it keeps its turn meanwhile
        since = max((node.created for node in nodes), default=0) + 1
        if 0 < since - now <= 1:
            return None, True  # the next node could not be told from the last by its time
        if not (kind := self._charge(need, asked_at=now, since=since)):
            return "No node is asked for yet, as too many kinds of pod wait for one.", False
        if not await self._accounts.save():
            return None, True
        if any(node.created >= since for node in self.engine.cache.nodes.values()):
            return None, True  # it came meanwhile, and is judged first
        hostnames = sorted(set(map(_hostname, nodes)))
        manifest = placeholder.manifest(self.installation, kind, hostnames, self.form)
        namespace = self.installation.namespace
        key = f"{namespace}/{name}"
        try:
            await self.client.create(PODS, namespace, manifest, timeout=ADMISSION_TIMEOUT)
        except ApiError as error:
            if error.status != 409:
                self._back_off("Failed to create placeholder", key, error)
            if error.refused and error.status != 409:
                self._cancel(need)
            return _asking(key), error.status == 409
        log.info("Created placeholder", placeholder=key, pod=waiter.pod.key, pods=need.pods)
        await self._mark_unschedulable(name)
        return _asking(key), True

    def _charge(self, need: _Need, *, asked_at: float, since: float) -> str | None:
        """Count the next nodes against its kinds. Returns the first that has an account."""
        charged = None
        for kind in need.first:
            if account := self._accounts.open(kind):
                charged = charged or kind
                account.asked_at = max(account.asked_at, asked_at)
                if account.since is None:
                    account.since = since
        return charged

    def _cancel(self, need: _Need) -> None:
        """Nothing was asked for, so the next nodes are others'."""
        for account in filter(None, map(self._accounts.get, need.first)):
            account.since, account.seen = None, []

    def _nodes_since(self, placeholder: Pod) -> list[Node]:
        known, nodes = known_hostnames(placeholder), self.engine.cache.nodes.values()
        # Either sign can fail: hostnames are reused, and times are in whole seconds.
        return [n for n in nodes if _hostname(n) not in known or n.created > placeholder.created]

    async def _mark_unschedulable(self, name: str) -> None:
        """Autoscalers go by this condition, which is dropped if it is given at creation."""
        patch = {"status": {"conditions": [UNSCHEDULABLE]}}
        try:
            await self.client.patch(
                POD_STATUSES, self.installation.namespace, name, patch, timeout=ADMISSION_TIMEOUT
            )
        except ApiError as error:
            if error.status != 404:
                self._back_off(
                    "Failed to mark placeholder", f"{self.installation.namespace}/{name}", error
                )

    async def _delete(self, pod: Pod, reason: str) -> None:
        options = {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": 0}
        try:
            await self.client.delete(
                PODS, pod.namespace, pod.name, options, timeout=ADMISSION_TIMEOUT
            )
            log.info("Deleted placeholder", placeholder=pod.key, reason=reason)
        except ApiError as error:
            if error.status not in (404, 409):
                self._back_off("Failed to delete placeholder", pod.key, error)

    def _back_off(self, message: str, key: str, error: ApiError) -> None:
        self._failure = self.clock.time() + _RETRY_SECONDS, str(error)
        if self._failures.should_log(message):
            log.warning(message, placeholder=key, err=str(error))


def _hostname(node: Node) -> str:
    return node.labels.get(HOSTNAME, node.name[:63].rstrip(".-"))


def _asking(placeholder: str) -> str:
    return f"The placeholder {placeholder} asks the autoscaler for a node."


def _awaiting(node: str) -> str:
    return f"No further node is asked for until the new node {node} is used."
