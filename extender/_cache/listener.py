"""What the cache tells the engine."""

from extender._model.node import Node
from extender._model.pod import Pod


class Listener:
    """A node is added before its pods and removed after them. An update is both, in turn.

    No method may raise.
    """

    def node_added(self, node: Node) -> None: ...

    def node_removed(self, node: Node) -> None: ...

    def pod_added(self, pod: Pod, node: Node) -> None: ...

    def pod_removed(self, pod: Pod, node: Node) -> None: ...

    def namespace_changed(self, name: str) -> None: ...

    def failed_on(self, node_name: str) -> bool:
        """Whether it wants the node again at its next update, even if that is only a heartbeat."""
        return False
