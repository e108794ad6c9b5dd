"""Bind: find the pod; check and reserve in one step; create the Binding; settle.

kube-scheduler filters the next pod before the last is bound, so only this second check holds a cap.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from extender._cache.placements import Reservation
from extender._clock import Clock
from extender._engine.engine import Admitted, Engine
from extender._kube.errors import ApiError
from extender._model.duration import format_duration
from extender._model.pod import Pod
from extender._model.reasons import CONTENDED, SIGNATURE, Refusal
from extender._model.spec import PodSpec
from extender._scheduling.audit import AuditTally
from extender._scheduling.binding.announcements import Announcements
from extender._scheduling.binding.lease import BindPermit
from extender._scheduling.binding.pre_bind import PreBind, PreBindError
from extender._scheduling.binding.previous_bind import PreviousBindWait
from extender._scheduling.binding.settler import Settler
from extender._scheduling.gate import Gate, NotReadyError, ShuttingDownError, Stall
from extender._scheduling.pending.holds import HoldKeeper
from extender._scheduling.pending.queue import PendingPods
from extender._scheduling.pending.record import Passed
from extender._scheduling.pods import PodClient
from extender._scheduling.room.scale_down import ScaleDownProtection
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle, log

_MAX_CONFLICTS = 5
_DENIED = (400, 403, 422)  # by a webhook or an admission policy
_RESULTS = ("bound", "refused", "not_ready", "failed", "unknown")


class Binding(NamedTuple):
    namespace: str
    name: str
    uid: str
    node: str


class _BindError(Exception):
    def __init__(self, result: Literal["refused", "failed", "unknown"], cause: object) -> None:
        super().__init__(str(cause))
        self.result = result


class _PodChangedError(Exception):
    """Its labels may be new, so it must be judged again."""

    def __init__(self, current: Pod) -> None:
        self.current = current


class Binder:
    def __init__(
        self,
        *,
        engine: Engine,
        pods: PodClient,
        gate: Gate,
        permit: BindPermit,
        announcements: Announcements,
        pending: PendingPods,
        holds: HoldKeeper,
        protection: ScaleDownProtection,
        audit: AuditTally,
        clock: Clock,
        sync_timeout: float,
    ) -> None:
        self.settler = Settler(engine.cache, pods, clock)
        self.previous_bind = PreviousBindWait()
        self.stall = Stall(clock)
        self._engine, self._cache, self._pods = engine, engine.cache, pods
        self._gate, self._permit, self._pending, self._audit = gate, permit, pending, audit
        self._announcements = announcements
        self._clock, self._sync_timeout = clock, sync_timeout
        self._holds, self._protection = holds, protection
        self._pre_bind = PreBind(engine, permit, clock)
        self._in_flight: set[str] = set()  # UIDs
        self._stopping = False
        self._failures = LogThrottle(interval=60)
        # A series must exist at 0 for rate() to see its first increase.
        self._results = {result: metrics.BIND_ATTEMPTS.labels(result) for result in _RESULTS}

    def is_settled(self) -> bool:
        """Whether every Binding that we sent is known to be stored, or never to be."""
        return not (self._in_flight or self.settler.has_doubts() or self._pre_bind.is_undoing())

    def stop(self) -> None:
        self._stopping = True
        self._pre_bind.stop()

    async def bind(self, binding: Binding) -> str | None:
        """Returns the error, or None if the pod is bound to the node."""
        key, started = f"{binding.namespace}/{binding.name}", self._clock.monotonic()
        passed = self._pending.note_chosen(binding.uid, binding.node)
        try:
            admitted = await self._bind(binding, passed)
        except (_BindError, NotReadyError) as error:
            result = error.result if isinstance(error, _BindError) else "not_ready"
            self.previous_bind.note_bind(binding.uid)
            self._results[result].inc()
            if result == "refused":
                self.previous_bind.note_refusal()
                log.info("Refused bind", pod=key, node=binding.node, reason=str(error))
            elif self._failures.should_log(binding.uid, str(error)):
                log.warning("Failed to bind pod", pod=key, node=binding.node, err=str(error))
            # After any other error it may never be bound, and would keep the others waiting.
            if result == "not_ready" and passed and (passed.refusals or passed.pod.nominated_node):
                # kube-scheduler now takes its nomination back, and makes it wait out a backoff.
                self._holds.keep_turn(binding.uid, binding.node, "nomination", "shortlist", "turn")
            return str(error)
        self._results["bound"].inc()
        overridden = admitted.overridden if admitted else []
        despite = (f"{r.name} ({'maxWait' if r.mode == 'enforce' else r.mode})" for r in overridden)
        log.info(
            "Bound pod",
            pod=key,
            node=binding.node,
            feasible=passed and passed.feasible,
            reasons=passed and passed.reasons,
            earlierRefusals=(passed and passed.refusals) or None,
            despite=", ".join(despite) or None,
            duration=format_duration(self._clock.monotonic() - started),
        )
        return None

    async def _bind(self, binding: Binding, passed: Passed | None) -> Admitted | None:
        """None means that it was there already."""
        await self._gate.wait(self._sync_timeout)  # first, so that a closed gate is what we report
        pod = await self._find(binding, passed.pod if passed else None)
        self._pending.note_scheduler(pod)
        for _ in range(_MAX_CONFLICTS):
            await self._await_turn(pod, binding.node)
            # No await from here to the reservation.
            if pod.uid in self._cache.reservations or pod.uid in self._in_flight:
                raise _BindError("failed", f"{SIGNATURE} is still settling an earlier bind")
            pod = self._cache.placed.get(pod.uid, pod)
            if pod.node_name == binding.node:
                return None
            _require_unbound(pod)
            admitted = self._engine.admit(pod, binding.node)
            self.previous_bind.note_bind(pod.uid)
            self._holds.end(pod.uid, "shortlist", "turn")
            if isinstance(admitted, Refusal):
                raise _BindError("refused", admitted)
            audited = self._audit.judge(pod, admitted.overridden, passed.nodes if passed else None)
            self._in_flight.add(binding.uid)
            try:
                await self._commit(pod, admitted)
                self._audit.note_bind(pod, audited)
                return admitted
            except _PodChangedError as changed:
                pod = changed.current
                self._holds.keep_turn(pod.uid, binding.node)  # while its pre-bind steps are undone
            finally:
                self._in_flight.remove(binding.uid)
        raise _BindError("failed", "the pod kept changing while it was being bound")

    async def _find(self, binding: Binding, remembered: Pod | None) -> Pod:
        for pod in remembered, self._cache.pending.get(binding.uid):
            # Without a resourceVersion, the Binding would have no precondition.
            named = pod and (pod.namespace, pod.name) == (binding.namespace, binding.name)
            if pod and named and pod.resource_version and not pod.decode_error:
                return pod
        try:
            pod = await self._pods.read(binding.namespace, binding.name, binding.uid)
        except ApiError as error:
            raise _BindError("failed", error) from error
        if pod is None:
            raise _BindError("failed", "the pod no longer exists")
        return pod

    async def await_permit(self, also: Callable[[], bool] = lambda: True) -> bool:
        """Wait until we may bind, or raise NotReadyError. Returns whether `also` came true."""
        if await self._clock.until(lambda: self._may_bind() and also(), self._sync_timeout):
            return True
        if not self._gate.is_open():
            raise self._gate.error()
        if awaited := self._permit.not_ready_reason():
            raise NotReadyError(awaited)
        return False

    async def _await_turn(self, pod: Pod, node: str) -> None:
        def is_clear() -> bool:
            return not self._pre_bind.is_undoing(pod.uid) and self._holds.may_bind(pod, node)

        if await self.await_permit(is_clear):
            return
        if self._pre_bind.is_undoing(pod.uid):
            raise _BindError("failed", f"{SIGNATURE} is still undoing an earlier bind")
        raise _BindError("refused", CONTENDED)

    def _may_bind(self) -> bool:
        if self._stopping:
            raise ShuttingDownError
        if not self._gate.is_open():
            return False
        self._permit.note_call()
        if self._permit.not_ready_reason():
            self.stall.note_held_request()
            return False
        self.stall.end()
        return True

    async def _commit(self, pod: Pod, admitted: Admitted) -> None:
        reservation, term = admitted.reservation, self._permit.term
        if not (hosts := self._pre_bind.hosts_for(pod, reservation.pod.node_name)):
            await self._create_binding(admitted, pod.spec)
            return
        sent = False
        try:
            whole = replace(reservation.pod, spec=pod.spec)
            async with self._pre_bind.steps(hosts, whole, reservation) as labels:
                await self._label(reservation, labels)
                # That took time, in which a peer may have bound pods that our check did not see.
                if self._permit.not_ready_reason() or self._permit.term != term:
                    raise NotReadyError("the binder Lease")
                sent = True
                await self._create_binding(admitted, pod.spec)
        except (PreBindError, ApiError) as error:
            raise _BindError("failed", error) from error
        finally:
            if not sent:
                self._cache.release(reservation)

    async def _label(self, reservation: Reservation, labels: dict[str, str]) -> None:
        """A Binding's own labels reach the pod only on some clusters."""
        pod = reservation.pod
        if labels.items() <= pod.labels.items():
            return
        try:
            labelled = await self._pods.annotate(pod, labels=labels, if_unchanged=True)
        except ApiError as error:
            if error.status == 409 and (current := await self._read(pod)):
                raise _PodChangedError(current) from error
            raise
        if labelled is None:
            raise _BindError("failed", "the pod no longer exists")
        reservation.pod = replace(pod, resource_version=labelled.resource_version)

    async def _create_binding(self, admitted: Admitted, spec: PodSpec) -> None:
        reservation, bound = admitted.reservation, False
        pod = reservation.pod
        try:
            try:
                marks = self._protection.marks_for(replace(pod, spec=spec))
                annotations = {**marks, **admitted.allocation}
                async with self._announcements.announce(pod, annotations):
                    await self._pods.bind(pod, annotations)
            except ApiError as error:
                if error.status != 409:
                    if error.refused:
                        self._cache.release(reservation)
                    if error.status in _DENIED:
                        self._pending.note_denied(pod.uid)
                    raise
                # Ours was refused, but the reason may be that the pod is already bound here.
                current = await self._read(pod)
                if current is None or current.node_name != pod.node_name:
                    self._cache.release(reservation)
                    if current is None or current.resource_version == pod.resource_version:
                        raise
                    raise _PodChangedError(current) from error
            bound = True
        except ApiError as error:
            in_doubt = self._cache.is_reserved(reservation)
            raise _BindError("unknown" if in_doubt else "failed", error) from error
        finally:
            self.settler.follow(reservation, bound=bound)

    async def _read(self, pod: Pod) -> Pod | None:
        return await self._pods.read(pod.namespace, pod.name, pod.uid)


def _require_unbound(pod: Pod) -> None:
    if pod.node_name:
        raise _BindError("failed", "the pod is already bound to another node")
    if pod.terminating or pod.finished:
        raise _BindError("failed", "the pod is terminating or finished")
