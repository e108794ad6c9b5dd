"""`extender simulate` on a kubectl dump, beside the start of an empty sandbox."""

import json
import subprocess
import sys
import tempfile
import textwrap
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import yaml

from bench import figures, workload
from extender.sandbox import Sandbox

SIZES = (100, 3_000), (1_000, 30_000)
ADDED = 100


def run(rounds):
    seconds, memory = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        _write_inputs(directory)
        for size in figures.in_turns(("empty", *SIZES), rounds):
            started = time.monotonic()
            if size == "empty":
                with Sandbox():
                    seconds[size].append(time.monotonic() - started)
            else:
                memory[size].append(_simulate(directory, size[1]))
                seconds[size].append(time.monotonic() - started)
    columns = "Seconds", "Empty starts", "Times the first", "Peak MiB", "Times the first"
    figures.table(f"Simulating {ADDED} more pods", "Dump", *columns)
    figures.row("An empty sandbox's start", figures.spread(seconds["empty"], 1), *[""] * 4)
    for size in SIZES:
        figures.row(
            "{:,} nodes, {:,} pods".format(*size),
            figures.spread(seconds[size], 1),
            figures.ratio(seconds[size], seconds["empty"]),
            figures.ratio(seconds[size], seconds[SIZES[0]]),
            figures.spread(memory[size], 0),
            figures.ratio(memory[size], memory[SIZES[0]]),
        )


def _write_inputs(directory):
    """The pods are as the API server stores them, with its defaults and a kubelet's status."""
    with Sandbox() as sandbox:
        for shape in range(workload.SHAPES):
            sandbox.api.create(workload.replica(f"shape-{shape}", shape, "some-node"))
            sandbox.api.set_ready(f"shape-{shape}")
        stored = sandbox.api.list("Pod")
    shapes = []
    for pod in stored:
        del pod["metadata"]["managedFields"]  # as kubectl does
        pod["metadata"] |= {"name": "some-pod", "uid": "uid-of-some-pod"}
        shapes.append(_item({"apiVersion": "v1", "kind": "Pod"} | pod))
    for nodes, pods in SIZES:
        with (directory / f"{pods}.yaml").open("w") as dump:
            dump.write("apiVersion: v1\nitems:\n")
            dump.writelines(_item(workload.worker(n)) for n in range(nodes))
            for n in range(pods):
                item = shapes[n % len(shapes)].replace("some-pod", f"pod-{n}")
                dump.write(item.replace("some-node", workload.node_name(n % nodes)))
            dump.write("kind: List\n")
    new = workload.replica("new", 0)
    labels = new["metadata"]["labels"]
    template = {"metadata": {"labels": labels}, "spec": new["spec"]}
    spec = {"replicas": ADDED, "selector": {"matchLabels": labels}, "template": template}
    added = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "new"}}
    (directory / "add.json").write_text(json.dumps(added | {"spec": spec}))
    policy = {"apiVersion": "kube-extender/v1", "kind": "SchedulingPolicy"}
    (directory / "policy.json").write_text(json.dumps(policy | {"rules": workload.rules()}))


def _item(manifest):
    return "-" + textwrap.indent(yaml.safe_dump(manifest), "  ")[1:]


def _simulate(directory, pods):
    """Returns the sum of the peak memory of the command and of each process that it starts."""
    arguments = "policy.json", "--snapshot", f"{pods}.yaml", "--add", "add.json", "-o", "json"
    with (directory / "answer.json").open("w+") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "extender", "simulate", *arguments], cwd=directory, stdout=output
        )
        peaks = {}
        while process.poll() is None:
            with suppress(OSError, TypeError):  # one may be ending
                children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
                for pid in process.pid, *children.split():
                    peaks[pid] = figures.peak_mib(SimpleNamespace(pid=pid))
            time.sleep(0.1)
        output.seek(0)
        answer = json.load(output)
    assert answer["placed"] == ADDED
    assert sum(zone["pods"] for zone in answer["after"]["zones"].values()) == pods + ADDED
    return sum(peaks.values())
