"""GPUShare on a production trace: how much of the cards it allocates, and what a filter costs.

GPU_TRACE names the trace's folder. GPU_LISTS and GPU_SEEDS choose other pod lists, or fewer seeds.
"""

import itertools
import os
import random
import statistics
import time
from collections import Counter, defaultdict
from pathlib import Path

import msgspec

from bench import figures, gpu_trace, workload
from extender._engine.engine import Engine
from extender._framework.policy import parse_policy
from extender._framework.registry import load_plugins
from extender._model.node import decode_node
from extender._model.pod import decode_candidate
from extender._plugins import BUILT_IN
from extender.sandbox import pod
from extender.sandbox._device_plugin import card, gpu_node

# Means of ten seeds, from analysis_allo_discrete.csv in the trace's repository: best fit, FGD.
PUBLISHED = {
    "default": (93.08, 95.39),
    "gpuspec33": (93.09, 94.55),
    "multigpu40": (95.23, 96.99),
    "gpushare100": (85.01, 86.90),
}
# ResourceFit does what kube-scheduler's own filter would have done before the call.
RULES = [
    {"name": "fit", "plugin": "ResourceFit"},
    {"name": "gpu", "plugin": "GPUShare", "shortlist": 1},
]
CARD_MIB = 16000


def run(rounds):
    if not (folder := os.environ.get("GPU_TRACE")):
        print("\nThe GPU benchmark is left out, as GPU_TRACE names no folder: see docs/gpu.md.")
        return
    nodes = gpu_trace.machines(folder := Path(folder))
    _compare_allocation(folder, nodes)
    _compare_filters(folder, nodes, rounds)


def _compare_allocation(folder, nodes):
    seeds = range(int(os.environ.get("GPU_SEEDS", 10)))
    figures.table(
        f"GPU capacity allocated, %: the mean of {len(seeds)} seeds, the lowest and the highest",
        *("Pod list", "Best fit", "Best fit, published", "FGD, published", "GPUShare"),
        "CPU seconds a seed",
    )
    for name in os.environ.get("GPU_LISTS", ",".join(PUBLISHED)).split(","):
        baseline, ours, seconds = [], [], []
        for seed in seeds:
            tasks = gpu_trace.arrivals(folder, name, seed, nodes)
            baseline.append(gpu_trace.best_fit(nodes, tasks))
            started = time.process_time()
            ours.append(_allocated(nodes, tasks))
            seconds.append(time.process_time() - started)
        published = [f"{value:.2f}" for value in PUBLISHED.get(name, ())] or ["", ""]
        figures.row(
            name, _mean(baseline), *published, _mean(ours), f"{statistics.mean(seconds):.0f}"
        )


def _allocated(nodes, tasks):
    cluster, placed = _Cluster(RULES, map(_node, nodes)), []
    for index, task in enumerate(tasks):
        candidate = cluster.decode(_pod(index, task))
        if feasible := cluster.engine.filter(candidate, cluster.names).feasible:
            placed.append((task, feasible[0], cluster.bind(candidate, feasible[0])))
    return 100 * _audit(nodes, placed) / gpu_trace.capacity(nodes)


def _audit(nodes, placed):
    """Adds up what the annotations gave out, and fails if any card or node is overcommitted."""
    by_name, cards, cpu, memory = (
        {each.name: each for each in nodes},
        Counter(),
        Counter(),
        Counter(),
    )
    for task, name, annotations in placed:
        ledger = annotations.get("hami.io/vgpu-devices-allocated", "").rstrip(":;")
        shares = {
            uuid: int(mib) for uuid, _, mib, _ in (s.split(",") for s in ledger.split(":") if s)
        }
        assert list(shares.values()) == [task.milli * CARD_MIB // 1000] * task.cards
        assert shares.keys() <= {f"{name}-{at}" for at in range(by_name[name].cards)}
        assert not task.models or by_name[name].model in task.models
        cards.update(shares)
        cpu[name] += task.cpu
        memory[name] += task.memory
    assert max(cards.values()) <= CARD_MIB
    assert all(cpu[each.name] <= each.cpu and memory[each.name] <= each.memory for each in nodes)
    return 1000 * cards.total() / CARD_MIB


def _compare_filters(folder, nodes, rounds):
    """The two take turns pod by pod, while the GPU cluster goes from empty to full."""
    results = defaultdict(list)
    for seed in range(rounds):
        ours = _Cluster(RULES[1:], map(_node, nodes))
        theirs = _Cluster(workload.rules(), map(workload.worker, range(len(nodes))))
        samples, shuffler = defaultdict(list), random.Random(seed)
        room = {each.name: (each.cpu, each.memory) for each in nodes}
        starting = itertools.cycle(theirs.names)
        for index, task in enumerate(gpu_trace.arrivals(folder, "default", seed, nodes)):
            offered = [
                n for n, (cpu, mib) in room.items() if cpu >= task.cpu and mib >= task.memory
            ]
            candidate = ours.decode(_pod(index, task))
            feasible, seconds = ours.timed_filter(candidate, shuffler.sample(offered, len(offered)))
            if feasible:
                ours.bind(candidate, name := feasible[0])
                room[name] = room[name][0] - task.cpu, room[name][1] - task.memory
            if task.cards:
                samples["ours"].append(seconds)
                other = theirs.decode(workload.replica(f"pod-{index}", index % workload.SHAPES))
                offered = shuffler.sample(theirs.names, len(nodes))
                samples["theirs"].append(theirs.timed_filter(other, offered)[1])
                theirs.bind(other, next(starting), ready=True)
        for side, average in itertools.product(samples, (statistics.median, statistics.mean)):
            results[side, average.__name__].append(1000 * average(samples[side]))
    title = f"The engine's filter on {len(nodes):,} nodes, ms of CPU"
    figures.table(title, "", "Three rules", "GPUShare with its shortlist", "Ratio")
    for average in "median", "mean":
        ours, theirs = results["ours", average], results["theirs", average]
        figures.row(
            average, figures.spread(theirs), figures.spread(ours), figures.ratio(ours, theirs)
        )


class _Cluster:
    def __init__(self, rules, nodes):
        self.engine = Engine(time.time)
        policy = {"apiVersion": "kube-extender/v1", "kind": "SchedulingPolicy", "rules": rules}
        self.engine.apply(parse_policy(msgspec.json.encode(policy), load_plugins(BUILT_IN, [])))
        for manifest in nodes:
            self.engine.cache.on_node(None, decode_node(msgspec.json.encode(manifest)))
        list(self.engine.cache.start())
        self.names = list(self.engine.cache.nodes)

    def decode(self, manifest):
        return decode_candidate(msgspec.json.encode(manifest))

    def timed_filter(self, candidate, names):
        started = time.process_time()
        feasible = self.engine.filter(candidate, names).feasible
        return feasible, time.process_time() - started

    def bind(self, candidate, name, *, ready=False):
        admitted = self.engine.admit(candidate, name)
        bound = msgspec.structs.replace(admitted.reservation.pod, ready=ready)
        self.engine.cache.on_pod(None, bound)
        return admitted.allocation


def _node(machine):
    cards = [
        card(f"{machine.name}-{at}", type=f"NVIDIA {machine.model}", devmem=CARD_MIB)
        for at in range(machine.cards)
    ]
    return gpu_node(machine.name, cards, cpu=f"{machine.cpu}m", memory=f"{machine.memory}Mi")


def _pod(index, task):
    share = dict.fromkeys(("nvidia.com/gpumem-percentage", "nvidia.com/gpucores"), task.milli // 10)
    return pod(
        f"pod-{index}",
        annotations={"nvidia.com/use-gputype": ",".join(task.models)} if task.models else None,
        requests={"cpu": f"{task.cpu}m", "memory": f"{task.memory}Mi"},
        limits={"nvidia.com/gpu": task.cards, **share} if task.cards else None,
    )


def _mean(values):
    return f"{statistics.mean(values):.2f} ({min(values):.2f} to {max(values):.2f})"
