"""Remembers a rule's verdicts by pod shape and domain, and recomputes only the outdated ones.

Filter and prioritize read from here. Bind does not: a cap never rests on a remembered verdict.
"""

import math
from collections.abc import Callable, Hashable
from operator import attrgetter

import numpy as np
from cachetools import FIFOCache
from numpy.typing import NDArray

from extender._engine.arrays.domains import Domains
from extender._engine.arrays.slots import Indexes
from extender._model.bounded import size_of
from extender._model.node import Node
from extender._model.pod import Pod

_MAX_BYTES = 24 * 2**20  # some 180 shapes on 5,000 nodes
_IDLE_SECONDS = 300.0  # after which a shape is taken to have gone with its workload
_FEW = 16  # verdicts, which take about as long as finding out which nodes are offered

Values = NDArray[np.float64]


class _Table:
    def __init__(self, shape: Hashable, size: int, ungoverned: float) -> None:
        self.values = np.full(size, ungoverned, np.float64)
        self.generations = np.zeros(size, np.int64)
        self.expiries = np.full(size, np.inf)
        self.first_expiry = math.inf  # or earlier
        self.group_generation = 0
        self.used_at = 0.0
        self.bytes = 3 * self.values.nbytes + 1000 + size_of(shape)


class Memo:
    def __init__(
        self,
        domains: Domains,
        verdict: Callable[[Pod, Node], float],
        expires: Callable[[Node], float] | None,
        ungoverned: float,
    ) -> None:
        self._domains = domains
        self._verdict = verdict
        self._expires = expires
        self._ungoverned = ungoverned
        self._tables: FIFOCache[Hashable, _Table] = FIFOCache(_MAX_BYTES, attrgetter("bytes"))
        self._shared = _Table(None, 0, ungoverned)  # for the expiries, which no shape bears on
        self._swept_at = -math.inf

    def look_up(
        self, pod: Pod, shape: Hashable | None, group_generation: int, slots: Indexes, now: float
    ) -> Values:
        table, domains = self._table(shape), self._domains.of(slots)
        table.used_at = now
        if now - self._swept_at >= _IDLE_SECONDS:
            self._forget_idle(now)
        if table.group_generation != group_generation:  # that bears on every domain
            table.generations[:], table.group_generation = 0, group_generation
        outdated = table.generations != self._domains.generations
        if table.first_expiry <= now:
            outdated |= table.expiries <= now
            table.first_expiry = table.expiries.min()
        due = outdated.nonzero()[0]
        if len(due) > min(_FEW, len(slots) // 4):  # so many that it pays to skip those not offered
            offered = np.zeros(len(outdated), np.bool_)
            offered[domains] = True
            due = due[offered[due]]
        if len(due):
            self._refresh(table, pod, due, now)
        return table.values.take(domains)

    def _refresh(self, table: _Table, pod: Pod, due: Indexes, now: float) -> None:
        nodes, verdict = list(map(self._domains.samples.get, due.tolist())), self._verdict
        # Expiry first: were the clock to pass it in between, the verdict would outlive it.
        if self._expires or self._domains.apart or table.first_expiry < math.inf:
            table.expiries[due] = expiries = self._expiries_of(due, now)
            table.first_expiry = min(table.first_expiry, expiries.min())
        table.values[due] = [0 if node is None else verdict(pod, node) for node in nodes]
        table.generations[due] = self._domains.generations[due]

    def _expiries_of(self, domains: Indexes, now: float) -> Values:
        generations, samples = self._domains.generations, self._domains.samples
        if len(self._shared.generations) != len(generations):
            self._shared = _Table(None, len(generations), self._ungoverned)
        known = self._shared
        is_due = known.generations[domains] != generations[domains]
        due = domains[is_due | (known.expiries[domains] <= now)]
        known.expiries[due] = [self._expiry(samples.get(each)) for each in due.tolist()]
        known.generations[due] = generations[due]
        return known.expiries[domains]

    def _expiry(self, node: Node | None) -> float:
        if node is not None and node.name in self._domains.apart:
            return -math.inf  # it would miss the changes in the rest of its domain
        return self._expires(node) if node is not None and self._expires else math.inf

    def _forget_idle(self, now: float) -> None:
        """A shape can keep far more alive than it is charged for, such as a mix of GPU pods."""
        self._swept_at = now
        for shape, table in list(self._tables.items()):
            if now - table.used_at >= _IDLE_SECONDS:
                del self._tables[shape]

    def _table(self, shape: Hashable | None) -> _Table:
        size = len(self._domains.generations)
        try:
            if len((table := self._tables[shape]).values) == size:
                return table
        except KeyError:
            pass
        table = _Table(shape, size, self._ungoverned)
        if shape is not None and table.bytes <= _MAX_BYTES:
            self._tables[shape] = table
        return table
