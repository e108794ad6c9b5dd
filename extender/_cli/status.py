"""`extender status`."""

from collections.abc import Sequence

import click

from extender._cli.options import output_option
from extender._cli.remote import Remote, remote_options
from extender._cli.terminal import Cell, Row, bar, plural, print_json, say, section, table
from extender._model.duration import format_duration
from extender._model.quantity import format_amount
from extender._model.reports import Binder, Breaches, Resource, RuleStatus, Status

_MAX_ROWS, _MAX_REPORT_ROWS = 10, 40


@click.command(short_help="Show a running extender's gate, plan and totals.")
@output_option
@remote_options
def status(remote: Remote, output: str) -> None:
    """Show a running extender's gate, plan, binder and view of the cluster."""
    report, whole = remote.get("/status", Status)
    if output == "json":
        print_json(whole)
        return
    table(_summary(report))
    section(
        ["RESOURCE", "REQUESTED", "", "REQUESTS", "LIMITS", "ALLOCATABLE"],
        [_usage(name, resource) for name, resource in report.resources.items()],
    )
    section(
        ["RULE", "PLUGIN", "MODE", "WEIGHT", "STATE"],
        [[r.name, r.plugin, r.mode, str(r.weight), _rule_state(r)] for r in report.rules],
    )
    section(
        ["INFORMER", "HANDLER", "STATE", "BACKLOG"],
        [
            [h.informer, h.name, _state(h.synced, "synced", "not synced"), str(h.backlog)]
            for h in report.handlers
        ],
    )
    for rule in report.rules:
        _describe_rule(rule, _stands_by(report.binder))
    _list_exceptions(report)


def _summary(report: Status) -> list[Row]:
    rows: list[Row] = [["Gate:", _state(report.ready, "open", "closed; figures may be outdated")]]
    rows += [["", f"waiting for {c.name}: {c.detail}"] for c in report.checks if not c.ok]
    plans = {None: "none yet", 0: "fixed at start-up"}
    rows.append(["Plan:", plans.get(report.plan_version, f"version {report.plan_version}")])
    if report.policy_error:
        verdict = "" if report.policy_valid else "the policy is rejected: "
        rows.append(["", Cell(verdict + report.policy_error, "red")])
    warnings = report.policy_warnings[:_MAX_ROWS]
    rows += [["", Cell(f"in force despite a mistake: {each}", "yellow")] for each in warnings]
    rows += [["", Cell(each, "yellow")] for each in report.configuration_warnings]
    nodes = {"draining": len(report.draining), "rejected": len(report.rejected)}
    pods = {"waiting": report.waiting_pods, "orphaned": len(report.orphans)}
    rows.append(["Binder:", _binder(report.binder)])
    if report.binder.error:
        rows.append(["", Cell(report.binder.error, "red")])
    if _stands_by(report.binder) and not report.waiting_pods:
        rows.append(["", "this replica stands by; only the binder lists the waiting pods"])
        del pods["waiting"]
    return [
        *rows,
        ["Nodes:", f"{report.nodes:,} in service{_besides(nodes)}"],
        ["Pods:", f"{report.pods:,} placed ({len(report.reserved):,} reserved){_besides(pods)}"],
    ]


def _stands_by(binder: Binder) -> bool:
    return binder.holder not in (None, binder.identity)


def _besides(counts: dict[str, int]) -> str:
    return "".join(f", {count:,} {state}" for state, count in counts.items())


def _binder(binder: Binder) -> str:
    if binder.lease is None:
        return "this replica, without a Lease"
    if binder.binding:
        return f"this replica, which holds the Lease {binder.lease}"
    if binder.holder == binder.identity:
        return f"this replica, once it has caught up and renewed the Lease {binder.lease}"
    if binder.holder:
        return f"{binder.holder}, the last to hold the Lease {binder.lease}"
    return f"none; the first replica to be called takes the Lease {binder.lease}"


def _state(good: bool, if_good: str, if_not: str) -> Cell:
    return Cell(if_good, "green") if good else Cell(if_not, "red")


def _rule_state(rule: RuleStatus) -> Cell:
    if rule.breaches and rule.breaches.pods:
        return Cell(f"active, broken by {plural(rule.breaches.pods, 'pod')}", "red")
    return _state(not rule.silenced, "active", "silenced")


def _usage(name: str, resource: Resource) -> Row:
    share = resource.requests / (resource.allocatable or 1)
    return [
        name,
        Cell(bar(share), "red" if share > 0.9 else "yellow" if share > 0.75 else "green"),
        f"{share:4.0%}",
        format_amount(name, resource.requests),
        "-" if name == "pods" else format_amount(name, resource.limits),
        format_amount(name, resource.allocatable),
    ]


def _describe_rule(rule: RuleStatus, standby: bool) -> None:
    if rule.audit and standby:
        say()
        say(f"Rule {rule.name} is in audit. Ask the binder for its tally.")
    elif audit := rule.audit:
        say()
        say(
            f"In {_age(audit.seconds)} of audit, rule {rule.name} would have refused"
            f" {audit.would_refuse:,} of {plural(audit.binds, 'bind')}. For {audit.no_node:,} of"
            " those it accepted no node at all."
        )
        section(["WORKLOAD", "REFUSED"], [[w, f"{n:,}"] for w, n in audit.workloads.items()])
    if rule.breaches:
        _describe_breaches(rule.name, rule.breaches)
    if rule.report or rule.groups:
        say()
        say(f"Rule {rule.name} reports:")
        _print_rows(rule.report)
    _print_rows(rule.groups)


def _print_rows(found: list[dict[str, str | float]]) -> None:
    columns = list(dict.fromkeys(name for row in found for name in row))
    rows = [[str(row.get(name, "")) for name in columns] for row in found[:_MAX_REPORT_ROWS]]
    section([name.upper() for name in columns], rows, len(found) - _MAX_REPORT_ROWS)


def _describe_breaches(rule: str, found: Breaches) -> None:
    if found.pods:
        say()
        say(
            f"Rule {rule} is broken by {plural(found.pods, 'running pod')}, of which"
            f" {'' if found.excess_complete else 'at least '}{found.excess:,} would have to move."
        )
        rows = [
            [each.node, each.newest_pod, f"{each.excess:,}", each.tally or each.reason]
            for each in found.largest
        ]
        section(["NODE", "NEWEST POD", "TO MOVE", "BREACH"], rows, found.count - len(rows))
    if found.unjudged:
        say()
        say(f"Rule {rule} cannot judge {plural(found.unjudged, 'running pod')}: {found.error}")


def _list_exceptions(report: Status) -> None:
    def first(headings: Sequence[str], rows: Sequence[Row], total: int = 0) -> None:
        section(headings, rows[:_MAX_ROWS], more=(total or len(rows)) - _MAX_ROWS)

    ages = report.orphan_ages
    orphans = sorted(report.orphans, key=lambda orphan: -ages[orphan.pod])
    first(["MISSING RIGHT", "RESOURCE"], [[e.verb, e.resource] for e in report.missing_rights])
    first(["REJECTED RULE", "ERROR"], [[e.rule, e.error] for e in report.rejected_rules])
    first(["NOT CURRENT", "CAUSE"], [[e.name, e.detail] for e in report.feeds if not e.ok])
    first(["DRAINING NODE", "PODS"], [[e.node, str(e.pods)] for e in report.draining])
    first(["REJECTED NODE", "ERROR"], [[e.node, e.error] for e in report.rejected])
    first(["ORPHAN POD", "NODE", "AGE"], [[e.pod, e.node, _age(ages[e.pod])] for e in orphans])
    first(
        ["RESERVED POD", "NODE", "AGE"],
        [[e.pod, e.node, _age(e.age_seconds)] for e in report.reserved],
    )
    first(
        ["HELD FOR POD", "NODE", "KIND", "LEFT", "VICTIMS"],
        [[e.pod, e.node, e.kind, _age(e.seconds_left), ", ".join(e.victims)] for e in report.holds],
    )
    first(
        ["MOVING POD", "FROM", "TO", "STEP", "RULE", "FOR"],
        [[e.pod, e.source, e.node, e.step, e.rule, e.waiting_pod or "-"] for e in report.moves],
    )
    first(
        ["LEFT ALONE", "FOR", "AS ITS MOVE FAILED"],
        [[e.workload, _age(e.seconds_left), e.reason] for e in report.failed_moves],
    )
    first(["RULE NOT REPAIRED", ""], [list(each) for each in report.unrepaired.items()])
    first(["PLACEHOLDER", "AGE"], [[e.pod, _age(e.age_seconds)] for e in report.placeholders])
    first(
        ["WAITING POD", "AGE", ""],
        [[e.pod, _age(e.age_seconds), " ".join(e.notes)] for e in report.waiting],
        report.waiting_pods,
    )


def _age(seconds: float) -> str:
    return format_duration(int(seconds)) if seconds >= 1 else "0s"
