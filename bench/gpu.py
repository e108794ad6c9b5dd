"""GPUShare on a production trace: how it packs, once and under churn, and what a filter costs.

GPU_TRACE names the trace's folder. GPU_LISTS, GPU_SEEDS and GPU_PARTS choose other pod lists,
another number of seeds, or only some of the experiments.
"""

import itertools
import os
import random
import statistics
from collections import defaultdict
from pathlib import Path

from bench import figures, gpu_trace, workload
from bench.gpu_churn import Churn, Outcome
from bench.gpu_cluster import RULE, SHORTEST_RULE, Cluster, TraceCluster

# Means of ten seeds, from analysis_allo_discrete.csv in the trace's repository: best fit, FGD.
PUBLISHED = {
    "default": (93.08, 95.39),
    "gpuspec33": (93.09, 94.55),
    "multigpu40": (95.23, 96.99),
    "gpushare100": (85.01, 86.90),
}
STRATEGIES = "fragmentation", "binpack", "spread"
LOW_LOAD, HIGH_LOAD = 0.7, 0.9
HIGH_LOADS = {"gpushare100": 0.8}  # its shares never add up to 90% of the cards


def run(rounds):
    if not (folder := os.environ.get("GPU_TRACE")):
        print("\nThe GPU benchmark is left out, as GPU_TRACE names no folder: see its docs.")
        return
    nodes = gpu_trace.machines(folder := Path(folder))
    lists = {name: gpu_trace.pod_list(folder, name) for name in _chosen("GPU_LISTS", PUBLISHED)}
    seeds = range(int(os.environ.get("GPU_SEEDS", 5)))
    parts = {
        "fill": lambda: _compare_fills(nodes, lists, seeds),
        "churn": lambda: _compare_churn(nodes[::8], lists, seeds),
        "shortest": lambda: _compare_rules(nodes[::8], *next(iter(lists.items())), seeds),
        "filter": lambda: _compare_filters(nodes, gpu_trace.pod_list(folder, "default"), rounds),
    }
    for part in _chosen("GPU_PARTS", parts):
        parts[part]()


def _chosen(variable, default):
    return os.environ.get(variable, ",".join(default)).split(",")


def _compare_fills(nodes, lists, seeds):
    figures.table(
        f"GPU capacity allocated, %: the mean of {len(seeds)} seeds, the lowest and the highest",
        *("Pod list", "Best fit", "Best fit, published", "FGD, published", "GPUShare"),
    )
    for name, listed in lists.items():
        arrivals = [gpu_trace.arrivals(listed, seed, nodes) for seed in seeds]
        baseline = [gpu_trace.best_fit(nodes, tasks) for tasks in arrivals]
        ours = [_fill(RULE, nodes, tasks) for tasks in arrivals]
        published = [f"{value:.2f}" for value in PUBLISHED.get(name, ())] or ["", ""]
        figures.row(name, _mean(baseline), *published, _mean(ours))


def _fill(rule, nodes, tasks):
    cluster = TraceCluster(rule, nodes)
    for task in tasks:
        cluster.schedule(task)
    return 100 * cluster.demand / gpu_trace.capacity(nodes)


def _compare_churn(nodes, lists, seeds):
    figures.table(
        f"While pods come and go on {len(nodes)} nodes, %: the mean of {len(seeds)} seeds",
        *("Pod list", "Strategy", "70% load: fit", "idle", "refused"),
        *("High load: fit", "idle", "refused"),
    )
    for (name, listed), strategy in itertools.product(lists.items(), STRATEGIES):
        rule = RULE | {"args": {"strategy": strategy}}
        low = _churn(rule, nodes, listed, LOW_LOAD, seeds)
        high = _churn(rule, nodes, listed, HIGH_LOADS.get(name, HIGH_LOAD), seeds)
        figures.row(name, strategy, *(f"{value:.1f}" for value in (*low, *high)))


def _churn(rule, nodes, listed, load, seeds):
    outcomes = [Churn(TraceCluster(rule, nodes), listed, load, seed).measure() for seed in seeds]
    return Outcome(*map(statistics.mean, zip(*outcomes, strict=True)))


def _compare_rules(nodes, name, listed, seeds):
    """What it costs to leave the pods without a GPU to kube-scheduler, which spreads them."""
    figures.table(
        f"The list {name} on {len(nodes)} nodes, %: the mean of {len(seeds)} seeds",
        *("Pods without a GPU are placed by", "Allocated", "70% load: fit", "idle", "refused"),
    )
    for placer, rule in ("the rule", RULE), ("least allocation", SHORTEST_RULE):
        fills = [_fill(rule, nodes, gpu_trace.arrivals(listed, seed, nodes)) for seed in seeds]
        outcome = statistics.mean(fills), *_churn(rule, nodes, listed, LOW_LOAD, seeds)
        figures.row(placer, *(f"{value:.1f}" for value in outcome))


def _compare_filters(nodes, listed, rounds):
    """The two take turns pod by pod, while the GPU cluster goes from empty to full."""
    results = defaultdict(list)
    for seed in range(rounds):
        ours = TraceCluster(RULE, nodes)
        theirs = Cluster(workload.rules(), map(workload.worker, range(len(nodes))))
        samples, shuffler = defaultdict(list), random.Random(seed)
        starting = itertools.cycle(theirs.names)
        for index, task in enumerate(gpu_trace.arrivals(listed, seed, nodes)):
            candidate, offered = ours.candidate(task), ours.offered(task)
            feasible, seconds = ours.timed_filter(candidate, shuffler.sample(offered, len(offered)))
            if feasible:
                ours.place(task, candidate, feasible[0])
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


def _mean(values):
    return f"{statistics.mean(values):.2f} ({min(values):.2f} to {max(values):.2f})"
