"""Behind 1,200 refused pods: how long an unrelated pod waits, and who gets a freed slot when."""

import time
from collections import defaultdict

from bench import figures, workload
from extender.sandbox import Sandbox, pod, wait_until

NODES, REFUSED, UNRELATED = 200, 1200, 6
QUIET = 12  # seconds: longer than any backoff, which is the worst case

BROKER = {"role": "broker"}
MATCH = {"podSelector": {"matchLabels": BROKER}}
RULE = {"name": "one-per-node", "plugin": "GroupCap", "match": MATCH, "args": {"max": 1}}
CONFIGS = {"Generated": {}, "kube-scheduler's default backoff": {"podInitialBackoffSeconds": 1}}


def run(rounds):
    results = {name: defaultdict(list) for name in CONFIGS}
    with Sandbox() as sandbox:
        api = sandbox.api
        api.create_all(map(workload.worker, range(NODES)))
        api.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 100})
        for name in figures.in_turns(CONFIGS, rounds):
            for measure, value in _measure(sandbox, CONFIGS[name]).items():
                results[name][measure].append(value)
            api.delete_all("Pod")
    figures.table(f"Seconds, behind {REFUSED:,} refused pods", "", *CONFIGS)
    for measure in results["Generated"]:
        figures.row(measure, *(figures.spread(results[name][measure]) for name in CONFIGS))


def _measure(sandbox, config):
    api = sandbox.api
    api.create_all(pod(f"old-{n}", node=workload.node_name(n), labels=BROKER) for n in range(NODES))
    api.create_all(pod(f"waiting-{n}", labels=BROKER) for n in range(REFUSED - 1))
    api.create(pod("urgent", labels=BROKER, priorityClassName="high"))
    extender = sandbox.start_extender(policy=[RULE])
    scheduler = sandbox.start_scheduler(extender, config=config)
    wait_until(lambda: extender.status()["waitingPods"] == REFUSED, timeout=300, interval=1)
    time.sleep(QUIET)

    def until_bound(name, action):
        started = time.monotonic()
        action()
        wait_until(lambda: api.node_of(name), f"{name} to be bound", timeout=120, interval=0.02)
        return time.monotonic() - started

    unrelated = [
        until_bound(f"web-{n}", lambda n=n: api.create(pod(f"web-{n}"))) for n in range(UNRELATED)
    ]
    freed = until_bound("urgent", lambda: api.delete("Pod", "old-0"))
    extender.kill()
    api.create(pod("late"))
    wait_until(lambda: api.scheduling_message("late"), timeout=120)
    after_error = until_bound("late", lambda: extender.restart().wait_ready())
    for process in scheduler, extender:
        process.kill()
    return {
        f"The slowest of {UNRELATED} unrelated pods": max(unrelated),
        "A freed slot, until the most urgent pod has it": freed,
        "A pod that met a stopped extender, from its restart": after_error,
    }
