"""Pods bound per second by the real kube-scheduler, with each contender beside it."""

import itertools
import re
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from bench import figures, workload
from extender.sandbox._binaries import install
from extender.sandbox._process import free_port
from tests.support.sandbox import Sandbox

SIZES = 1000, 5000
PENDING = 1200
WARM_UP = 60  # pods, in which connections open and every shape is seen
WINDOW = 4.0

_serial = itertools.count()
_NO_BINDER = {"bindVerb": "", "preemptVerb": ""}
_SCHEDULED = re.compile(rb'^scheduler_schedule_attempts_total\{.*result="scheduled"\} (\S+)', re.M)

# For each percentageOfNodesToScore, the contenders that are compared.
SETTINGS = {
    0: ("default", [("Ours", "Go"), ("Ours with a Lease", "Go")]),
    100: (
        "all",
        [
            ("Ours", "Go"),
            ("Ours, no scores", "Go"),
            ("Ours, ten nodes", "Go"),
            ("Ours, ten nodes", "Go, ten nodes"),
            ("Ours, ten nodes", "No extender"),
        ],
    ),
}


def run(rounds):
    columns = "Pods/s", "Against", "Its pods/s", "Ratio", "Ratio of CPU for a pod"
    figures.table("Pods bound per second", "Nodes", "Offered", "Contender", *columns)
    for size in SIZES:
        with Sandbox() as sandbox:
            sandbox.api.create_all(map(workload.worker, range(size)))
            contenders = _contenders(sandbox)
            for percentage, (offered, pairs) in SETTINGS.items():
                rates, cpu = defaultdict(list), defaultdict(list)
                for name in figures.in_turns(dict.fromkeys(itertools.chain(*pairs)), rounds):
                    rate, seconds = _measure(sandbox, contenders[name], percentage)
                    rates[name].append(rate)
                    cpu[name].append(seconds)
                for ours, theirs in pairs:
                    figures.row(
                        *(f"{size:,}", offered, ours, figures.spread(rates[ours], 0)),
                        *(theirs, figures.spread(rates[theirs], 0)),
                        figures.ratio(rates[ours], rates[theirs]),
                        figures.ratio(cpu[ours], cpu[theirs]) if all(cpu[theirs]) else "",
                    )


def _contenders(sandbox):
    """Each starts a process, and returns it with the arguments that point kube-scheduler at it."""
    program = _build_go_baseline(sandbox.directory)

    def go(*flags):
        address = f"127.0.0.1:{free_port()}"
        process = sandbox.start_process("noop", [program, "-listen", address, *flags])
        process.wait_for_log("listening")
        return process, {"extender": f"http://{address}", "extender_config": _NO_BINDER}

    def ours(*flags, verbs=None, **fields):
        rules = workload.rules()
        rules[1] |= fields
        process = sandbox.start_extender(*flags, policy=rules)
        return process, {"extender": process, "extender_config": verbs}

    return {
        "No extender": lambda: (None, {}),
        "Go": go,
        "Go, ten nodes": lambda: go("-keep", "10"),
        "Ours": ours,
        "Ours with a Lease": lambda: ours(f"--binder-lease=default/binder-{next(_serial)}"),
        "Ours, no scores": lambda: ours(verbs={"prioritizeVerb": ""}),
        "Ours, ten nodes": lambda: ours(shortlist=10),
    }


def _build_go_baseline(directory):
    prefix = install("Go", "1", ["go-nocgo"], remedy="run only the other benchmarks")
    go, program = prefix / "bin" / "go", directory / "noop"
    source = Path(__file__).with_name("baselines") / "noop.go"
    environment = {"GOCACHE": str(directory / "go"), "HOME": str(directory), "CGO_ENABLED": "0"}
    subprocess.run([go, "build", "-o", program, source], env=environment, check=True)
    return program


def _measure(sandbox, start, percentage):
    api = sandbox.api
    missing = PENDING - len(api.list("Pod"))
    numbers = itertools.islice(_serial, missing)
    api.create_all(workload.replica(f"pod-{n}", n % workload.SHAPES) for n in numbers)
    process, wiring = start()
    scheduler = sandbox.start_scheduler(**wiring, config={"percentageOfNodesToScore": percentage})
    measured = _rate_and_cpu(scheduler, process)
    for each in filter(None, (scheduler, process)):
        each.kill()
    bound = "/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName!%3D"
    api.request("DELETE", bound, {"gracePeriodSeconds": 0})
    return measured


def _rate_and_cpu(scheduler, extender):
    """Pods a second, and the extender's seconds of CPU for each."""
    samples, deadline = [], time.monotonic() + 120
    while not samples or samples[-1][0] - samples[0][0] < WINDOW:
        found = _SCHEDULED.search(scheduler.request("GET", "/metrics").data)
        count, now = float(found[1]) if found else 0, time.monotonic()
        if count >= PENDING:  # the queue ran dry at some time since the last sample
            break
        if count >= WARM_UP:
            samples.append((now, count, figures.cpu_seconds(extender) if extender else 0))
        if now > deadline:
            raise TimeoutError(f"kube-scheduler bound only {count:g} pods")
        time.sleep(0.5)
    seconds, pods, cpu = (last - first for first, last in zip(samples[0], samples[-1], strict=True))
    return pods / seconds, cpu / pods
