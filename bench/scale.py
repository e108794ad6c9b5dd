"""5,000 nodes with 15,000 and with 150,000 pods: sync, memory, and the latency of the verbs."""

import http.client
import json
import random
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

from bench import figures, workload
from bench.replay import NODES, Recording, Replay
from extender.sandbox import wait_until
from extender.sandbox._process import free_port
from tests.support.sandbox import Sandbox

SMALL, LARGE = 15_000, 150_000
WARM_UP, CALLS = 100, 400
VERBS = "filter", "prioritize"


def run(rounds):
    results = {SMALL: defaultdict(list), LARGE: defaultdict(list)}
    with Sandbox() as sandbox:
        recording = Recording(sandbox.api)
        port, program = free_port(), Path(__file__).with_name("baselines") / "noop.py"
        sandbox.start_process("noop", [sys.executable, program, str(port)]).wait_for_log(
            "listening"
        )
        for pods in figures.in_turns(results, rounds):
            with Replay(recording, pods) as replay:
                for name, value in _measure(sandbox, replay, f"127.0.0.1:{port}").items():
                    results[pods][name].append(value)
    small, large = results[SMALL], results[LARGE]
    figures.table("Median ms, with 150,000 pods", "Verb", "Do-nothing aiohttp", "Ours", "Ratio")
    for verb in VERBS:
        ours, theirs = large[f"{verb}, ms"], large[f"baseline {verb}"]
        figures.row(verb, figures.spread(theirs), figures.spread(ours), figures.ratio(ours, theirs))
    figures.table("Ten times the pods", "", f"{SMALL:,} pods", f"{LARGE:,} pods", "Ratio")
    for name in large:
        if not name.startswith("baseline"):
            cells = [
                figures.spread(each[name], 0 if "MiB" in name else 2) for each in (small, large)
            ]
            figures.row(name, *cells, figures.ratio(large[name], small[name]))


def _measure(sandbox, replay, baseline):
    started = time.monotonic()
    kubeconfig = sandbox.write_kubeconfig(server=replay.url)
    extender = sandbox.start_extender(policy=workload.rules(), kubeconfig=kubeconfig)
    result = {
        "start to ready, s": time.monotonic() - started,
        "peak MiB": figures.peak_mib(extender),
    }
    assert extender.status()["pods"] == replay.pods
    result |= _latencies(replay, extender.url.removeprefix("http://"), baseline)
    wait_until(lambda: extender.status()["pods"] == replay.pods + WARM_UP + CALLS)
    result["slowest /livez in a relist, ms"] = _relist(replay, extender)
    result["peak MiB in a relist"] = figures.peak_mib(extender)
    extender.kill()
    return result


def _latencies(replay, ours, baseline):
    """As kube-scheduler calls: another shape each time, after the last pod has been bound."""
    connections = {"{}, ms": http.client.HTTPConnection(ours)}
    connections["baseline {}"] = http.client.HTTPConnection(baseline)
    names, shuffler = [workload.node_name(n) for n in range(NODES)], random.Random(1)
    samples = defaultdict(list)
    for index in range(replay.pods, replay.pods + WARM_UP + CALLS):
        shuffler.shuffle(names)  # kube-scheduler's parallel filters leave them in no fixed order
        pod = replay.recording.pod(index, 1, ready=False, bound=False)
        offered = json.dumps(names, separators=(",", ":")).encode()
        body = b'{"Pod":%s,"Nodes":null,"NodeNames":%s}' % (pod, offered)
        for label in shuffler.sample(list(connections), 2):
            for verb in VERBS:
                samples[label.format(verb)].append(_call(connections[label], verb, body))
        replay.bind(index)
    return {name: 1000 * statistics.median(samples[name][WARM_UP:]) for name in sorted(samples)}


def _call(connection, verb, body):
    started = time.perf_counter()
    connection.request("POST", f"/{verb}", body)
    response = connection.getresponse()
    answer = response.read()
    elapsed = time.perf_counter() - started
    assert response.status == 200
    assert verb != "filter" or answer.count(b"worker-") == NODES
    return elapsed


def _relist(replay, extender):
    replay.set_version(3)
    replay.send("ERROR", b'{"kind":"Status","code":410,"message":"too old"}')
    slowest, deadline = 0, time.monotonic() + 300
    while len(extender.log_lines("Opened the gate")) < 2:
        assert time.monotonic() < deadline
        started = time.perf_counter()
        extender.request("GET", "/livez")
        slowest = max(slowest, time.perf_counter() - started)
        time.sleep(0.02)
    return 1000 * slowest
