"""Gauges, read off the extender at each scrape."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from extender._app import Extender
from extender._cache.totals import Totals


class Gauges(Collector):
    def __init__(self, extender: Extender) -> None:
        self._extender = extender

    def collect(self) -> Iterator[GaugeMetricFamily]:
        extender, cache, plan = self._extender, self._extender.cache, self._extender.plan
        totals, waiters = Totals.of(cache.nodes.values()), extender.verbs.waiting.by_uid.values()
        now = extender.engine.now()
        oldest = min((waiter.since for waiter in waiters), default=now)
        for name, meaning, value in (
            ("gate_open", "1 if verbs are answered", extender.gate.is_open()),
            ("binder", "1 if this replica may bind", extender.permit.not_ready_reason() is None),
            ("plan_version", "Version of the plan in force", plan.version or 0),
            ("policy_rejected", "1 while the policy is invalid", plan.policy_error is not None),
            ("orphan_pods", "Pods bound to nodes that are not registered", len(cache.orphans)),
            ("reservations", "Binds that the watch has not shown yet", len(cache.reservations)),
            ("waiting_pods", "Pods refused on every node offered", len(waiters)),
            ("oldest_waiting_pod_age_seconds", "The longest wait of those", max(0, now - oldest)),
        ):
            yield GaugeMetricFamily(f"extender_{name}", meaning, value=float(value))
        sizes = {
            "nodes": totals.nodes,
            "pods": totals.pods,
            "draining_nodes": len(totals.draining),
            "rejected_nodes": len(cache.rejected),
        }
        yield _labelled("cache_size", "Objects in the cache", "type", sizes)
        silences = {informer.name: informer.staleness for informer in extender.informers}
        yield _labelled("informer_staleness_seconds", "Since a sign of life", "resource", silences)
        for name, amounts in ("allocatable", totals.allocatable), ("requested", totals.requests):
            values = {"cpu": amounts["cpu"] / 1000, "memory": amounts["memory"]}
            yield _labelled(f"resource_{name}", f"Cores and bytes {name}", "resource", values)


def _labelled(
    name: str, meaning: str, label: str, values: Mapping[str, float]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"extender_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
