"""An installation of the chart, and its replicas."""

import re
from dataclasses import dataclass

from e2e.tools import ROOT, CommandError, get, helm, is_ready, kubectl, on_node, wait

NAME = "kube-extender"
CHART = ROOT / "manifests/chart"
CONTAINERS = ("extender", "kube-scheduler")


@dataclass(frozen=True)
class Replica:
    namespace: str
    name: str

    def pod(self):
        return get("pod", self.name, "-n", self.namespace)

    def container(self, name):
        return next(c for c in self.pod()["status"]["containerStatuses"] if c["name"] == name)

    def exec(self, *command):
        return kubectl("exec", self.name, "-n", self.namespace, "--", *command)

    def logs(self, *flags):
        """Empty while the container has yet to start."""
        try:
            return kubectl("logs", self.name, "-n", self.namespace, *flags)
        except CommandError:
            return ""

    def all_logs(self):
        return "".join(
            f"--- {self.name} {container} {previous}\n" + self.logs("-c", container, previous)
            for container in CONTAINERS
            for previous in ("--previous=true", "--previous=false")
        )

    def killer(self, *containers):
        """Returns a function that sends SIGKILL, with the slow look-ups done beforehand."""
        node = self.pod()["spec"]["nodeName"]
        tasks = [self.container(name)["containerID"].split("://")[1] for name in containers]
        script = "; ".join(f"ctr -n k8s.io tasks kill --signal=SIGKILL {task}" for task in tasks)
        return lambda: on_node(node, "sh", "-ec", script)


class Release:
    def __init__(self, namespace):
        self.namespace = namespace

    def install(self, *flags, chart=CHART):
        helm("install", NAME, chart, "-n", self.namespace, *flags)

    def upgrade(self, *flags):
        helm("upgrade", NAME, CHART, "-n", self.namespace, "--reset-then-reuse-values", *flags)

    def uninstall(self):
        helm("uninstall", NAME, "-n", self.namespace, "--ignore-not-found")
        wait(lambda: not self.pods(), "the replicas to stop")

    def leftovers(self):
        kinds = "configmaps,leases,jobs,serviceaccounts"
        names = kubectl("get", kinds, "-n", self.namespace, "--output=name").split()
        return [name for name in names if NAME in name]

    def pods(self):
        return get("pods", "-n", self.namespace)["items"]

    def replicas(self):
        return [Replica(self.namespace, pod["metadata"]["name"]) for pod in self.pods()]

    def wait_ready(self):
        kubectl("rollout", "status", f"deployment/{NAME}", "-n", self.namespace, "--timeout=4m")
        wait(lambda: [is_ready(pod) for pod in self.pods()] == [True, True], "two ready replicas")

    def leader(self):
        def holder():
            leases = {
                x["metadata"]["name"]: x for x in get("leases", "-n", self.namespace)["items"]
            }
            identity = leases.get(f"{NAME}-scheduler", {}).get("spec", {}).get("holderIdentity", "")
            return next((r for r in self.replicas() if identity.startswith(f"{r.name}_")), None)

        return wait(holder, "a kube-scheduler to lead")

    def exec(self, *command):
        return kubectl("exec", f"deployment/{NAME}", "-n", self.namespace, "--", *command)


def forbidden_requests(logs):
    """Every 403, except those for writing to a namespace that an earlier test is deleting."""
    lines = re.findall(r"(?im)^.*\bforbidden\b.*$", logs)
    return [line for line in lines if "because it is being terminated" not in line]
