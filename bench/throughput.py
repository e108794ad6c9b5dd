"""Pods bound per second, as installed, against the same kube-scheduler with no extender."""

import itertools
import re
import subprocess
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import yaml

from bench import figures, workload
from extender.sandbox import pod
from extender.sandbox._device_plugin import gpu_node
from tests.support.gpus import set_lock
from tests.support.sandbox import Sandbox
from tests.support.scenes import policy_text

SIZES = 1000, 5000
PENDING = 2000
WARM_UP = 100  # pods, in which connections open and every shape is seen
WINDOW = 6.0

STOCK = "No extender"
THREE_RULES = [{k: v for k, v in rule.items() if k != "weight"} for rule in workload.rules()]
GPU_SHARE = [{"name": "gpu", "plugin": "GPUShare"}]
POLICIES = {
    STOCK: None,
    "Three rules": THREE_RULES,
    "Three rules that score": workload.rules(),
    "GPUShare, pods without a GPU": GPU_SHARE,
}
GPU_POLICIES = {STOCK: None, "GPUShare, pods with a GPU": GPU_SHARE}

_PODS = "/api/v1/namespaces/default/pods"
_serial = itertools.count()
_SCHEDULED = re.compile(rb'^scheduler_schedule_attempts_total\{.*result="scheduled"\} (\S+)', re.M)


def run(rounds):
    columns = "Pods/s", "With no extender", "Ratio", "Our CPU for a pod, ms"
    figures.table("Pods bound per second", "Nodes", "Policy", *columns)
    for size in SIZES:
        _compare(POLICIES, size, rounds, gpus=False)
        _compare(GPU_POLICIES, size, rounds, gpus=True)


def _compare(policies, size, rounds, *, gpus):
    rates, cpu = defaultdict(list), defaultdict(list)
    with Sandbox() as sandbox:
        sandbox.api.create_all(map(_gpu_worker if gpus else workload.worker, range(size)))
        for name in figures.in_turns(policies, rounds):
            rate, seconds = _measure(sandbox, policies[name], gpus)
            rates[name].append(rate)
            cpu[name].append(1000 * seconds)
    for name in list(policies)[1:]:
        figures.row(
            *(f"{size:,}", name, figures.spread(rates[name], 0)),
            *(figures.spread(rates[STOCK], 0), figures.ratio(rates[name], rates[STOCK])),
            figures.spread(cpu[name], 1),
        )


def _gpu_worker(index):
    return gpu_node(workload.node_name(index), 8, cpu=32, memory="128Gi")


def _replica(number, gpus):
    manifest = workload.replica(f"pod-{number}", number % workload.SHAPES)
    if gpus:  # a whole card, which kube-scheduler can place by itself too
        manifest["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = 1
    return manifest


def _start(sandbox, rules):
    """The extender, if any, and kube-scheduler with the configuration that is printed for it."""
    if rules is None:
        return None, sandbox.start_scheduler()
    (policy := sandbox.directory / "bench-policy.json").write_text(policy_text(*rules))
    command = [sys.executable, "-m", "extender", "scheduler-config", "--policy", policy]
    printed = yaml.safe_load(subprocess.check_output(command))
    profile = printed["profiles"][0] | {"schedulerName": pod("any")["spec"]["schedulerName"]}
    config = {"percentageOfNodesToScore": printed.get("percentageOfNodesToScore", 0)}
    verbs = {"prioritizeVerb": printed["extenders"][0]["prioritizeVerb"]}
    extender = sandbox.start_extender(
        f"--binder-lease=default/binder-{next(_serial)}", policy=rules
    )
    config["profiles"] = [profile]
    return extender, sandbox.start_scheduler(extender, config=config, extender_config=verbs)


def _measure(sandbox, rules, gpus):
    api = sandbox.api
    missing = PENDING - len(api.list("Pod"))
    numbers = itertools.islice(_serial, missing)
    api.create_all(_replica(number, gpus) for number in numbers)
    version = api.request("GET", f"{_PODS}?limit=1")["metadata"]["resourceVersion"]
    process, scheduler = _start(sandbox, rules)
    with _unlocking(api, version) if gpus and process else nullcontext():
        measured = _rate_and_cpu(scheduler, process)
    for each in filter(None, (scheduler, process)):
        each.kill()
    api.request("DELETE", f"{_PODS}?fieldSelector=spec.nodeName!%3D", {"gracePeriodSeconds": 0})
    return measured


@contextmanager
def _unlocking(api, version):
    """The least that the nodes' device plugins do, as their work would be on other machines."""
    over = threading.Event()

    def follow():
        served = set()
        for event in api._watch(_PODS, version):
            if over.is_set():
                return
            uid, spec = event["object"]["metadata"].get("uid"), event["object"].get("spec", {})
            if spec.get("nodeName") and uid not in served:
                served.add(uid)
                pool.submit(set_lock, api, spec["nodeName"], None)

    with ThreadPoolExecutor(8) as pool:
        threading.Thread(target=follow, daemon=True).start()
        yield
        over.set()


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
