"""Whether eviction keeps its pace while the earlier victims are still terminating."""

import time

from bench import figures, workload
from bench.backlog import BROKER, RULE
from extender.sandbox import pod, wait_until
from tests.support.sandbox import Sandbox

NODES, STRETCH = 180, 30  # so 150 victims are terminating when the last stretch begins


def run(rounds):
    first, last = [], []
    with Sandbox() as sandbox:
        api = sandbox.api
        api.create_all(map(workload.worker, range(NODES)))
        api.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 100})
        for _ in range(rounds):
            times = _evict_all(sandbox)
            first.append(_pace(times[:STRETCH]))
            last.append(_pace(times[-STRETCH:]))
            api.request("DELETE", "/api/v1/namespaces/default/pods", {"gracePeriodSeconds": 0})
    figures.table("Evictions a second", "At first", f"With {NODES - STRETCH} terminating", "Ratio")
    figures.row(figures.spread(first), figures.spread(last), figures.ratio(last, first))


def _evict_all(sandbox):
    """When each eviction was counted."""
    api, slow = sandbox.api, {"labels": BROKER, "terminationGracePeriodSeconds": 600}
    api.create_all(pod(f"low-{n}", node=workload.node_name(n), **slow) for n in range(NODES))
    api.create_all(pod(f"high-{n}", priorityClassName="high", **slow) for n in range(NODES))
    extender = sandbox.start_extender(policy=[RULE | {"preempt": True}])
    scheduler, times = sandbox.start_scheduler(extender), []

    def all_are_evicted():
        count = int(extender.metric("extender_evictions_total", rule=RULE["name"]))
        times.extend([time.monotonic()] * (count - len(times)))
        return count == NODES

    wait_until(all_are_evicted, timeout=150, interval=0.2)
    for process in scheduler, extender:
        process.kill()
    return times


def _pace(times):
    return (len(times) - 1) / (times[-1] - times[0])
