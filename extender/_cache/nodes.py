"""The registered nodes and the pods counted on them. Every change reaches the listeners."""

from collections import defaultdict
from collections.abc import Sequence

from extender._cache.listener import Listener, RegistrationError
from extender._cache.residents import Residents
from extender._cache.slots import NodeSlots
from extender._model.node import Node
from extender._model.pod import Pod


class NodeRegistry:
    """Pods are filed under their node's name; registering that name is what makes them count."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.residents: defaultdict[str, Residents] = defaultdict(Residents)
        self.slots = NodeSlots()
        self.listeners: Sequence[Listener] = ()

    def register(self, node: Node) -> None:
        """Register a node with its pods, or leave no trace and raise RegistrationError."""
        if node.decode_error:
            raise RegistrationError(f"it cannot be decoded: {node.decode_error}")
        node = self.nodes[node.name] = self.residents[node.name].view(node)
        self.slots.add(node)
        self._classify(node)
        self._introduce(node, self.listeners, informed=[])

    def unregister(self, name: str) -> None:
        self._withdraw(self.nodes[name], self.listeners)

    def replace_listeners(self, listeners: Sequence[Listener]) -> dict[str, RegistrationError]:
        """Replay the registry to those that are new. Returns the nodes that this unregistered."""
        kept = [each for each in listeners if each in self.listeners]
        added = [each for each in listeners if each not in kept]
        self.listeners = listeners
        failures = {}
        for node in list(self.nodes.values()):
            try:
                self._introduce(node, added, informed=list(kept))
            except RegistrationError as error:
                failures[node.name] = error
        return failures

    def add_pod(self, pod: Pod) -> None:
        self.residents[pod.node_name].add(pod)
        if (node := self.nodes.get(pod.node_name)) is not None:
            if pod.decode_error:
                self._classify(node)
            for listener in self.listeners:
                listener.pod_added(pod, node)

    def remove_pod(self, pod: Pod) -> None:
        self.residents[pod.node_name].remove(pod)
        if (node := self.nodes.get(pod.node_name)) is None:
            self._tidy(pod.node_name)
            return
        if pod.decode_error:
            self._classify(node)
        for listener in self.listeners:
            listener.pod_removed(pod, node)

    def pods_naming(self, name: str) -> list[Pod]:
        return list(self.residents[name].pods.values()) if name in self.residents else []

    def _introduce(self, node: Node, to: Sequence[Listener], informed: list[Listener]) -> None:
        for listener in to:
            try:
                listener.node_added(node)
            except RegistrationError:
                self._withdraw(node, informed)
                raise
            for pod in node.pods:
                listener.pod_added(pod, node)
            informed.append(listener)

    def _withdraw(self, node: Node, informed: Sequence[Listener]) -> None:
        for listener in informed:
            for pod in node.pods:
                listener.pod_removed(pod, node)
            listener.node_removed(node)
        del self.nodes[node.name]
        self.slots.remove(node.name)
        self._tidy(node.name)

    def _classify(self, node: Node) -> None:
        ordinary = not node.draining and not self.residents[node.name].undecodable
        self.slots.ordinary[self.slots.by_name[node.name]] = ordinary

    def _tidy(self, name: str) -> None:
        if not self.residents[name].pods:
            del self.residents[name]
