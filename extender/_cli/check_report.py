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
    _print_stranded(report)
    if any(rule.breaches for rule in report.rules):
        say()
        say("These pods stay where they are, unless their rule has repair: true.")


def failures(report: Findings) -> list[str]:
    """Why a pipeline should stop. What could not be tried is not taken to be sound."""
    found, enforced = [], [r for r in report.rules if r.mode == "enforce" and not r.passing]
    for rule in enforced:
        if rule.note or any(each.plugin_failed for each in rule.breaches):
            found.append(f"rule {rule.name} could not be tried on every pod")
        elif excess := _excess(rule):
            found.append(f"{plural(excess, 'pod')} would have to move for rule {rule.name}")
    if stranded := sum(each.enforced for each in report.stranded):
        found.append(f"{plural(stranded, 'pod')} could not return to a volume")
    if enforced and report.volumes_error:
        found.append("the volumes could not be read")
    return found


def _excess(rule: RuleFindings) -> int:
    return sum(len(each.excess) for each in rule.breaches)


def _print_stranded(report: Findings) -> None:
    if report.volumes_error:
        say()
        say(Cell(f"Warning: volumes were not looked at: {report.volumes_error}", "yellow"))
    if stranded := report.stranded:
        say()
        warning = f"Warning: after a restart, the rules would keep {plural(len(stranded), 'pod')}"
        say(Cell(f"{warning} from every node that has its volumes.", "yellow"))
        rows = [[each.pod, ",".join(each.rules), _some(each.claims)] for each in stranded]
        section(["POD", "RULES", "CLAIMS"], rows[:_MAX_BREACHES], len(rows) - _MAX_BREACHES)


def _summary(rule: RuleFindings) -> Row:
    judged, breaches = plural(rule.pods_judged, "pod"), rule.breaches
    if rule.note:
        result = Cell(f"not tried: {rule.note}", "yellow")
    elif breaches:
        pods = sum(len(breach.pods) for breach in breaches)
        nodes = len({node for breach in breaches for node in breach.nodes})
        moves = f"; {excess:,} would have to move" if (excess := _excess(rule)) else ""
        result = Cell(f"broken by {pods:,} of {judged}, on {plural(nodes, 'node')}{moves}", "red")
    elif rule.pods_judged:
        result = Cell(f"holds for {judged}", "green")
    else:
        result = Cell("matches no placed pod", "yellow")
    return [rule.name, rule.plugin, rule.mode, result]


def _print_breach(rule: str, breach: Breach) -> None:
    say()
    say(Cell(f"Rule {rule}: {breach.reason}", bold=True))
    rows = [["Nodes:", _some(breach.nodes)], ["Pods:", _some(breach.pods)]]
    if breach.tally:
        rows.append(["Today:", breach.tally])
    elif breach.figures:
        rows.append(["Figures:", f"{breach.figures}, before placing {breach.pods[0]}"])
    if breach.excess:
        rows.append(["To move:", _some(breach.excess)])
    table(rows, indent=2)


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {more:,} more" if more > 0 else "")
