"""What a pod needs for itself on its node: resources and host ports."""

from collections.abc import Container, Iterator

from extender._model.filters.answer import Objection, no, unknown
from extender._model.node import Node
from extender._model.pod import Pod

_PORT_TAKEN = no("a host port of the pod is taken")
_SIDECAR_PORT = unknown("only Kubernetes 1.34 and later count the host ports of sidecars")


def short_of(
    pod: Pod, node: Node, ignored: Container[str] = (), counted: Pod | None = None
) -> Iterator[str]:
    """The resources that do not suffice. `counted` is the pod itself, if it counts on the node."""
    if len(node.pods) - (counted is not None) >= node.allocatable["pods"]:
        yield "pods"
    for name, amount in pod.requests.items():
        if amount and name not in ignored:
            taken = node.requests[name] - (counted.requests[name] if counted else 0)
            if taken + amount > node.allocatable[name]:
                yield name


def port_conflicts(pod: Pod, node: Node) -> Iterator[Objection]:
    for other in node.pods:
        for taken in other.footprint.host_ports:
            for wanted in pod.footprint.host_ports:
                if wanted.conflicts_with(taken) and other.uid != pod.uid:
                    yield _SIDECAR_PORT if wanted.of_sidecar or taken.of_sidecar else _PORT_TAKEN
