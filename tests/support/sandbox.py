"""The sandbox, with what only this project's tests and benchmarks need of it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import extender.sandbox
from extender._manifests import Manifest
from extender.sandbox import Process, SandboxError, Server

_GATES = [f"--feature-gates={name}=true" for name in os.environ.get("FEATURE_GATES", "").split()]


class Extender(extender.sandbox.Extender):
    """The verbs take a pod as the API server returned it, and give the decoded answer."""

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


class Sandbox(extender.sandbox.Sandbox):
    """The gates that FEATURE_GATES names are on in kube-apiserver and kube-scheduler."""

    _extender_type = Extender

    def __init__(self, version: str | None = None, *, api_server_flags: Sequence[str] = ()) -> None:
        super().__init__(version, api_server_flags=[*_GATES, *api_server_flags])

    def start_scheduler(self, *args: Any, flags: Sequence[str] = (), **options: Any) -> Server:
        return super().start_scheduler(*args, flags=[*_GATES, *flags], **options)

    def start_controller_manager(
        self, controllers: Iterable[str] = ("deployment", "replicaset", "disruption")
    ) -> Server:
        """Run kube-controller-manager; by default, what rolling updates and evictions need."""
        return self._start_component(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            "--leader-elect=false",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
        )

    def start_process(self, name: str, command: Sequence[str | Path]) -> Process:
        """Run any other program, to end with the sandbox."""
        return Process(self._workspace, name, command)

    def restart_api_server(self) -> None:
        """Kill kube-apiserver, and wait until its successor is ready on the same port."""
        self.api_server.restart().wait_ready()

    def create_user(self, name: str, rules: Sequence[Mapping[str, Any]]) -> str:
        """Create a ServiceAccount with a ClusterRole of `rules`, all `name`; return its token."""
        group = "rbac.authorization.k8s.io"
        named = {"metadata": {"name": name}}
        self.api.create({"kind": "ServiceAccount", **named})
        self.api.create({"kind": "ClusterRole", **named, "rules": rules})
        self.api.create(
            {
                "kind": "ClusterRoleBinding",
                **named,
                "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": name},
                "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
            }
        )
        path = f"/api/v1/namespaces/default/serviceaccounts/{name}/token"
        issued = self.api.request("POST", path, {"spec": {"expirationSeconds": 24 * 3600}})
        return str(issued["status"]["token"])
