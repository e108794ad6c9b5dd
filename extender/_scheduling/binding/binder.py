"""Bind: find the pod; check and reserve in one step; create the Binding; settle.

kube-scheduler filters the next pod before the last is bound, so only this second check holds a cap.
"""

import time
from typing import Literal, NamedTuple

from extender._cache.cluster import Reservation
from extender._clock import SYSTEM_CLOCK
from extender._kube.errors import ApiError
from extender._model.duration import format_duration
from extender._model.pod import Pod
from extender._model.reasons import SIGNATURE
from extender._scheduling.binding.lease import BindPermit
from extender._scheduling.binding.previous_bind import PreviousBindWait
from extender._scheduling.binding.settler import Settler
from extender._scheduling.gate import Gate
from extender._scheduling.pods import PodClient
from extender._scheduling.verbs import Verbs
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle, log

_MAX_CONFLICTS = 5
_RESULTS = ("bound", "refused", "not_ready", "failed", "unknown")


class Binding(NamedTuple):
    namespace: str
    name: str
    uid: str
    node: str


class _BindError(Exception):
    def __init__(
        self, result: Literal["refused", "not_ready", "failed", "unknown"], message: str
    ) -> None:
        super().__init__(message)
        self.result = result


class Binder:
    def __init__(
        self, verbs: Verbs, pods: PodClient, gate: Gate, permit: BindPermit, sync_timeout: float
    ) -> None:
        self.settler = Settler(verbs.engine.cache, pods)
        self.previous_bind = PreviousBindWait()
        self._verbs, self._cache = verbs, verbs.engine.cache
        self._pods, self._gate, self._permit = pods, gate, permit
        self._sync_timeout = sync_timeout
        self._in_flight = 0
        self._stopping = False
        self._failures = LogThrottle(interval=60)
        for result in _RESULTS:  # a series must exist at 0 for rate() to see its first increase
            metrics.BIND_ATTEMPTS.labels(result)

    def is_settled(self) -> bool:
        """Whether every Binding that we sent is known to be stored, or never to be."""
        return not self._in_flight and not self.settler.has_doubts()

    def stop(self) -> None:
        self._stopping = True

    async def bind(self, binding: Binding) -> str | None:
        """Returns the error, or None if the pod is bound to the node."""
        key, started = f"{binding.namespace}/{binding.name}", time.monotonic()
        passed = self._verbs.passed.get(binding.uid)
        try:
            overridden = await self._bind(binding, passed.pod if passed else None)
        except _BindError as error:
            self.previous_bind.note_bind(binding.uid)
            metrics.BIND_ATTEMPTS.labels(error.result).inc()
            if error.result == "refused":
                self.previous_bind.note_refusal()
                log.info("Refused bind", pod=key, node=binding.node, reason=str(error))
            elif self._failures.should_log(binding.uid, str(error)):
                log.warning("Failed to bind pod", pod=key, node=binding.node, err=str(error))
            return str(error)
        self._verbs.passed.pop(binding.uid, None)
        metrics.BIND_ATTEMPTS.labels("bound").inc()
        log.info(
            "Bound pod",
            pod=key,
            node=binding.node,
            feasible=passed and passed.feasible,
            reasons=passed and passed.reasons,
            earlierRefusals=(passed and passed.refusals) or None,
            despite=", ".join(overridden) or None,
            duration=format_duration(time.monotonic() - started),
        )
        return None

    async def _bind(self, binding: Binding, remembered: Pod | None) -> list[str]:
        deadline = time.monotonic() + self._sync_timeout
        await self._pass_gate(deadline)  # before the read, so that a closed gate is what we report
        pod = await self._find(binding, remembered)
        self._verbs.note_scheduler(pod)
        for _ in range(_MAX_CONFLICTS):
            await self._await_permit(deadline)
            # No await from here to the reservation.
            if pod.uid in self._cache.reservations:
                raise _BindError("failed", f"{SIGNATURE} is still settling an earlier bind")
            pod = self._cache.placed.get(pod.uid, pod)
            if pod.node_name == binding.node:
                return []
            _require_unbound(pod)
            admitted = self._verbs.admit(pod, binding.node)
            self.previous_bind.note_bind(pod.uid)
            if isinstance(admitted, str):
                raise _BindError("refused", admitted)
            if (updated := await self._create_binding(admitted.reservation)) is None:
                return admitted.overridden
            pod = updated  # its labels may be new, so it is judged again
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
            raise _BindError("failed", str(error)) from error
        if pod is None:
            raise _BindError("failed", "the pod no longer exists")
        return pod

    async def _pass_gate(self, deadline: float) -> None:
        if not self._gate.is_open():
            self._gate.note_held_request()
            if not await SYSTEM_CLOCK.until(self._gate.is_open, deadline - time.monotonic()):
                raise _BindError("not_ready", self._gate.error())

    async def _await_permit(self, deadline: float) -> None:
        def ready() -> bool:
            if self._stopping:
                raise _BindError("not_ready", f"{SIGNATURE} is shutting down")
            if not self._gate.is_open():
                return False
            self._permit.note_call()
            return self._permit.not_ready_reason() is None

        if not await SYSTEM_CLOCK.until(ready, deadline - time.monotonic()):
            lease = f"{SIGNATURE} is not ready: waiting for {self._permit.not_ready_reason()}"
            raise _BindError("not_ready", lease if self._gate.is_open() else self._gate.error())

    async def _create_binding(self, reservation: Reservation) -> Pod | None:
        """Returns None if the pod is bound there, or the pod as it is now if it has changed."""
        pod, bound = reservation.pod, False
        self._in_flight += 1
        try:
            try:
                await self._pods.bind(pod)
            except ApiError as error:
                if error.status != 409:
                    if error.refused:
                        self._cache.release(reservation)
                    raise
                # Ours was refused, but the reason may be that the pod is already bound here.
                current = await self._pods.read(pod.namespace, pod.name, pod.uid)
                if current is None or current.node_name != pod.node_name:
                    self._cache.release(reservation)
                    if current is None or current.resource_version == pod.resource_version:
                        raise
                    return current
            bound = True
            return None
        except ApiError as error:
            result: Literal["unknown", "failed"] = "failed"
            if self._cache.is_reserved(reservation):
                result = "unknown"
            raise _BindError(result, str(error)) from error
        finally:
            self._in_flight -= 1
            self.settler.follow(reservation, bound=bound)


def _require_unbound(pod: Pod) -> None:
    if pod.node_name:
        raise _BindError("failed", "the pod is already bound to another node")
    if pod.terminating or pod.finished:
        raise _BindError("failed", "the pod is terminating or finished")
