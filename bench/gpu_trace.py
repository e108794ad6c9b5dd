"""Alibaba's `openb` GPU trace, and the experiment of the paper that published it.

Weng et al., "Beware of Fragmentation: Scheduling GPU-Sharing Workloads with Fragmentation Gradient
Descent", USENIX ATC 2023: github.com/hkust-adsl/kubernetes-scheduler-simulator, in data/csv.
"""

import csv
import random
from typing import NamedTuple

import numpy as np

DEMAND = 1.3  # times the cards


class Machine(NamedTuple):
    name: str
    cpu: int
    memory: int
    cards: int
    model: str


class Task(NamedTuple):
    cpu: int
    memory: int
    cards: int
    milli: int  # of each card
    models: tuple[str, ...]

    @property
    def demand(self):
        return self.cards * self.milli


def machines(folder):
    return [
        Machine(r["sn"], int(r["cpu_milli"]), int(r["memory_mib"]), int(r["gpu"]), r["model"])
        for r in _rows(folder / "openb_node_list_gpu_node.csv")
    ]


def capacity(nodes):
    return 1000 * sum(each.cards for each in nodes)


def pod_list(folder, name):
    return [
        Task(
            *(int(row[column]) for column in ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")),
            tuple(filter(None, row.get("gpu_spec", "").split("|"))),
        )
        for row in _rows(folder / f"openb_pod_list_{name}.csv")
    ]


def arrivals(listed, seed, nodes):
    """The list shuffled, and then cut, or filled up with random copies, to the demand."""
    shuffler = random.Random(seed)
    coming, left, tasks = shuffler.sample(listed, len(listed)), DEMAND * capacity(nodes), []
    while (task := coming.pop() if coming else shuffler.choice(listed)).demand <= left:
        tasks.append(task)
        left -= task.demand
    return tasks


def best_fit(nodes, tasks):
    """The percentage that the paper's best fit allocates. It uses nothing of the extender.

    A task goes to the node with the least CPU and GPU left, each as a share of the largest node's,
    and there to the fullest cards that take it.
    """
    cpu, memory = np.array([[each.cpu for each in nodes], [each.memory for each in nodes]])
    widest, most_cpu = max(each.cards for each in nodes), cpu.max()
    free = np.array([[1000 * (at < each.cards) for each in nodes] for at in range(widest)])
    accepted = {
        models: np.array([not models or each.model in models for each in nodes])
        for models in {task.models for task in tasks}
    }
    left = free.sum(0)
    for task in tasks:
        fits = accepted[task.models] & (cpu >= task.cpu) & (memory >= task.memory)
        fits &= (free >= task.milli).sum(0) >= task.cards
        if fits.any():
            at = np.where(fits, cpu / most_cpu + left / (1000 * widest), np.inf).argmin()
            usable = [card for card in free[:, at].argsort() if free[card, at] >= task.milli]
            free[usable[: task.cards], at] -= task.milli
            cpu[at] -= task.cpu
            memory[at] -= task.memory
            left[at] -= task.demand
    return 100 * (1 - left.sum() / capacity(nodes))


def _rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
