"""Gives each game server a port that no other pod on its node has.

The port is written on the pod, where the downward API can pass it to the server. Since the pods
are the only record, a restarted extender knows every port again.
"""

from collections.abc import Collection, Mapping

from extender import Args, Node, Plugin, Pod

PORT = "ports.example.com/port"


class PortsArgs(Args):
    first: int
    last: int


class Ports(Plugin[PortsArgs]):
    @staticmethod
    def keeps(pod: Pod) -> Collection[str]:
        return ["containers"] if PORT in pod.annotations else []

    def filter(self, pod: Pod, node: Node) -> str | None:
        return "no port is free" if _serves(pod) and self._free_port(node) is None else None

    def allocate(self, pod: Pod, node: Node) -> Mapping[str, str]:
        return {PORT: str(self._free_port(node))} if _serves(pod) else {}

    async def pre_bind(self, pod: Pod, node: Node) -> None:
        """Ask the node's firewall agent to open the port. It clears the request when it has."""
        if _serves(pod):
            await self._request(pod, node, pod.annotations[PORT])

    async def undo_pre_bind(self, pod: Pod, node: Node) -> None:
        if _serves(pod):
            await self._request(pod, node, None)

    async def _request(self, pod: Pod, node: Node, port: str | None) -> None:
        patch = {"metadata": {"annotations": {f"open.example.com/{pod.uid}": port}}}
        await self.patch_object("v1", "nodes", node.name, patch)

    def _free_port(self, node: Node) -> int | None:
        # Anyone can write the annotation, but on a game server `allocate` has overwritten it.
        taken = {p.annotations[PORT] for p in node.pods if PORT in p.annotations and _serves(p)}
        ports = range(self.args.first, self.args.last + 1)
        return next((port for port in ports if str(port) not in taken), None)


def _serves(pod: Pod) -> bool:
    return any(port.name == "game" for each in pod.spec.containers for port in each.ports)
