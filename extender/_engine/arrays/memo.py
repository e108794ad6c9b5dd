"""Remembers a rule's verdicts by pod shape and domain, and recomputes only the outdated ones.

Filter and prioritize read from here. Bind does not: a cap never rests on a remembered verdict.
"""

import math
from collections.abc import Callable, Hashable

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from extender._cache.slots import Indexes, NodeSlots, Numbering, grown
from extender._model.node import Node
from extender._model.pod import Pod

_MAX_CELLS = 1_000_000  # 13 bytes each: some 180 shapes on 5,000 nodes

Bytes = NDArray[np.uint8]


class Domains:
    """Groups a rule's nodes. Domain 0 holds the nodes that the rule does not govern."""

    def __init__(self, slots: NodeSlots) -> None:
        self.slots = slots
        self.by_node: dict[str, int] = {}
        self.samples: dict[int, Node] = {}  # any one node of each domain
        self.generations = np.zeros(1, np.uint32)  # of each domain; a change in it adds one
        self._by_slot = np.zeros(1, np.intp)
        self._numbering: Numbering[Hashable] = Numbering()
        self._keys: dict[int, Hashable] = {}
        self._members: dict[int, dict[str, Node]] = {}

    def enter(self, node: Node, key: Hashable) -> None:
        domain = self.by_node[node.name] = self._numbering.add(key)
        self._keys[domain] = key
        self._members.setdefault(domain, {})[node.name] = self.samples[domain] = node
        self.generations = grown(self.generations, domain + 1)
        self._assign(node, domain)
        self.generations[domain] += 1

    def leave(self, node: Node) -> None:
        domain = self.by_node.pop(node.name)
        self._assign(node, 0)
        self.generations[domain] += 1
        del self._members[domain][node.name]
        if self._members[domain]:
            self.samples[domain] = next(reversed(self._members[domain].values()))
        else:
            del self._members[domain], self.samples[domain]
            self._numbering.remove(self._keys.pop(domain))

    def of(self, slots: Indexes) -> Indexes:
        return self._covering_all_slots().take(slots)

    def _assign(self, node: Node, domain: int) -> None:
        self._covering_all_slots()[self.slots.by_name[node.name]] = domain

    def _covering_all_slots(self) -> Indexes:
        self._by_slot = grown(self._by_slot, len(self.slots.ordinary))
        return self._by_slot


class _Table:
    def __init__(self, size: int, ungoverned: int) -> None:
        self.values = np.full(size, ungoverned, np.uint8)
        self.generations = np.zeros(size, np.uint32)
        self.expiries = np.full(size, np.inf)
        self.first_expiry = math.inf  # or earlier

    def __len__(self) -> int:
        return len(self.values)


class Memo:
    def __init__(
        self,
        domains: Domains,
        verdict: Callable[[Pod, Node], int],
        expires: Callable[[Node], float],
        ungoverned: int,
    ) -> None:
        self._domains = domains
        self._verdict = verdict
        self._expires = expires
        self._ungoverned = ungoverned
        self._tables: LRUCache[Hashable, _Table] = LRUCache(_MAX_CELLS, getsizeof=len)

    def clear(self) -> None:
        self._tables.clear()

    def look_up(self, pod: Pod, shape: Hashable | None, slots: Indexes, now: float) -> Bytes:
        table = self._table(shape, len(self._domains.generations))
        outdated = table.generations != self._domains.generations
        if table.first_expiry <= now:
            outdated |= table.expiries <= now
            table.first_expiry = table.expiries.min()
        due = outdated.nonzero()[0]
        if len(due) > len(slots) // 4:  # so many that it pays to skip those not offered
            offered = np.zeros(len(table), np.bool_)
            offered[self._domains.of(slots)] = True
            due = due[offered[due]]
        if len(due):
            self._refresh(table, pod, due)
        if not table.values.any():
            return np.zeros(len(slots), np.uint8)
        return table.values.take(self._domains.of(slots))

    def _refresh(self, table: _Table, pod: Pod, domains: Indexes) -> None:
        nodes = list(map(self._domains.samples.get, domains.tolist()))
        # Expiry first: were the clock to pass it in between, the verdict would outlive it.
        expiries = [self._expires(node) if node else math.inf for node in nodes]
        table.expiries[domains] = expiries
        table.first_expiry = min(table.first_expiry, *expiries)
        table.values[domains] = [self._verdict(pod, node) if node else 0 for node in nodes]
        table.generations[domains] = self._domains.generations[domains]

    def _table(self, shape: Hashable | None, size: int) -> _Table:
        table = self._tables.get(shape)
        if table is None or len(table) != size:
            table = _Table(size, self._ungoverned)
            if shape is not None:
                self._tables[shape] = table
        return table
