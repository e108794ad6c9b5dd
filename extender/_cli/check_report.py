"""The report of `extender check --live`."""

from collections.abc import Sequence

from extender._cli.terminal import Cell, Row, plural, say, section, table
from extender._model.reports import Breach, Findings, RuleFindings

_MAX_BREACHES = 10
_MAX_NAMES = 4


def print_report(report: Findings) -> None:
    draining = report.draining_nodes
    say(
        f"The cluster has {plural(report.pods, 'pod')} on {plural(report.nodes, 'node')}"
        + (f", besides {plural(draining, 'draining node')}." if draining else ".")
    )
    section(["RULE", "PLUGIN", "MODE", "TODAY"], [_summary(rule) for rule in report.rules])
    for rule in report.rules:
        for breach in rule.breaches[:_MAX_BREACHES]:
            _print_breach(rule.name, breach)
        if (more := len(rule.breaches) - _MAX_BREACHES) > 0:
            say()
            say(f"... and {more:,} more for rule {rule.name}; -o json has them all")
    rejected = [[each.node, each.error] for each in report.rejected]
    section(["REJECTED NODE", "ERROR"], rejected[:_MAX_BREACHES], len(rejected) - _MAX_BREACHES)
    if any(rule.breaches for rule in report.rules):
        say()
        say("These pods stay: a rule judges only the pods that are scheduled from now on.")


def _summary(rule: RuleFindings) -> Row:
    judged, breaches = plural(rule.pods_judged, "pod"), rule.breaches
    if rule.note:
        result = Cell(f"not tried: {rule.note}", "yellow")
    elif breaches:
        pods = sum(len(breach.pods) for breach in breaches)
        nodes = len({node for breach in breaches for node in breach.nodes})
        result = Cell(f"broken by {pods:,} of {judged}, on {plural(nodes, 'node')}", "red")
    elif rule.pods_judged:
        result = Cell(f"holds for {judged}", "green")
    else:
        result = Cell("matches no placed pod", "yellow")
    return [rule.name, rule.plugin, rule.mode, result]


def _print_breach(rule: str, breach: Breach) -> None:
    say()
    say(Cell(f"Rule {rule}: {breach.reason}", bold=True))
    rows = [["Nodes:", _some(breach.nodes)], ["Pods:", _some(breach.pods)]]
    if breach.figures:
        rows.append(["Figures:", f"{breach.figures}, before placing {breach.pods[0]}"])
    table(rows, indent=2)


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {more:,} more" if more > 0 else "")
