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
    shares, costs = defaultdict(list), defaultdict(list)
    with Sandbox() as sandbox:
        sandbox.api.create_all(map(workload.worker, range(NODES)))
        for _ in range(rounds):
            ticks, seconds = _measure(sandbox)
            for part, count in ticks.most_common():
                shares[part].append(100 * count / ticks.total())
            for process, each in seconds.items():
                costs[process].append(1000 * each / PODS)
    for title, unit, values in ("The extender's CPU", "%", shares), ("CPU for a pod", "ms", costs):
        figures.table(title, "", unit)
        for name, each in values.items():
            figures.row(name, figures.spread(each, 1))


def _measure(sandbox):
    numbers = range(WARM_UP + PODS)
    sandbox.api.create_all(workload.replica(f"pod-{n}", n % workload.SHAPES) for n in numbers)
    extender = sandbox.start_extender("--plugin", SAMPLER, policy=workload.rules())
    scheduler = sandbox.start_scheduler(extender, config={"percentageOfNodesToScore": 0})
    processes = {
        "extender": extender,
        "kube-scheduler": scheduler,
        "API server": sandbox.api_server,
    }

    def signal_after(pods, number):
        wait_until(lambda: len(extender.log_lines("Bound pod")) >= pods, timeout=120, interval=0.1)
        extender.send_signal(number)
        return Counter({name: figures.cpu_seconds(each) for name, each in processes.items()})

    before = signal_after(WARM_UP, signal.SIGUSR1)
    seconds = signal_after(WARM_UP + PODS, signal.SIGUSR2) - before
    [line] = wait_until(lambda: extender.log_lines("Ticks"))
    for each in scheduler, extender:
        each.kill()
    sandbox.api.delete_all("Pod")
    return Counter(json.loads(line.removeprefix("Ticks"))), seconds
