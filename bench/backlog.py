"""Behind 3,000 refused pods: how long an unrelated pod waits, and who gets a freed slot when."""

import socket
import time
from collections import defaultdict

from bench import figures, workload
from extender.sandbox import Sandbox, pod, wait_until

NODES, REFUSED, UNRELATED = 200, 3000, 6
QUIET = 45  # seconds, in which the backoffs grow to their most

BROKER = {"role": "broker"}
MATCH = {"podSelector": {"matchLabels": BROKER}}
RULE = {"name": "one-per-node", "plugin": "GroupCap", "match": MATCH, "args": {"max": 1}}
RULES = {"A cap": RULE, "With preempt and scaleUp": RULE | {"preempt": True, "scaleUp": True}}


def run(rounds):
    results = {name: defaultdict(list) for name in RULES}
    with Sandbox() as sandbox:
        api = sandbox.api
        api.create_all(map(workload.worker, range(NODES)))
        for name, value in ("high", 100), ("highest", 1000):
            api.create({"kind": "PriorityClass", "metadata": {"name": name}, "value": value})
        for name in figures.in_turns(RULES, rounds):
            for measure, value in _measure(sandbox, RULES[name]).items():
                results[name][measure].append(value)
            api.delete_all("Pod")
    figures.table(f"Seconds, behind {REFUSED:,} refused pods", "", *RULES)
    for measure in results["A cap"]:
        figures.row(measure, *(figures.spread(results[name][measure]) for name in RULES))


def _measure(sandbox, rule):
    """The pods that wait outrank some pod, so victims are searched for, but none would help."""
    api = sandbox.api
    api.create(pod(socket.gethostname().lower(), node=workload.node_name(0)))  # the extender's own
    api.create_all(_broker(f"old-{n}", "highest", workload.node_name(n)) for n in range(NODES))
    api.create_all(_broker(f"waiting-{n}", "high") for n in range(REFUSED - 1))
    api.create(_broker("urgent", "highest"))
    extender = sandbox.start_extender(policy=[rule])
    scheduler = sandbox.start_scheduler(extender)
    wait_until(lambda: extender.status()["waitingPods"] == REFUSED, timeout=600, interval=1)
    time.sleep(QUIET)

    def until_bound(name, action):
        started = time.monotonic()
        action()
        wait_until(lambda: api.node_of(name), f"{name} to be bound", timeout=120, interval=0.02)
        return time.monotonic() - started

    def create(name):
        return until_bound(name, lambda: api.create(pod(name, priorityClassName="high")))

    unrelated = []
    for n in range(UNRELATED):
        unrelated.append(create(f"web-{n}"))
        time.sleep(2)  # so that they meet the backlog at different times of its backoff
    freed = until_bound("urgent", lambda: api.delete("Pod", "old-0"))
    for process in scheduler, extender:
        process.kill()
    return {
        f"The slowest of {UNRELATED} unrelated pods": max(unrelated),
        "A freed slot, until the most urgent pod has it": freed,
    }


def _broker(name, priority, node=None):
    return pod(name, node=node, labels=BROKER, priorityClassName=priority)
