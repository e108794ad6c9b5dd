"""Remembers a rule's verdicts by pod shape and domain, and recomputes only the outdated ones.

Filter and prioritize read from here. Bind does not: a cap never rests on a remembered verdict.
"""

import math
from collections.abc import Callable, Hashable
from operator import attrgetter

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from extender._engine.arrays.domains import Domains
from extender._engine.arrays.slots import Indexes
from extender._model.bounded import size_of
from extender._model.node import Node
from extender._model.pod import Pod

_MAX_BYTES = 24 * 2**20  # some 180 shapes on 5,000 nodes

Values = NDArray[np.float64]


class _Table:
    def __init__(self, shape: Hashable, size: int, ungoverned: float) -> None:
        self.values = np.full(size, ungoverned, np.float64)
        self.generations = np.zeros(size, np.int64)
        self.expiries = np.full(size, np.inf)
        self.first_expiry = math.inf  # or earlier
        self.bytes = 3 * self.values.nbytes + 1000 + size_of(shape)


class Memo:
    def __init__(
        self,
        domains: Domains,
        verdict: Callable[[Pod, Node], float],
        expires: Callable[[Node], float],
        ungoverned: float,
    ) -> None:
        self._domains = domains
        self._verdict = verdict
        self._expires = expires
        self._ungoverned = ungoverned
        self._tables: LRUCache[Hashable, _Table] = LRUCache(_MAX_BYTES, attrgetter("bytes"))

    def look_up(self, pod: Pod, shape: Hashable | None, slots: Indexes, now: float) -> Values:
        table, domains = self._table(shape), self._domains.of(slots)
        outdated = table.generations != self._domains.generations
        if table.first_expiry <= now:
            outdated |= table.expiries <= now
            table.first_expiry = table.expiries.min()
        due = outdated.nonzero()[0]
        if len(due) > len(slots) // 4:  # so many that it pays to skip those not offered
            offered = np.zeros(len(outdated), np.bool_)
            offered[domains] = True
            due = due[offered[due]]
        if len(due):
            self._refresh(table, pod, due)
        return table.values.take(domains)

    def _refresh(self, table: _Table, pod: Pod, domains: Indexes) -> None:
        nodes = list(map(self._domains.samples.get, domains.tolist()))
        # Expiry first: were the clock to pass it in between, the verdict would outlive it.
        expiries = [self._expires(node) if node else math.inf for node in nodes]
        table.expiries[domains] = expiries
        table.first_expiry = min(table.first_expiry, *expiries)
        table.values[domains] = [self._verdict(pod, node) if node else 0 for node in nodes]
        table.generations[domains] = self._domains.generations[domains]

    def _table(self, shape: Hashable | None) -> _Table:
        table, size = self._tables.get(shape), len(self._domains.generations)
        if table is None or len(table.values) != size:
            table = _Table(shape, size, self._ungoverned)
            if shape is not None and table.bytes <= _MAX_BYTES:
                self._tables[shape] = table
        return table
