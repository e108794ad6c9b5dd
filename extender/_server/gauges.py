"""Gauges, read off the extender at each scrape."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from extender._app import Extender
from extender._cache.placements import HoldKind
from extender._cache.totals import Totals
from extender._scheduling.feed_runner import feeds_of


class Gauges(Collector):
    def __init__(self, extender: Extender) -> None:
        self._extender = extender

    def collect(self) -> Iterator[GaugeMetricFamily]:
        extender, engine, plan = self._extender, self._extender.engine, self._extender.plan
        cache, now = engine.cache, engine.now()
        totals, waiters = Totals.of(cache), extender.pending.table.waiting()
        waiters = [each for each in waiters if each.wait.is_ours]
        ledger = extender.room.moves.under_way.ledger
        misfits = extender.scheduler.configuration.warnings
        placeholders = extender.room.scale_up.placeholders()
        oldest = min((waiter.wait.since for waiter in waiters), default=now)
        for name, meaning, value in (
            ("gate_open", "1 if verbs are answered", extender.gate.is_open()),
            ("binder", "1 if this replica may bind", extender.permit.not_ready_reason() is None),
            ("lease_error", "1 while the binder Lease cannot be used", bool(extender.permit.error)),
            ("bind_stalled_seconds", "Since kube-scheduler calls in vain", extender.stalled_for),
            ("plan_version", "Version of the plan in force", plan.version or 0),
            ("policy_rejected", "1 while an edit is not in force", plan.policy_error is not None),
            (
                "rejected_rules",
                "SchedulingRules with an edit not in force",
                len(plan.rejected_rules),
            ),
            ("orphan_pods", "Pods bound to nodes that are not registered", len(cache.orphans)),
            ("reservations", "Binds that the watch has not shown yet", len(cache.reservations)),
            (
                "placeholders",
                "Pods that ask for a new node",
                len(placeholders),
            ),
            ("moves_under_way", "Moves whose places are held", len(ledger.moves)),
            ("failed_move_workloads", "Workloads left alone after a failure", len(ledger.failed)),
            ("configuration_warnings", "Misfits of kube-scheduler to the policy", len(misfits)),
            ("waiting_pods", "Pods refused on every node offered", len(waiters)),
            ("oldest_waiting_pod_age_seconds", "The longest wait of those", max(0, now - oldest)),
        ):
            yield GaugeMetricFamily(f"extender_{name}", meaning, value=float(value))
        sizes = {
            "nodes": totals.nodes,
            "pods": totals.pods,
            "draining_nodes": len(totals.draining),
            "rejected_nodes": len(engine.rejected_nodes),
        }
        yield _family("cache_size", "Objects in the cache", ["type"], sizes.items())
        holds = Counter(hold.kind for hold in cache.holds.values())
        kinds = [(kind, holds[kind]) for kind in get_args(HoldKind)]
        yield _family("holds", "Places kept for pods that are not bound yet", ["kind"], kinds)
        ages = [(informer.name, informer.staleness) for informer in extender.informers]
        yield _family("informer_staleness_seconds", "How old the view may be", ["resource"], ages)
        feeds = [
            (f.rule.name, f.name, not f.check.not_ready_reason) for f in feeds_of(engine.rules)
        ]
        yield _family("feed_current", "1 if a plugin's feed is current", ["rule", "feed"], feeds)
        rights = [(*right, 1) for right in extender.client.missing_rights]
        yield _family("missing_rights", "1 while RBAC forbids it", ["verb", "resource"], rights)
        for name, amounts in ("allocatable", totals.allocatable), ("requested", totals.requests):
            values = ("cpu", amounts["cpu"] / 1000), ("memory", amounts["memory"])
            yield _family(f"resource_{name}", f"Cores and bytes {name}", ["resource"], values)
        yield from self._of_breaches()

    def _of_breaches(self) -> Iterator[GaugeMetricFamily]:
        rules, report = self._extender.engine.rules, self._extender.breaches.report
        found = {rule.name: each for rule in rules if (each := report(rule))}
        pods = [(name, each.pods) for name, each in found.items()]
        yield _family("breaching_pods", "Running pods that break the rule", ["rule"], pods)
        excess = [(name, each.excess) for name, each in found.items()]
        yield _family("excess_pods", "The fewest that would have to leave", ["rule"], excess)


class Scrape(Collector):
    """Every metric as of now. It can then be written in a thread, as there may be thousands."""

    def __init__(self, extender: Extender) -> None:
        self._families = list(REGISTRY.collect())
        with extender.engine.without_holds():
            self._of_rules = [(rule.name, rule.host.gauges()) for rule in extender.engine.rules]
        self._stands_by = extender.permit.held_by_peer()

    def collect(self) -> Iterable[Metric]:
        families: dict[str, GaugeMetricFamily] = {}
        for rule, gauges in self._of_rules:
            for gauge in gauges:
                # Another program's dashboard adds its gauges up, and would count each replica's.
                if gauge.foreign and self._stands_by:
                    continue
                name = gauge.name if gauge.foreign else f"extender_plugin_{gauge.name}"
                if name not in families:
                    families[name] = GaugeMetricFamily(name, gauge.meaning)
                families[name].add_sample(name, {**gauge.labels, "rule": rule}, gauge.value)
        return [*self._families, *families.values()]


def _family(
    name: str, meaning: str, labels: list[str], samples: Iterable[Sequence[str | float]]
) -> GaugeMetricFamily:
    """Each sample is the values of its labels, and then its own."""
    family = GaugeMetricFamily(f"extender_{name}", meaning, labels=labels)
    for *keys, value in samples:
        family.add_metric(list(map(str, keys)), float(value))
    return family
