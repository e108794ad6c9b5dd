"""The body of /explain: the engine's verdicts, and what else keeps the pod waiting."""

from collections.abc import Iterator

from extender._app import Extender
from extender._engine.explain import explain
from extender._kube.resource import PODS
from extender._model.pod import Pod, decode_candidate
from extender._model.reports import Explanation
from extender._plugins import BUILT_IN


async def candidate(extender: Extender, pod: Pod) -> Pod:
    """The pod with its whole spec, which the cache does not keep once it is bound."""
    rules = extender.engine.rules
    if not pod.node_name or all(r.spec.plugin in BUILT_IN and not r.allocates for r in rules):
        return pod  # it has its spec, or none of these plugins reads it
    body = await extender.client.get(PODS, pod.namespace, pod.name)
    return decode_candidate(body) if body else pod


def explanation(extender: Extender, pod: Pod) -> Explanation:
    report, table = explain(extender.engine, pod), extender.pending.table
    report.plan_version = extender.plan.version
    if not table.presumes_scheduler:
        report.other_scheduler = pod.scheduler_name not in table.schedulers
    if extender.stalled_for:
        awaited = extender.permit.not_ready_reason()
        report.bind_blocker = extender.permit.error or f"It is waiting for {awaited}."
    if waiter := table.waiter(pod.uid):
        wait = waiter.wait
        report.offered = sorted(extender.engine.unpack(wait.offer)) if wait.offer else None
        report.vetoed = bool(wait.vetoed)
        report.wake_error = wait.wake_error
        if wait.unanswered > 1 and not wait.wake_error:
            report.wake_error = (
                f"kube-scheduler has not answered {wait.unanswered} wake-ups."
                " Check that it is running."
            )
        report.notes = list(wait.notes.values())
    report.notes = [*_notes_on_moving(extender, pod), *report.notes]
    return report


def _notes_on_moving(extender: Extender, pod: Pod) -> Iterator[str]:
    for plan in extender.room.moves.under_way.ledger.plans:
        purpose = f"to make room for {plan.waiting}" if plan.waiting else "to repair a breach"
        why = f"{purpose} under rule {plan.rule}"
        for move in plan.moves:
            if pod.uid == move.uid and plan.purpose == "rollout":
                yield f"It is being evicted, {why}."
            elif pod.uid == move.uid:
                yield f"It is being moved to {move.node}, {why}."
            elif pod.uid == move.successor and plan.purpose != "rollout":
                yield f"It takes over from {move.pod}, which is being moved {why}."
