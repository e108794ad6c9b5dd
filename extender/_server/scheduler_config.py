"""The KubeSchedulerConfiguration that fits this extender."""

from collections.abc import Collection
from typing import Any, NamedTuple

DEFAULT_URL = "http://127.0.0.1:8888"
DEFAULT_WEIGHT = 5
DEFAULT_NAME = "extender-scheduler"


class ClientTls(NamedTuple):
    """Paths, as kube-scheduler sees them."""

    certificate: str
    key: str
    authority: str


def scheduler_config(
    *,
    url: str = DEFAULT_URL,
    weight: int = DEFAULT_WEIGHT,
    scheduler_name: str = DEFAULT_NAME,
    unadvertised: Collection[str] = (),
    skip_scores: bool = False,
    all_nodes: bool = False,
    version: tuple[int, int] = (1, 33),
    kubeconfig: str | None = None,
    tls: ClientTls | None = None,
) -> dict[str, Any]:
    """`unadvertised` are resources that pods request from a plugin, and that no node lists."""
    profile: dict[str, Any] = {"schedulerName": scheduler_name}
    if unadvertised:  # not managedResources, which would hide all other pods from the extender
        args = {"ignoredResources": sorted(unadvertised)}
        profile["pluginConfig"] = [{"name": "NodeResourcesFit", "args": args}]
    # With --config, kube-scheduler ignores its own --kubeconfig flag.
    connection = {"clientConnection": {"kubeconfig": kubeconfig}} if kubeconfig else {}
    transport: dict[str, Any] = {}
    if tls:
        files = {"certFile": tls.certificate, "keyFile": tls.key, "caFile": tls.authority}
        transport = {"enableHTTPS": True, "tlsConfig": files}
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        **connection,
        # Under the default Lease name, a second scheduler would compete with the cluster's own.
        "leaderElection": {
            "leaderElect": True,
            "resourceNamespace": "kube-system",
            "resourceName": scheduler_name.replace("default-scheduler", "kube-scheduler"),
        },
        **({"percentageOfNodesToScore": 100} if all_nodes else {}),
        # While a refused pod backs off, new pods go first, so the backoff must outlast one round
        # of all that wait. But a pod that met an error waits it out, as before 1.33 any pod does.
        "podInitialBackoffSeconds": 5,
        "podMaxBackoffSeconds": 25 if version >= (1, 33) else 10,
        "profiles": [profile],
        "extenders": [
            {
                "urlPrefix": url,
                **transport,
                "filterVerb": "filter",
                "prioritizeVerb": "" if skip_scores else "prioritize",
                "bindVerb": "bind",
                "preemptVerb": "preempt",
                "weight": weight,
                "nodeCacheCapable": True,
                # An ignorable extender's refused bind is carried out by kube-scheduler anyway.
                "ignorable": False,
                # Above the gate's wait (4s), a plugin's step (10s) and a slow webhook (34s).
                "httpTimeout": "50s",
            }
        ],
    }
