"""`extender explain`."""

from collections import defaultdict
from urllib.parse import quote

import click

from extender._cli.diagnosis import diagnose
from extender._cli.options import namespaced_name, output_option
from extender._cli.remote import Remote, remote_options
from extender._cli.terminal import Cell, Row, plural, print_json, say, section, table
from extender._model.reasons import SIGNATURE
from extender._model.reports import Explanation, NodeVerdicts, RuleExplanation, Verdict

_SMALL_CLUSTER = 6  # up to this many nodes are all shown
_PER_GROUP = 2
_COLOURS = {"pass": "green", "refuse": "red"}


@click.command(short_help="Show why a pod is Pending, by rule and node.")
@click.argument("pod", type=namespaced_name, metavar="NAMESPACE/POD")
@click.option("--node", "names", multiple=True, metavar="NAME", help="Show this node. May repeat.")
@click.option("--all-nodes", is_flag=True, help="Show every node, not the best for each reason.")
@output_option
@remote_options
def explain(
    remote: Remote, pod: tuple[str, str], names: tuple[str, ...], all_nodes: bool, output: str
) -> None:
    """Show each rule's verdict, figures and score for a pod, as of now. Changes nothing."""
    report, whole = remote.get(f"/explain/{quote(pod[0])}/{quote(pod[1])}", Explanation)
    if unknown := set(names) - {node.node for node in report.nodes}:
        raise click.ClickException(f"node {min(unknown)!r} is not known to the extender")
    if output == "json":
        print_json(
            whole | {"nodes": [n for n in whole["nodes"] if n["node"] in names or not names]}
        )
        return
    headline, *remarks = diagnose(report)
    say(Cell(headline, bold=True))
    for remark in remarks:
        say(remark)
    if report.scheduling_message and not report.node:
        say()
        say(f"Last attempt: {_without_preemption(report.scheduling_message)}")
    section(["RULE", "PLUGIN", "MODE", "RESULT"], [_rule(rule, report) for rule in report.rules])
    nodes = [node for node in report.nodes if node.node in names or not names]
    whole_groups = all_nodes or bool(names) or len(nodes) <= _SMALL_CLUSTER
    _list_nodes(nodes, report.node, limit=len(nodes) if whole_groups else _PER_GROUP)
    say()
    say("kube-scheduler's own filters (taints, affinity, volumes...) are not included.")


def _without_preemption(message: str) -> str:
    """kube-scheduler appends as much again on the preemption that it could not do."""
    filters, _, _ = message.partition(" preemption: ")
    return filters.removesuffix(" no new claims to deallocate,")


def _rule(rule: RuleExplanation, report: Explanation) -> Row:
    verdicts = [v.verdict for node in report.nodes for v in node.rules if v.rule == rule.name]
    wording = {"refuse": "refuses", "would refuse": "would refuse", "overdue": "gives way on"}
    results = [
        f"{words} {verdicts.count(verdict):,} of {plural(len(verdicts), 'node')}"
        for verdict, words in wording.items()
        if verdict in verdicts
    ]
    if rule.applies and not results:
        results = [f"passes {plural(len(verdicts), 'node')}" if verdicts else "selects no node"]
    result = "; ".join(filter(None, [*results, rule.note]))
    return [
        rule.name,
        rule.plugin,
        rule.mode,
        Cell(result, "red" if "refuse" in verdicts else None),
    ]


def _list_nodes(nodes: list[NodeVerdicts], own: str | None, limit: int) -> None:
    groups: dict[str | None, list[NodeVerdicts]] = defaultdict(list)
    for node in sorted(nodes, key=lambda node: (node.node != own, -node.score)):
        groups[node.reason].append(node)
    for reason, group in sorted(groups.items(), key=lambda g: (g[0] is not None, -len(g[1]))):
        say()
        say(_heading(reason, plural(len(group), "node")))
        for node in group[:limit]:
            say(f"{node.node}{' (its node)' * (node.node == own)}, score {node.score}/10", indent=2)
            table([_verdict(verdict, node.refused_by) for verdict in node.rules], indent=4)
        if len(group) > limit:
            say(f"... and {len(group) - limit:,} more; see --node and --all-nodes", indent=2)


def _heading(reason: str | None, nodes: str) -> Cell:
    if reason is None:
        return Cell(f"Accepted on {nodes}", "green", bold=True)
    cause = reason.removeprefix(SIGNATURE)
    return Cell(f"Refused on {nodes}{' by' * cause.startswith(' rule')}{cause}", "red", bold=True)


def _verdict(verdict: Verdict, refused_by: str | None) -> Row:
    in_heading = verdict.rule == refused_by
    return [
        verdict.rule,
        Cell(verdict.verdict, _COLOURS.get(verdict.verdict, "yellow")),
        "      -" if verdict.score is None else f"{verdict.score:3}/100",
        ": ".join(filter(None, [None if in_heading else verdict.reason, verdict.figures])),
    ]
