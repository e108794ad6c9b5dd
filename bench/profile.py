"""Where the extender's CPU goes while it schedules, with default sampling on 1,000 nodes."""

import json
import signal
from collections import Counter, defaultdict
from pathlib import Path

from bench import figures, workload
from extender.sandbox import Sandbox, wait_until

NODES, WARM_UP, PODS = 1000, 60, 1200
SAMPLER = Path(__file__).with_name("baselines") / "sampler.py"


def run(rounds):
    shares = defaultdict(list)
    with Sandbox() as sandbox:
        sandbox.api.create_all(map(workload.worker, range(NODES)))
        for _ in range(rounds):
            ticks = _measure(sandbox)
            for part, count in ticks.most_common():
                shares[part].append(100 * count / ticks.total())
    figures.table("The extender's CPU", "Part", "%")
    for part, values in shares.items():
        figures.row(part, figures.spread(values, 0))


def _measure(sandbox):
    sandbox.api.create_all(workload.replica(f"pod-{n}", n % workload.SHAPES) for n in range(PODS))
    extender = sandbox.start_extender("--plugin", SAMPLER, policy=workload.rules())
    scheduler = sandbox.start_scheduler(extender, config={"percentageOfNodesToScore": 0})

    def signal_after(pods, number):
        wait_until(lambda: len(extender.log_lines("Bound pod")) >= pods, timeout=120, interval=0.5)
        extender.send_signal(number)

    signal_after(WARM_UP, signal.SIGUSR1)
    signal_after(PODS, signal.SIGUSR2)
    [line] = wait_until(lambda: extender.log_lines("Ticks"))
    for each in scheduler, extender:
        each.kill()
    sandbox.api.delete_all("Pod")
    return Counter(json.loads(line.removeprefix("Ticks")))
