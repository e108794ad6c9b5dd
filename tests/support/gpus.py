"""Pods that ask for GPUs, and what they were given."""

import time

from extender.sandbox import pod, wait_until
from extender.testing import Cluster

LEDGER = "hami.io/vgpu-devices-allocated"
REGISTER = "hami.io/node-nvidia-register"
LOCK = "hami.io/mutex.lock"


def limits(gpu=1, **amounts):
    """`mem`, `percent` and `cores` are short for HAMi's resources."""
    names = {"mem": "gpumem", "percent": "gpumem-percentage", "cores": "gpucores"}
    return {"nvidia.com/gpu": gpu} | {f"nvidia.com/{names[k]}": v for k, v in amounts.items()}


def container(name, gpu=1, *, sidecar=False, **amounts):
    resources = {"limits": limits(gpu, **amounts) if gpu else {}}
    policy = {"restartPolicy": "Always"} if sidecar else {}
    return {"name": name, "image": "registry.k8s.io/pause:3.10", "resources": resources, **policy}


def gpu_pod(name, gpu=1, *, ledger=None, wants=None, **options):
    """`wants` are annotations under nvidia.com/. Other keywords are for `limits` or for `pod`."""
    amounts = {key: options.pop(key) for key in ("mem", "percent", "cores") if key in options}
    annotations = {f"nvidia.com/{key}": value for key, value in (wants or {}).items()}
    annotations |= {} if ledger is None else {LEDGER: ledger}
    return pod(name, limits=limits(gpu, **amounts), annotations=annotations, **options)


def quota(name, namespace="default", *, mem=None, cores=None, **spec):
    """Other keywords are fields of its spec."""
    hard = {"limits.nvidia.com/gpumem": mem, "limits.nvidia.com/gpucores": cores}
    spec["hard"] = {key: str(value) for key, value in hard.items() if value is not None}
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec}


def place(cluster, manifest):
    """In a testing.Cluster: the pod's ledger, or the reason of the first node that refuses it."""
    meta = manifest["metadata"]
    if (node := cluster.schedule(manifest)) is None:
        reason = next(filter(None, cluster.filter(manifest).values()))
        cluster.delete("Pod", meta["name"], meta.get("namespace", "default"))
        return reason.removeprefix("kube-extender rule gpu: ")
    placed = next(each for each in cluster.nodes[node].pods if each.name == meta["name"])
    return placed.annotations.get(LEDGER)


def cluster_with(*objects, **rule):
    """Keywords are fields of the rule, which is otherwise the shortest."""
    cluster = Cluster.from_policy([{"name": "gpu", "plugin": "GPUShare", **rule}])
    cluster.apply(*objects)
    return cluster


def lock_of(api, name):
    return api.get("Node", name)["metadata"]["annotations"].get(LOCK)


def set_lock(api, name, text):
    api.patch("Node", name, {"metadata": {"annotations": {LOCK: text}}})


def now():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def wait_for_polls(proxy, name):
    """Wait until a bind has looked at the node's lock three more times."""

    def polls():
        return sum(each.name == name for each in proxy.requests("get", "nodes"))

    before = polls()
    wait_until(lambda: polls() >= before + 3, f"a bind to wait for the lock of {name}", timeout=90)
