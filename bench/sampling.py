"""How long a pod waits that one node of 2,000 accepts, while kube-scheduler offers a sample."""

import random
import time

from bench import figures, workload
from bench.backlog import BROKER, RULE
from extender.sandbox import Sandbox, pod, wait_until

NODES, PODS_A_ROUND = 2000, 3
VERSIONS = "1.29.4", "1.34.3"
SAMPLES = {"The default sample": 0, "A sample of 5%": 5}


def run(rounds):
    figures.table(f"Seconds until the one node of {NODES:,} is found", "Kubernetes", *SAMPLES)
    for version in VERSIONS:
        with Sandbox(version) as sandbox:
            api = sandbox.api
            api.create_all(map(workload.worker, range(NODES)))
            api.create_all(_occupant(n) for n in range(NODES))
            api.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 100})
            waits = [_measure(sandbox, each, rounds * PODS_A_ROUND) for each in SAMPLES.values()]
        figures.row(version, *map(figures.spread, waits))


def _occupant(index):
    return pod(f"old-{index}", node=workload.node_name(index), labels=BROKER)


def _measure(sandbox, percentage, count):
    """The pod may evict any other, so that it shows if one goes on the evidence of a sample."""
    api, waits = sandbox.api, []
    extender = sandbox.start_extender(policy=[RULE | {"preempt": True, "move": True}])
    scheduler = sandbox.start_scheduler(extender, config={"percentageOfNodesToScore": percentage})
    api.create(pod("first"))
    wait_until(lambda: api.node_of("first"), "kube-scheduler to start")
    for free in random.Random(percentage).sample(range(NODES), count):
        api.delete("Pod", f"old-{free}")
        started = time.monotonic()
        api.create(pod("new", labels=BROKER, priorityClassName="high"))
        landed = wait_until(lambda: api.node_of("new"), timeout=120, interval=0.02)
        waits.append(time.monotonic() - started)
        assert landed == workload.node_name(free)
        api.delete("Pod", "new")
        api.create(_occupant(free))
    assert not extender.metric("extender_evictions_total", rule=RULE["name"])
    for process in scheduler, extender:
        process.kill()
    api.delete("Pod", "first")
    return waits
