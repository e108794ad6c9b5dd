"""`scaleUp: true`: has the autoscaler add nodes for the pods that such rules refuse everywhere.

Pods that need the same node share one placeholder, so nodes come one at a time. It is deleted when
a node registers, and made again only once that node has taken a pod. All of this is read off the
cluster at each round, so a successor goes on where this process stopped.
"""

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from extender._clock import Clock
from extender._engine.engine import Engine
from extender._engine.new_node import requirements_for_new_node
from extender._engine.rule import Rule
from extender._kube.client import ADMISSION_TIMEOUT, KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import POD_STATUSES, PODS
from extender._model.filters import HOSTNAME, short_of, suits, wishes_of
from extender._model.node import Node
from extender._model.pod import Pod
from extender._scheduling.pacing import Tasks
from extender._scheduling.pending.claims import ClaimWatch
from extender._scheduling.pending.record import Waiter
from extender._scheduling.pending.waker import Waker
from extender._scheduling.room.outcome import Outcome
from extender._scheduling.room.placeholder import (
    LABEL,
    MESSAGE,
    UNSCHEDULABLE,
    Placeholder,
    known_hostnames,
)
from extender._telemetry.logs import LogThrottle, log

_UNWANTED_SECONDS = 1.5  # a pod stops waiting for a moment whenever it is tried
_MAX_PLACEHOLDERS = 10
_LIFETIME = 900.0  # of a placeholder, and for which an unused new node is waited for
_RETRY_SECONDS = 10.0
_NO_HELP = "No node is added for it: a new one would not take it either."


@dataclass
class _Need:
    name: str
    placeholder: Placeholder
    waiters: list[Waiter]


@dataclass(kw_only=True)
class ScaleUp:
    engine: Engine
    client: KubeClient
    claims: ClaimWatch
    waker: Waker
    tasks: Tasks
    clock: Clock
    namespace: str
    owner: str
    form: str
    may_create: Callable[[], bool]
    name: str = "scale-up"

    def __post_init__(self) -> None:
        self._needs: dict[str, _Need] = {}  # of this round, by the name of their placeholder
        self._known: dict[Hashable, _Need | str] = {}  # of this round, for pods that are alike
        self._notes: dict[str, str] = {}  # on each need, from the last round
        self._reconciling: asyncio.Task[None] | None = None
        self._unwanted: dict[str, float] = {}  # since when
        self._ran_out: dict[str, float] = {}  # when each placeholder last ended without a node
        self._failure: tuple[float, str] = (0, "")  # until when it stands, and its text
        self._failures = LogThrottle(interval=60)

    def placeholders(self) -> list[Pod]:
        return [
            pod
            for pod in self.engine.cache.pending.values()
            if pod.namespace == self.namespace and pod.labels.get(LABEL) == self.owner
        ]

    async def consider(self, waiter: Waiter) -> Outcome:
        """Only notes the pod's need. `reconcile` acts on all those of a round."""
        pod, wait = waiter.pod, waiter.wait
        if wait.by_scheduler or not self._scaling_rules(pod) or pod.uid in self.engine.cache.holds:
            return Outcome()
        alike = self.engine.equivalence_key(pod), wait.is_sample or wait.offer, wishes_of(pod)
        if (need := self._known.get(alike)) is None:
            found = self._placeholder_for(waiter)
            if isinstance(found, Placeholder):
                need = self._needs.setdefault(found.name, _Need(found.name, found, []))
            else:
                need = found
            self._known[alike] = need
        if isinstance(need, str):
            return Outcome(need)
        need.waiters.append(waiter)
        return Outcome(self._notes.get(need.name, ""))

    def reconcile(self) -> None:
        needs, self._needs, self._known = self._needs, {}, {}
        if self._reconciling is None or self._reconciling.done():
            self._reconciling = self.tasks.start(self._reconcile(needs))

    async def withdraw(self) -> None:
        """For the end of the process, which may have no successor."""
        for pod in self.placeholders():
            await self._delete(pod, "the extender is shutting down")

    def _placeholder_for(self, waiter: Waiter) -> Placeholder | str:
        """Or why there is none, which is empty if none is called for."""
        pod, nodes = waiter.pod, self.engine.unpack(waiter.wait.offer)
        if waiter.wait.offer is None:  # another process refused it
            nodes = [name for name in nodes if suits(pod, self.engine.cache.nodes[name])]
        if not nodes or self.engine.accepted(pod, nodes, self._scaling_rules(pod)):
            return ""
        requirements = requirements_for_new_node(self.engine, pod, nodes)
        if requirements is None:
            return _NO_HELP
        ignored = self.engine.unadvertised_resources
        pin = self.claims.pin(pod)
        requirements += self.engine.filters(pod).open_domains()
        return (not pin.node and Placeholder.of(pod, requirements, pin.terms, ignored)) or _NO_HELP

    async def _reconcile(self, needs: dict[str, _Need]) -> None:
        existing = {pod.name: pod for pod in self.placeholders()}
        now = self.clock.time()
        self._unwanted = {n: self._unwanted.get(n, now) for n in existing.keys() - needs.keys()}
        for name, since in self._unwanted.items():
            if now - since >= _UNWANTED_SECONDS:
                await self._delete(existing[name], "no pod waits for it")
        count, notes = len(existing), {}
        for name, need in self._in_turn(needs):
            note: str | None
            if pod := existing.get(name):
                note = await self._tend(pod, need.placeholder)
            elif count >= _MAX_PLACEHOLDERS:
                note = f"No node is asked for yet, as all {count} placeholders are taken."
            else:
                note, taken = await self._create(need)
                count += taken
            if self.clock.time() < self._failure[0]:
                note = f"A node cannot be asked for: {self._failure[1]}"
            notes[name] = note or ""
        self._notes = notes

    def _in_turn(self, needs: dict[str, _Need]) -> list[tuple[str, _Need]]:
        """Those that asked in vain go last, or full node groups could take every placeholder."""
        recent = self.clock.time() - _LIFETIME
        self._ran_out = {n: at for n, at in self._ran_out.items() if n in needs or at > recent}
        return sorted(needs.items(), key=lambda item: self._ran_out.get(item[0], 0))

    async def _tend(self, pod: Pod, placeholder: Placeholder) -> str | None:
        known, nodes = known_hostnames(pod), self.engine.cache.nodes.values()
        # Either sign can fail: hostnames are reused, and times are in whole seconds.
        new = (node for node in nodes if _hostname(node) not in known or node.created > pod.created)
        if any(map(placeholder.suits, new)):
            await self._delete(pod, "a node has registered")
            return None
        if self.clock.time() - pod.created > _LIFETIME:
            self._ran_out[pod.name] = self.clock.time()
            await self._delete(pod, "no node has come")
        elif pod.scheduling_message != MESSAGE:
            await self._mark_unschedulable(pod.name)
        return _asking(pod.key)

    async def _create(self, need: _Need) -> tuple[str | None, bool]:
        """The note for its pods, and whether it takes one of the placeholders."""
        placeholder, waiter, now = need.placeholder, need.waiters[0], self.clock.time()
        nodes = self.engine.cache.nodes.values()
        young = [
            node for node in nodes if now - node.created < _LIFETIME and placeholder.suits(node)
        ]
        if unused := next((node for node in young if not self._is_used(waiter.pod, node)), None):
            return f"No further node is asked for until the new node {unused.name} is used.", False
        # kube-scheduler may not have offered a new node yet that has room for more.
        roomy = [node for node in young if self._has_room(waiter.pod, node)]
        latest = max((p.scheduled or p.created for node in roomy for p in node.pods), default=0)
        settled = waiter.wait.refused_at >= latest + 1
        if now < self._failure[0]:
            return None, False
        if not (waiter.wait.has_fresh_offer(now) and settled and self.may_create()):
            self.waker.wake(waiter, reason="its nodes must be offered again before one is added")
            return None, True  # it keeps its turn meanwhile
        manifest = placeholder.manifest(self.owner, sorted(set(map(_hostname, nodes))), self.form)
        key = f"{self.namespace}/{placeholder.name}"
        try:
            await self.client.create(PODS, self.namespace, manifest, timeout=ADMISSION_TIMEOUT)
        except ApiError as error:
            if error.status != 409:
                self._back_off("Failed to create placeholder", key, error)
            return _asking(key), error.status == 409
        log.info("Created placeholder", placeholder=key, pod=waiter.pod.key, pods=len(need.waiters))
        await self._mark_unschedulable(placeholder.name)
        return _asking(key), True

    def _is_used(self, pod: Pod, node: Node) -> bool:
        """Whether it took a pod of the rule's, or others have filled it."""
        residents = [each for each in node.pods if not self.engine.exemption(each)]
        if any(rule.host.matches(each) for rule in self._scaling_rules(pod) for each in residents):
            return True
        return bool(node.draining or (residents and not self._has_room(pod, node)))

    def _has_room(self, pod: Pod, node: Node) -> bool:
        fits = not node.unreachable and not any(
            short_of(pod, node, self.engine.unadvertised_resources)
        )
        return fits and self.engine.check(pod, node.name) is None

    async def _mark_unschedulable(self, name: str) -> None:
        """Autoscalers go by this condition, which is dropped if it is given at creation."""
        patch = {"status": {"conditions": [UNSCHEDULABLE]}}
        try:
            await self.client.patch(
                POD_STATUSES, self.namespace, name, patch, timeout=ADMISSION_TIMEOUT
            )
        except ApiError as error:
            if error.status != 404:
                self._back_off("Failed to mark placeholder", f"{self.namespace}/{name}", error)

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

    def _scaling_rules(self, pod: Pod) -> list[Rule]:
        return [rule for rule in self.engine.rules_for(pod) if rule.spec.entry.scale_up]


def _hostname(node: Node) -> str:
    return node.labels.get(HOSTNAME, node.name[:63].rstrip(".-"))


def _asking(placeholder: str) -> str:
    return f"The placeholder {placeholder} asks the autoscaler for a node."
