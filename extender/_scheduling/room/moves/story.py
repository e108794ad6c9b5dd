"""Tells of each move in the log, in Events and in metrics."""

from extender._cache.cluster import ClusterCache
from extender._model.pod import Pod
from extender._scheduling.journal import Journal
from extender._scheduling.room.moves.ledger import Move, Plan
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle, log

MOVE_RESULTS = ("completed", "failed")


class Story:
    def __init__(self, cache: ClusterCache, journal: Journal) -> None:
        self._cache, self._journal = cache, journal
        self._lines = LogThrottle(interval=60)

    def planned(self, plan: Plan) -> None:
        if self._lines.should_log(_subject(plan), routes := describe(plan)):
            log.info("Planned moves", rule=plan.rule, pod=plan.waiting or None, moves=routes)

    def dropped(self, plan: Plan, reason: str) -> None:
        if self._lines.should_log((_subject(plan), "dropped"), reason):
            log.info("Dropped moves", rule=plan.rule, pod=plan.waiting or None, reason=reason)
            self._tell_waiting(plan, "MovesDropped", f"The moves for it were dropped: {reason}")

    def evicted(self, plan: Plan, move: Move, pod: Pod) -> None:
        log.info("Evicted pod to move it", pod=move.pod, to=move.node, rule=plan.rule)
        message = {
            "room": f"Moved to {move.node}, to make room for {plan.waiting}",
            "repair": f"Moved to {move.node}, as it is in excess on {move.source}",
            "rollout": f"Evicted, as {plan.waiting} of the new revision needs its slot",
        }[plan.purpose]
        self._journal.event(pod, "Normal", "Moving", f"{message} under rule {plan.rule}")
        self._tell_waiting(plan, "Moving", f"Evicted {move.pod} to make room on {plan.node}")

    def completed(self, plan: Plan, move: Move, successor: Pod) -> None:
        metrics.MOVES.labels(plan.rule, "completed").inc()
        log.info("Moved pod", pod=move.pod, successor=successor.key, node=successor.node_name)
        message = f"Took over from {move.pod} on {move.source} under rule {plan.rule}"
        self._journal.event(successor, "Normal", "Moved", message)

    def failed(self, plan: Plan, move: Move, reason: str, successor: Pod | None) -> None:
        metrics.MOVES.labels(plan.rule, "failed").inc()
        log.warning("Failed to move pod", pod=move.pod, workload=move.workload, reason=reason)
        message = f"The move of {move.pod} failed: {reason}. {move.workload} rests for an hour."
        subject = successor or self._cache.pending.get(move.successor) or move.stand_in(None)
        self._journal.event(subject, "Warning", "MoveFailed", message)
        if (waiting := self._cache.pending.get(plan.waiting_uid)) and waiting is not subject:
            self._journal.event(waiting, "Warning", "MoveFailed", message)

    def gave_up(self, plan: Plan, pod: Pod, reason: str) -> None:
        log.warning("Gave up moving pods", pod=pod.key, rule=plan.rule, reason=reason)
        message = f"Nothing more is moved for its workload for an hour: {reason}"
        self._journal.event(pod, "Warning", "MoveFailed", message)

    def _tell_waiting(self, plan: Plan, reason: str, message: str) -> None:
        if pod := self._cache.pending.get(plan.waiting_uid):
            self._journal.event(pod, "Normal", reason, message)


def describe(plan: Plan) -> str:
    if plan.purpose == "rollout":
        return ", ".join(move.pod for move in plan.moves)
    return ", ".join(f"{move.pod} to {move.node}" for move in plan.moves)


def _subject(plan: Plan) -> str:
    return plan.waiting or plan.rule
