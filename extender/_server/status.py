"""The body of /status."""

import heapq
from collections.abc import Iterator, Mapping

from extender._app import Extender
from extender._cache.totals import Totals
from extender._engine.explain import describe_hold, rejected_nodes
from extender._model import reports
from extender._model.node import Node
from extender._scheduling.feed_runner import feeds_of
from extender._scheduling.gate import Check

_MAX_WAITING = 100  # thousands may wait, and /status is answered on the loop that schedules


def status(extender: Extender, *, with_placements: bool = False) -> reports.Status:
    engine, permit = extender.engine, extender.permit
    cache, now = engine.cache, engine.now()
    checks, totals = extender.gate.checks(), Totals.of(cache)
    orphans = sorted((cache.placed[uid] for uid in cache.orphans), key=lambda pod: pod.key)
    ledger = extender.room.moves.under_way.ledger
    placeholders = extender.room.scale_up.placeholders()
    waiters = [w for w in extender.pending.table.waiting() if w.wait.is_ours or w.wait.notes]

    def age(since: float) -> float:
        return round(max(0, now - since), 1)

    with engine.without_holds():
        rules = [
            reports.RuleStatus(
                *rule.spec.summary,
                bool(rule.silence),
                rule.host.rows(),
                extender.audit.report(rule),
                rule.host.group_rows(),
                list(rule.host.usage()),
                extender.breaches.report(rule),
            )
            for rule in engine.rules
        ]
        by_plugins = dict(_as_plugins_count(rules, cache.nodes))

    report = reports.Status(
        ready=not any(check.not_ready_reason for check in checks),
        checks=list(map(_check, checks)),
        handlers=[
            reports.Handler(informer.name, each.name, each.has_synced, each.backlog)
            for informer in extender.informers
            for each in informer.registrations
        ],
        plan_version=extender.plan.version,
        policy_error=extender.plan.policy_error,
        policy_valid=extender.plan.policy_valid,
        rules=rules,
        binder=reports.Binder(
            permit.name, permit.identity, permit.holder, not permit.not_ready_reason(), permit.error
        ),
        nodes=totals.nodes,
        pods=totals.pods,
        draining_nodes=len(totals.draining),
        reservations=len(cache.reservations),
        waiting_pods=sum(each.wait.is_ours for each in waiters),
        resources={
            name: reports.Resource(allocatable, totals.requests[name], totals.limits[name])
            for name, allocatable in sorted((+totals.allocatable).items())
        },
        draining=[
            reports.DrainingNode(node.name, len(node.pods))
            for node in sorted(totals.draining, key=lambda node: node.name)
        ],
        rejected=rejected_nodes(engine),
        orphans=[reports.Orphan(pod.key, pod.node_name) for pod in orphans],
        orphan_ages={pod.key: age(cache.orphans[pod.uid]) for pod in orphans},
        reserved=[
            reports.Reserved(each.pod.key, each.pod.node_name, age(each.since))
            for each in cache.reservations.values()
        ],
        waiting=[
            reports.Waiting(record.pod.key, age(wait.since), list(wait.notes.values()))
            for record, wait in heapq.nsmallest(_MAX_WAITING, waiters, key=lambda w: w.wait.since)
        ],
        rejected_rules=[reports.RejectedRule(*e) for e in extender.plan.rejected_rules.items()],
        policy_warnings=[each for rule in engine.rules for each in rule.spec.warnings],
        configuration_warnings=extender.scheduler.configuration.warnings,
        feeds=[_check(feed.check) for feed in feeds_of(engine.rules)],
        holds=[describe_hold(hold, now) for hold in cache.holds.values()],
        placeholders=[reports.Placeholder(each.key, age(each.created)) for each in placeholders],
        moves=[
            reports.Move(m.pod, m.source, m.node, plan.rule, plan.waiting or None, m.step)
            for plan in ledger.plans
            for m in plan.moves
        ],
        failed_moves=[
            reports.FailedMove(workload, failure.reason, round(failure.until - now))
            for workload, failure in ledger.failed.items()
        ],
        unrepaired=extender.room.moves.mover.repair_notes,
        missing_rights=[reports.Right(*each) for each in extender.client.missing_rights],
    )
    report.resources |= by_plugins
    if with_placements:
        report.placements = {
            name: [pod.uid for pod in node.pods if pod.uid in cache.placed]
            for name, node in cache.nodes.items()
        }
    return report


def _as_plugins_count(
    rules: list[reports.RuleStatus], nodes: Mapping[str, Node]
) -> Iterator[tuple[str, reports.Resource]]:
    """The totals of resources that a plugin counts in its own way on some nodes, as GPUs."""
    usage = {(node, name): amounts for rule in rules for node, name, *amounts in rule.usage}
    for name in {name for _, name in usage}:
        counted = [
            usage.get((node.name, name), (node.requests[name], node.allocatable[name]))
            for node in nodes.values()
            if not node.draining
        ]
        used = round(sum(amounts[0] for amounts in counted), 2)
        yield name, reports.Resource(sum(amounts[1] for amounts in counted), used, used)


def _check(check: Check) -> reports.Check:
    return reports.Check(check.name, not check.not_ready_reason, check.not_ready_reason or "")
