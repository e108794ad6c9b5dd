"""A running `extender serve`, and the calls that kube-scheduler would make to it."""

from collections.abc import Iterable, Mapping
from typing import Any, Self
from urllib.parse import quote

import msgspec

from extender._manifests import Manifest
from extender.sandbox._errors import SandboxError
from extender.sandbox._process import Server


class Extender(Server):
    """The verbs take a pod as the API server returned it, and give the decoded answer."""

    def wait_listening(self, timeout: float = 60) -> Self:
        """Wait until it answers, whether or not its gate is open."""
        self._wait_until(lambda: self._answers("/livez"), "an answer", timeout)
        return self

    def filter(self, pod: Manifest, nodes: Iterable[str]) -> Any:
        return self.call("/filter", {"Pod": pod, "Nodes": None, "NodeNames": list(nodes)})

    def feasible(self, pod: Manifest, nodes: Iterable[str]) -> list[str]:
        """The nodes that pass the filter. An `Error` in the answer is raised."""
        result = self.filter(pod, nodes)
        if result.get("Error"):
            raise SandboxError(f"filter failed: {result['Error']}")
        return list(result.get("NodeNames") or ())

    def prioritize(self, pod: Manifest, nodes: Iterable[str]) -> dict[str, int]:
        """Each node's score. As in kube-scheduler, a node left out of the answer has 0."""
        names = list(nodes)
        scores = self.call("/prioritize", {"Pod": pod, "Nodes": None, "NodeNames": names})
        return dict.fromkeys(names, 0) | {entry["Host"]: entry["Score"] for entry in scores}

    def bind(self, pod: Manifest, node: str) -> str | None:
        """The answer's `Error`, or None if the pod was bound."""
        metadata = pod["metadata"]
        args = {
            "PodName": metadata["name"],
            "PodNamespace": metadata["namespace"],
            "PodUID": metadata["uid"],
            "Node": node,
        }
        return self.call("/bind", args).get("Error") or None

    def preempt(
        self, pod: Manifest, victims: Mapping[str, Iterable[Manifest]]
    ) -> dict[str, list[str]]:
        """The nodes that remain candidates, with their victims' UIDs."""
        offered = {
            node: {"Pods": [{"UID": p["metadata"]["uid"]} for p in pods], "NumPDBViolations": 0}
            for node, pods in victims.items()
        }
        result = self.call("/preempt", {"Pod": pod, "NodeNameToMetaVictims": offered})
        return {
            node: [victim["UID"] for victim in kept["Pods"] or ()]
            for node, kept in (result["NodeNameToMetaVictims"] or {}).items()
        }

    def status(self, *, pods: bool = False) -> Any:
        return self.call("/status?pods=true" if pods else "/status")

    def explain(self, pod: str, namespace: str = "default") -> Any:
        return self.call(f"/explain/{quote(namespace, safe='')}/{quote(pod, safe='')}")

    def call(self, path: str, args: object = None) -> Any:
        """POST `args` as JSON, or GET without them. Any status but 200 is raised."""
        body = None if args is None else msgspec.json.encode(args)
        response = self.request("GET" if body is None else "POST", path, body)
        if response.status != 200:
            text = response.data.decode(errors="replace")
            raise SandboxError(f"{path} answered {response.status}: {text}")
        return msgspec.json.decode(response.data)
