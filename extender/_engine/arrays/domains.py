"""Groups a rule's nodes into domains, and notes when each domain last changed."""

from collections.abc import Hashable
from itertools import count

import numpy as np

from extender._engine.arrays.slots import Indexes, NodeSlots, Numbering, grown
from extender._model.node import Node


class Domains:
    """Domain 0 holds the nodes that the rule does not govern."""

    def __init__(self, slots: NodeSlots) -> None:
        self.by_node: dict[str, int] = {}
        self.members: dict[int, dict[str, Node]] = {}
        self.samples: dict[int, Node] = {}  # any one node of each domain
        self.generations = np.zeros(1, np.int64)  # of each domain; no value comes twice
        self.apart: dict[str, Hashable] = {}  # by node: the key of the domain that it stands beside
        self._slots = slots
        self._by_slot = np.zeros(1, np.intp)
        self._numbering: Numbering[Hashable] = Numbering()
        self._keys: dict[int, Hashable] = {}
        self._serial = count(1)
        self._checkpoints: list[dict[int, int]] = []

    def enter(self, node: Node, key: Hashable, *, apart: bool) -> None:
        """A node that is `apart` gets verdicts of its own, but its pods still affect the rest."""
        if apart:
            self.apart[node.name], key = key, object()
        domain = self.by_node[node.name] = self._numbering.add(key)
        self._keys[domain] = key
        self.members.setdefault(domain, {})[node.name] = self.samples[domain] = node
        self.generations = grown(self.generations, domain + 1)
        self._covering_all_slots()[self._slots.by_name[node.name]] = domain
        self.touch(node.name)

    def leave(self, node: Node) -> None:
        self.touch(node.name)
        domain = self.by_node.pop(node.name)
        self.apart.pop(node.name, None)
        self._covering_all_slots()[self._slots.by_name[node.name]] = 0
        del self.members[domain][node.name]
        if self.members[domain]:
            self.samples[domain] = next(reversed(self.members[domain].values()))
        else:
            del self.members[domain], self.samples[domain]
            self._numbering.remove(self._keys.pop(domain))

    def of(self, slots: Indexes) -> Indexes:
        return self._covering_all_slots().take(slots)

    def as_declared(self) -> dict[Hashable, set[str]]:
        """The nodes by the plugin's own key, so with those that stand apart."""
        nodes: dict[Hashable, set[str]] = {}
        for name in self.by_node:
            nodes.setdefault(self.key_of(name), set()).add(name)
        return nodes

    def key_of(self, node_name: str) -> Hashable:
        return self.apart.get(node_name, self._keys[self.by_node[node_name]])

    def touch(self, node_name: str) -> None:
        self._outdate(self.by_node[node_name])
        if node_name in self.apart:
            self._outdate(self._numbering.numbers.get(self.apart[node_name], 0))

    def touch_all(self) -> None:
        self.generations[1:] = next(self._serial)
        self.abandon_checkpoints()

    def abandon_checkpoints(self) -> None:
        for saved in self._checkpoints:
            saved.clear()

    def checkpoint(self) -> None:
        self._checkpoints.append({})

    def roll_back(self) -> None:
        """All changes since the checkpoint are undone, so what was remembered then holds again."""
        for domain, generation in self._checkpoints.pop().items():
            self.generations[domain] = generation

    def _outdate(self, domain: int) -> None:
        if domain:
            if self._checkpoints:
                self._checkpoints[-1].setdefault(domain, self.generations.item(domain))
            self.generations[domain] = next(self._serial)

    def _covering_all_slots(self) -> Indexes:
        if len(self._by_slot) < len(self._slots.in_service):
            self._by_slot = grown(self._by_slot, len(self._slots.in_service))
        return self._by_slot
