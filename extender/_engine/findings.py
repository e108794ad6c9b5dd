"""Describes breaches, for `status` and for `check --live`."""

import heapq
from collections.abc import Mapping, Sequence

from extender._engine.breaches import Breach, BreachScan
from extender._engine.engine import Engine
from extender._engine.excess import UNLIMITED
from extender._engine.explain import rejected_nodes
from extender._engine.rule import Rule
from extender._engine.steps import finish
from extender._engine.stranded import find_stranded
from extender._engine.trial import missing_data
from extender._model import reports
from extender._model.claims import Volume

_SHOWN = 10


def find_breaches(
    engine: Engine, volumes: Mapping[str, Volume], volumes_error: str | None
) -> reports.Findings:
    """Of every rule, whatever its mode, in one go."""
    nodes = engine.cache.nodes
    serving = [node for node in nodes.values() if not node.leaving]
    return reports.Findings(
        nodes=len(serving),
        pods=sum(len(node.pods) for node in serving),
        draining_nodes=len(nodes) - len(serving),
        rejected=rejected_nodes(engine),
        rules=[_findings(engine, rule) for rule in engine.rules],
        stranded=list(find_stranded(engine, volumes)),
        volumes_error=volumes_error,
    )


def _largest_first(breach: Breach) -> tuple[int, str]:
    return -len(breach.pods), breach.pods[0].node_name


def summarize(breaches: Sequence[Breach]) -> reports.Breaches:
    judged = [each for each in breaches if not each.refusal.plugin_failed]
    failures = [each for each in breaches if each.refusal.plugin_failed]
    return reports.Breaches(
        count=len(judged),
        pods=sum(len(each.pods) for each in judged),
        excess=sum(len(each.excess) for each in judged),
        excess_complete=all(each.complete for each in judged),
        largest=list(map(_summary, heapq.nsmallest(_SHOWN, judged, key=_largest_first))),
        unjudged=sum(len(each.pods) for each in failures),
        error=failures[0].figures if failures else None,
    )


def _summary(breach: Breach) -> reports.BreachSummary:
    newest, sizes = breach.pods[0], (len(breach.pods), len(breach.excess))
    return reports.BreachSummary(
        breach.refusal.text, breach.tally, newest.node_name, newest.key, *sizes
    )


def _in_full(breach: Breach) -> reports.Breach:
    return reports.Breach(
        reason=breach.refusal.text,
        figures=breach.figures,
        tally=breach.tally,
        nodes=sorted({pod.node_name for pod in breach.pods}),
        pods=[pod.key for pod in breach.pods],
        excess=[pod.key for pod in breach.excess],
        plugin_failed=breach.refusal.plugin_failed,
    )


def _findings(engine: Engine, rule: Rule) -> reports.RuleFindings:
    scan = BreachScan(engine, rule, UNLIMITED)
    if (note := missing_data(rule)) is None:
        finish(scan.update())
    breaches = list(map(_in_full, sorted(scan.breaches, key=_largest_first)))
    return reports.RuleFindings(
        *rule.spec.summary, note, scan.judged, rule.spec.plugin.transient, breaches
    )
