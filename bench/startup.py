"""Start-up on 1,000 nodes and 30,000 pods, beside kube-scheduler's on the same cluster."""

import time
from collections import defaultdict

from bench import figures, workload
from extender.sandbox import Sandbox, wait_until

NODES, PODS = 1000, 30_000


def run(rounds):
    seconds, memory = defaultdict(list), defaultdict(list)
    with Sandbox() as sandbox:
        sandbox.api.create_all(map(workload.worker, range(NODES)))
        for start in range(0, PODS, 1000):
            sandbox.api.create_all(
                workload.replica(f"pod-{n}", n % workload.SHAPES, workload.node_name(n % NODES))
                for n in range(start, start + 1000)
            )
        contenders = {"scheduler": _until_first_bind, "ours": _until_ready}
        for name in figures.in_turns(contenders, rounds):
            process, elapsed = contenders[name](sandbox)
            seconds[name].append(elapsed)
            memory[name].append(figures.peak_mib(process))
            process.kill()
    figures.table("Start-up", "", "kube-scheduler, to its first bind", "Ours, to ready", "Ratio")
    for label, values, digits in ("Seconds", seconds, 1), ("Peak MiB", memory, 0):
        ours, theirs = values["ours"], values["scheduler"]
        cells = figures.spread(theirs, digits), figures.spread(ours, digits)
        figures.row(label, *cells, figures.ratio(ours, theirs))


def _until_first_bind(sandbox):
    sandbox.api.create(workload.replica("first", 0))
    started = time.monotonic()
    scheduler = sandbox.start_scheduler()
    wait_until(lambda: sandbox.api.node_of("first"), timeout=120)
    elapsed = time.monotonic() - started
    sandbox.api.delete("Pod", "first")
    return scheduler, elapsed


def _until_ready(sandbox):
    started = time.monotonic()
    extender = sandbox.start_extender(policy=workload.rules())
    elapsed = time.monotonic() - started
    assert extender.status()["pods"] == PODS
    return extender, elapsed
