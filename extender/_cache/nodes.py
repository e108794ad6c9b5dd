"""The registered nodes and the pods counted on them. Every change reaches the listeners."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from extender._cache.listener import Listener
from extender._cache.residents import Residents
from extender._model.node import Node
from extender._model.pod import Pod


class NodeRegistry:
    """Pods are filed under their node's name, and count while that node is registered."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.pods: dict[str, Pod] = {}  # by UID
        self.residents: defaultdict[str, Residents] = defaultdict(Residents)
        self.undecodable: Counter[str] = Counter()  # pods, by node
        self.priorities: Counter[int] = Counter()  # pods, by priority
        self.listeners: Sequence[Listener] = ()

    def register(self, node: Node) -> None:
        node = self.nodes[node.name] = self.residents[node.name].view(node)
        _introduce(node, self.listeners)

    def unregister(self, name: str) -> None:
        node = self.nodes[name]
        for listener in reversed(self.listeners):
            for pod in node.pods:
                listener.pod_removed(pod, node)
            listener.node_removed(node)
        del self.nodes[name]
        self._tidy(name)

    def replace_listeners(self, listeners: Sequence[Listener]) -> None:
        added = [each for each in listeners if each not in self.listeners]
        self.listeners = listeners
        for node in self.nodes.values():
            _introduce(node, added)

    def put(self, uid: str, pod: Pod | None) -> Pod | None:
        """Count this version of a pod, or none. Returns the version that counted before."""
        if (previous := self.pods.get(uid)) is pod:
            return previous
        if previous is not None:
            self._remove(self.pods.pop(uid))
        if pod is not None:
            self._add(self.pods.setdefault(uid, pod))
        return previous

    def pods_naming(self, name: str) -> list[Pod]:
        return list(self.residents[name].pods.values()) if name in self.residents else []

    def _add(self, pod: Pod) -> None:
        self.residents[pod.node_name].add(pod)
        self.priorities[pod.priority] += 1
        if pod.decode_error:
            self.undecodable += Counter([pod.node_name])
        if (node := self.nodes.get(pod.node_name)) is not None:
            for listener in self.listeners:
                listener.pod_added(pod, node)

    def _remove(self, pod: Pod) -> None:
        self.residents[pod.node_name].remove(pod)
        if remaining := self.priorities.pop(pod.priority) - 1:
            self.priorities[pod.priority] = remaining
        if pod.decode_error:
            self.undecodable -= Counter([pod.node_name])
        if (node := self.nodes.get(pod.node_name)) is None:
            self._tidy(pod.node_name)
            return
        for listener in self.listeners:
            listener.pod_removed(pod, node)

    def _tidy(self, name: str) -> None:
        if not self.residents[name].pods:
            del self.residents[name]


def _introduce(node: Node, listeners: Sequence[Listener]) -> None:
    for listener in listeners:
        listener.node_added(node)
        for pod in node.pods:
            listener.pod_added(pod, node)
