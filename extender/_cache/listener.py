"""What the cache tells the rules."""

from typing import Protocol

from extender._model.node import Node
from extender._model.pod import Pod


class RegistrationError(Exception):
    """A listener cannot accept a node."""


class Listener(Protocol):
    """A node is added before its pods and removed after them. An update is both, in turn."""

    def node_added(self, node: Node) -> None:
        """The only call that may raise, and only RegistrationError."""

    def node_removed(self, node: Node) -> None: ...

    def pod_added(self, pod: Pod, node: Node) -> None: ...

    def pod_removed(self, pod: Pod, node: Node) -> None: ...

    def namespace_changed(self, name: str) -> None: ...
