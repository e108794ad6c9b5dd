"""Pods bound per second by the real kube-scheduler, with each contender beside it."""

import itertools
import re
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from bench import figures, workload
from extender.sandbox import Sandbox
from extender.sandbox._binaries import install
from extender.sandbox._process import free_port

SIZES = 1000, 5000
PENDING = 1200
WARM_UP = 60  # pods, in which connections open and every shape is seen
WINDOW = 4.0

_serial = itertools.count()
_NO_BINDER = {"bindVerb": "", "preemptVerb": ""}
_SCHEDULED = re.compile(rb'^scheduler_schedule_attempts_total\{.*result="scheduled"\} (\S+)', re.M)


def run(rounds):
    columns = "No extender", "Go", "Go, empty scores", "Ours", "Ours ÷ Go"
    figures.table("Pods bound per second", "Nodes", "Nodes scored", *columns)
    for size in SIZES:
        with Sandbox() as sandbox:
            sandbox.api.create_all(map(workload.worker, range(size)))
            contenders = _contenders(sandbox)
            for percentage in 0, 100:
                rates = defaultdict(list)
                for name in figures.in_turns(contenders, rounds):
                    rates[name].append(_measure(sandbox, contenders[name], percentage))
                figures.row(
                    f"{size:,}",
                    "all" if percentage else "default",
                    *(figures.spread(rates[name], 0) for name in contenders),
                    figures.ratio(rates["ours"], rates["go"]),
                )


def _contenders(sandbox):
    """Each starts a process, and returns it with the arguments that point kube-scheduler at it."""
    program = _build_go_baseline(sandbox.directory)

    def go(*flags):
        address = f"127.0.0.1:{free_port()}"
        process = sandbox.start_process("noop", [program, "-listen", address, *flags])
        process.wait_for_log("listening")
        return process, {"extender": f"http://{address}", "extender_config": _NO_BINDER}

    def ours():
        process = sandbox.start_extender(policy=workload.rules())
        return process, {"extender": process}

    return {"none": lambda: (None, {}), "go": go, "empty": lambda: go("-empty"), "ours": ours}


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
    rate = _rate(scheduler)
    for each in filter(None, (scheduler, process)):
        each.kill()
    bound = "/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName!%3D"
    api.request("DELETE", bound, {"gracePeriodSeconds": 0})
    return rate


def _rate(scheduler):
    samples, deadline = [], time.monotonic() + 120
    while not samples or samples[-1][0] - samples[0][0] < WINDOW:
        found = _SCHEDULED.search(scheduler.request("GET", "/metrics").data)
        count, now = float(found[1]) if found else 0, time.monotonic()
        if count >= PENDING:  # the queue ran dry at some time since the last sample
            break
        if count >= WARM_UP:
            samples.append((now, count))
        if now > deadline:
            raise TimeoutError(f"kube-scheduler bound only {count:g} pods")
        time.sleep(0.5)
    (started, first), (ended, last) = samples[0], samples[-1]
    return (last - first) / (ended - started)
