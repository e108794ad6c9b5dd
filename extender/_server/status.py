"""The body of /status."""

import heapq
import time
from typing import Any

from extender._app import Extender
from extender._cache.totals import Totals
from extender._engine.explain import describe_rule

_MAX_WAITING = 100  # thousands may wait, and /status is answered on the loop that schedules


def status(extender: Extender, *, with_placements: bool = False) -> dict[str, Any]:
    cache, permit, now = extender.cache, extender.permit, time.monotonic()
    checks, totals = extender.gate.checks(), Totals.of(cache.nodes.values())
    orphans = sorted((cache.placed[uid] for uid in cache.orphans), key=lambda pod: pod.key)
    waiters, clock = extender.verbs.waiting.by_uid.values(), extender.engine.now()
    report = {
        "ready": not any(check.not_ready_reason for check in checks),
        "checks": [{"name": name, "ok": not why, "detail": why or ""} for name, why in checks],
        "handlers": [
            {"informer": i.name, "name": r.name, "synced": r.has_synced, "backlog": r.backlog}
            for i in extender.informers
            for r in i.registrations
        ],
        "planVersion": extender.plan.version,
        "policyError": extender.plan.policy_error,
        "rules": [{**describe_rule(r), "silenced": r.silenced} for r in extender.engine.rules],
        "binder": {
            "lease": permit.name,
            "identity": permit.identity,
            "holder": permit.holder,
            "binding": permit.not_ready_reason() is None,
        },
        "nodes": totals.nodes,
        "pods": totals.pods,
        "drainingNodes": len(totals.draining),
        "reservations": len(cache.reservations),
        "waitingPods": len(waiters),
        "resources": {
            name: {
                "allocatable": totals.allocatable[name],
                "requests": totals.requests[name],
                "limits": totals.limits[name],
            }
            for name in sorted(+totals.allocatable)
        },
        "draining": [
            {"node": node.name, "pods": len(node.pods)}
            for node in sorted(totals.draining, key=lambda node: node.name)
        ],
        "rejected": [{"node": name, "error": why} for name, why in sorted(cache.rejected.items())],
        "orphans": [{"pod": pod.key, "node": pod.node_name} for pod in orphans],
        "orphanAges": {pod.key: round(now - cache.orphans[pod.uid], 1) for pod in orphans},
        "reserved": [
            {"pod": r.pod.key, "node": r.pod.node_name, "ageSeconds": round(now - r.since, 1)}
            for r in cache.reservations.values()
        ],
        "waiting": [
            {"pod": waiter.pod.key, "ageSeconds": round(max(0, clock - waiter.since), 1)}
            for waiter in heapq.nsmallest(_MAX_WAITING, waiters, key=lambda each: each.since)
        ],
    }
    if with_placements:
        report["placements"] = {n: [p.uid for p in node.pods] for n, node in cache.nodes.items()}
    return report
