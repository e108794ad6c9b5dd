"""Says why a pod is where it is: the cause first, and then what else is worth knowing."""

from extender._cli.terminal import plural
from extender._model.duration import format_duration
from extender._model.reasons import SIGNATURE, is_schedulers_refusal, mentions_refusal
from extender._model.reports import Explanation, Hold

_HELD_BECAUSE = {
    "shortlist": "it was the only node on its shortlist",
    "turn": "it is next in line",
    "claim": "its volume or device is there",
    "nomination": "kube-scheduler has nominated it",
    "eviction": "the extender has evicted for it",
    "move": "other pods are moved out of its way",
    "successor": "it takes over from a pod that is being moved",
}


def diagnose(report: Explanation) -> list[str]:
    lines = _placed(report) if report.node else _pending(report)
    lines[0] = f"{report.pod} {lines[0]}"
    if report.hold and not report.node:
        lines.append(_describe_hold(report.hold))
    if report.exempt and all(node.feasible for node in report.nodes):
        lines.append(f"No rule can refuse it, because {report.exempt}.")
    elif report.exempt:
        lines.append(f"Only rules that hand something out can refuse it, because {report.exempt}.")
    return [*lines, *report.notes]


def _placed(report: Explanation) -> list[str]:
    lines = [f"is {'being ' * report.reserved}bound to {report.node}."]
    if all(node.node != report.node for node in report.nodes):
        lines.append("That node is not registered, so the pod is an orphan and counts nowhere.")
    return [*lines, "The verdicts are those it would get if it had to be placed again."]


def _pending(report: Explanation) -> list[str]:
    scheduler, hold = f"Its schedulerName is {report.scheduler_name}", report.hold
    if report.terminating:
        return ["is being deleted, so it will not be scheduled."]
    if report.scheduling_gates:
        return [f"is pending: it has the scheduling gates {', '.join(report.scheduling_gates)}."]
    if report.other_scheduler:
        return [
            "is pending, and is meant for another scheduler.",
            f"{scheduler}, which has never called this extender, so the verdicts below do not"
            " hold it back.",
        ]
    if hold and hold.victims:
        return ["is pending until its victims have shut down."]
    if hold and hold.kind == "claim":
        return ["is pending until its volume or device is ready."]
    lines = _verdicts(report)
    if report.other_scheduler is None and SIGNATURE not in report.scheduling_message:
        lines.append(
            f"{scheduler}. No scheduler has called this replica yet, so it cannot tell whether"
            " that one uses the extender."
        )
    return lines


def _verdicts(report: Explanation) -> list[str]:
    accepted = {node.node for node in report.nodes if node.feasible}
    total, message = plural(len(report.nodes), "node"), report.scheduling_message
    share = f"the extender accepts {len(accepted):,} of {total}"
    if not report.nodes:
        return ["is pending: the extender knows of no node."]
    if report.vetoed:
        return ["is pending: the rules would refuse it even after kube-scheduler's preemption."]
    if report.offered is None and is_schedulers_refusal(message):  # the rules were never asked
        return ["is pending: kube-scheduler's own filters refuse it.", f"By its rules, {share}."]
    if not accepted:
        return [f"is pending: the extender refuses {len(report.nodes):,} of {total}."]
    if report.offered is not None and accepted.isdisjoint(report.offered):
        offered = plural(len(report.offered), "node")
        return [
            f"is pending: the extender refuses the {offered} that kube-scheduler offered.",
            f"Although {share}, kube-scheduler's own filters exclude the nodes accepted below.",
        ]
    if report.wake_error:
        return ["is pending: there is room, but the extender cannot wake it.", report.wake_error]
    if report.bind_blocker:
        return ["is pending: the extender cannot bind any pod.", report.bind_blocker]
    if report.offered is not None:
        return ["is pending, but room has appeared, and it will be tried again in its turn."]
    if mentions_refusal(message):
        return [
            "is pending: the extender refused it at its last attempt.",
            f"Now {share}. Either that has only just changed, or kube-scheduler's own filters"
            " exclude the nodes accepted below. Only the binder knows which nodes were offered.",
        ]
    if message:
        return ["is pending: its last attempt ended in an error.", f"By its rules, {share}."]
    if report.claims:  # kube-scheduler writes no condition while it waits for one
        return [
            "is pending: it waits for a claim, or has not been tried yet.",
            f"Check {', '.join(report.claims)}. By its rules, {share}.",
        ]
    return [f"is pending: kube-scheduler has not tried it yet, and {share}."]


def _describe_hold(hold: Hold) -> str:
    victims = f" It waits for {', '.join(hold.victims)}." if hold.victims else ""
    return (
        f"A place on {hold.node} is held for it for up to {format_duration(hold.seconds_left)},"
        f" because {_HELD_BECAUSE.get(hold.kind, hold.kind)}.{victims}"
    )
