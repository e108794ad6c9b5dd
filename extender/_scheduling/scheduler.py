"""The verbs. Each waits for whatever it needs, and then decides without another await."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from extender._engine.engine import Engine, Filtered, Priorities
from extender._model.pod import Pod
from extender._model.reasons import CONTENDED
from extender._scheduling.binding.binder import Binder, Binding
from extender._scheduling.binding.lease import BindPermit
from extender._scheduling.configuration import ConfigurationCheck
from extender._scheduling.gate import Gate
from extender._scheduling.journal import Journal, summarize
from extender._scheduling.pending.holds import HoldKeeper
from extender._scheduling.pending.queue import PendingPods
from extender._scheduling.pending.record import Passed, PendingPod
from extender._scheduling.pending.turns import Turns
from extender._scheduling.room.preemption import Preemption, Victims
from extender._telemetry.logs import LogThrottle, log


@dataclass(kw_only=True)
class Scheduler:
    """All but `bind` raise NotReadyError if the gate stays closed."""

    engine: Engine
    gate: Gate
    permit: BindPermit
    binder: Binder
    pending: PendingPods
    holds: HoldKeeper
    turns: Turns
    preemption: Preemption
    journal: Journal
    sync_timeout: float

    def __post_init__(self) -> None:
        self.configuration = ConfigurationCheck(self.engine)
        self._held = LogThrottle(interval=60)

    async def filter(self, pod: Pod, names: Sequence[str]) -> Filtered:
        previous_bind = self.binder.previous_bind
        await previous_bind.wait(pod.uid)
        await self.holds.wait_for_choices(pod)
        await self._pass_gate("filter", pod)
        self.permit.note_call()
        self.pending.note_scheduler(pod)
        if self.holds.is_settling(pod):
            # Two kube-schedulers can be at work for a moment, and a volume cannot be taken back.
            await self.binder.await_permit()
        record = self.pending.note_call(pod)
        self.holds.begin_attempt(pod)
        tried = record.note_return()
        result = self.engine.filter(pod, names, tried)
        if result.feasible and self.turns.give_ahead_of(record, result.passed):
            result = self.engine.filter(pod, names, tried)
        if result.feasible and not self.holds.try_keep_place(record, pod, result):
            result = Filtered(refused=result.refused | {CONTENDED: list(result.feasible)})
        self.journal.filtered(pod, result)
        if any(refusal.rule for refusal in result.refused):
            previous_bind.note_refusal()
        if result.feasible:
            previous_bind.expect_bind(pod.uid)
            self.configuration.note_filter(pod, names, result)
            self._note_passed(record, pod, len(names), result)
        elif names:
            waiter = self.pending.note_refused(record, names, result.refused)
            self.turns.note_refusal(waiter, names)
            self.journal.refused(pod, result, waiter.wait.refusals)
            # kube-scheduler would look for victims there and need none. It then lists the nodes in
            # the pod's condition, in a new order each time, which makes it retry without end. The
            # nominated node is spared, or the nomination would be lost.
            if pod.priority > min(self.engine.cache.registry.priorities, default=pod.priority):
                result.unresolvable = set(names) - {pod.nominated_node}
        return result

    async def prioritize(self, pod: Pod, names: Sequence[str]) -> Priorities:
        self.configuration.note_prioritize()
        await self._pass_gate("prioritize", pod)
        priorities = self.engine.priorities(pod, names)
        log.debug("Scored pod", pod=pod.key, nodes=len(names), preferred=len(priorities.names))
        return priorities

    async def bind(self, binding: Binding) -> str | None:
        """Returns the error, or None if the pod is bound to the node."""
        self.configuration.note_bind(binding.uid)
        return await self.binder.bind(binding)

    async def preempt(self, pod: Pod, proposed: Mapping[str, Victims]) -> dict[str, Victims]:
        await self.holds.wait_for_choices(pod, preempting=True)
        await self._pass_gate("preempt", pod)
        self.permit.note_call()
        self.pending.note_call(pod)
        self.holds.begin_attempt(pod)
        allowances = await self.preemption.allowances_for(pod, proposed)
        await self._pass_gate("preempt", pod)
        return self.preemption.review(self.pending.note_call(pod), proposed, allowances)

    async def _pass_gate(self, verb: str, pod: Pod) -> None:
        if self.gate.is_open():
            return
        if self._held.should_log(pod.uid):
            waiting_for = self.gate.progress()
            log.info("Held request at the gate", verb=verb, pod=pod.key, waitingFor=waiting_for)
        await self.gate.wait(self.sync_timeout)

    def _note_passed(self, record: PendingPod, pod: Pod, offered: int, result: Filtered) -> None:
        audited = self.engine.rules_for(pod, "audit")
        passed = Passed(
            pod,
            feasible=f"{len(result.passed)} of {offered}",
            reasons=summarize(result.refused) or None,
            refusals=record.wait.refusals if record.wait else 0,
            nodes=self.engine.pack(result.passed) if audited else None,
        )
        self.pending.note_passed(record, passed, result.shortlist)
        log.debug("Filtered pod", pod=pod.key, feasible=passed.feasible, reasons=passed.reasons)
