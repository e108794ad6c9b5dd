"""A cluster under steady load, where pods come and go. Filling it once shows none of this."""

import random
from typing import NamedTuple

from bench import gpu_trace

ARRIVALS, WARM_UP, PROBE_EVERY = 4500, 1500, 40
LARGE_JOB = gpu_trace.Task(cpu=64_000, memory=256 * 1024, cards=8, milli=1000, models=())


class Outcome(NamedTuple):
    """In percent."""

    fit: float  # of the probes, at which the large job would have found a node
    idle: float  # of the cards, which were on nodes with no GPU pod
    refused: float  # of the demand, which found no node


class Churn:
    """Override `admit` and `would_admit` to try more than placing, such as moving other pods."""

    def __init__(self, cluster, listed, load, seed):
        self.cluster = cluster
        self.running = []
        self._listed, self._load = listed, load
        self._capacity = gpu_trace.capacity(cluster.machines.values())
        # Apart, so that every strategy sees the same arrivals whatever it refuses.
        self._arrivals, self._departures = random.Random(f"in {seed}"), random.Random(f"out {seed}")

    def admit(self, task):
        """Where the task was placed, or None. Whoever moves a pod replaces it in `running`."""
        return self.cluster.schedule(task)

    def would_admit(self, task):
        return self.cluster.fits(task)

    def measure(self):
        for _ in range(WARM_UP):
            self._step()
        asked = refused = 0
        fits, idle = [], []
        for index in range(ARRIVALS - WARM_UP):
            task, placed = self._step()
            asked += task.demand
            refused += 0 if placed else task.demand
            if index % PROBE_EVERY == 0:
                fits.append(self.would_admit(LARGE_JOB))
                idle.append(1000 * self.cluster.idle_cards() / self._capacity)
        return Outcome(
            100 * sum(fits) / len(fits), 100 * sum(idle) / len(idle), 100 * refused / asked
        )

    def _step(self):
        """Random pods leave until the next one would not raise the load past its bound."""
        task = self._arrivals.choice(self._listed)
        while self.cluster.demand + task.demand > self._load * self._capacity:
            self.cluster.remove(self.running.pop(self._departures.randrange(len(self.running))))
        if placed := self.admit(task):
            self.running.append(placed)
        return task, placed
