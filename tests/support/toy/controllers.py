"""The workload, disruption and volume controllers, the kubelets, and an autoscaler."""

import asyncio
from dataclasses import dataclass, field
from itertools import count

from extender import testing
from extender.sandbox._device_plugin import gpu_node
from tests.support.toy.api_server import merged
from tests.support.toy.facts import CARDS, GPU_MEMORY, PLACEHOLDER, ZONE
from tests.support.toy.scheduler import SELECTED

_LOCK, _KEEP = "hami.io/mutex.lock", "cluster-autoscaler.kubernetes.io/safe-to-evict"
_PLURALS = {"ReplicaSet": "replicasets", "StatefulSet": "statefulsets"}


@dataclass
class Workload:
    """A Deployment, a StatefulSet with a volume for each pod, or pods that nothing replaces."""

    name: str
    role: str
    replicas: int
    kind: str = "ReplicaSet"
    priority: int = 0
    cpu: int = 1
    memory_limit: int = 0
    gpu_memory: int = 0
    grace: int = 5
    max_unavailable: int | None = None  # of its budget
    annotations: dict = field(default_factory=dict)
    revision: int = 1
    is_sick: bool = False  # its new pods never become Ready


def node_manifest(name, zone, cpu, has_cards):
    options = {"zone": zone, "cpu": cpu, "memory": "16Gi"}
    return gpu_node(name, CARDS, **options) if has_cards else testing.node(name, **options)


class Controllers:
    def __init__(self, cluster, random):
        self.workloads = {}
        self._cluster, self._server, self._random = cluster, cluster.server, random
        self._serial, self._later = count(1), asyncio.get_running_loop().call_later
        cluster.observers.append(self._on_pod)
        self._server.observers.append(self._on_claim)

    def apply(self, workload):
        self.workloads[workload.name] = workload
        if workload.kind == "Pod":
            for _ in range(workload.replicas):
                self._create(workload, f"{workload.name}-{next(self._serial)}", None)
        self._sync(workload)

    def _sync(self, workload):
        pods = [pod for pod in self._cluster.pods.values() if pod.app == workload.name]
        if workload.kind == "StatefulSet":
            owner = self._controller(workload, workload.name, workload.replicas)
            wanted = [f"{workload.name}-{index}" for index in range(workload.replicas)]
            for name in [each for each in wanted if each not in self._cluster.pods]:
                self._create(workload, name, owner)
            for pod in [each for each in pods if each.name not in wanted]:
                self._server.delete_pod(pod.name)
        elif workload.kind == "ReplicaSet":
            self._roll(workload, [pod for pod in pods if not pod.terminating])

    def _roll(self, workload, pods):
        """With a surge of one, and none unavailable."""
        old, new = (f"{workload.name}-v{workload.revision - age}" for age in (1, 0))
        kept = 0
        if stored := self._server.objects["replicasets"].get(old):
            ready = sum(pod.ready and pod.owner == new for pod in pods)
            kept = max(0, min(stored["spec"]["replicas"], workload.replicas - ready))
        sizes = {new: min(workload.replicas, workload.replicas + 1 - kept)}
        for name, size in (sizes | ({old: kept} if stored else {})).items():
            owner = self._controller(workload, name, size)
            own = sorted(
                (p for p in pods if p.owner == name), key=lambda p: (not p.ready, not p.node)
            )
            for pod in own[size:]:
                self._server.delete_pod(pod.name)
            for _ in range(size - len(own)):
                self._create(workload, f"{name}-{next(self._serial)}", owner)

    def _controller(self, workload, name, replicas):
        plural, revision = _PLURALS[workload.kind], name.rpartition("-v")[2]
        if name not in self._server.objects[plural]:
            notes = {"deployment.kubernetes.io/revision": revision}
            self._server.create(plural, {"metadata": {"name": name, "annotations": notes}})
        uid = self._server.patch(plural, name, {"spec": {"replicas": replicas}})["metadata"]["uid"]
        owner = {"kind": workload.kind, "name": name, "uid": uid}
        return owner | {"apiVersion": "apps/v1", "controller": True}

    def _create(self, workload, name, owner):
        labels, limits = {"app": workload.name, "role": workload.role}, {}
        spec = {"priority": workload.priority, "terminationGracePeriodSeconds": workload.grace}
        if workload.kind == "ReplicaSet":
            labels["pod-template-hash"] = owner["name"].rpartition("-")[2]
        elif workload.kind == "StatefulSet":
            spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
            if name not in self._server.objects["persistentvolumeclaims"]:
                meta = {"name": name, "namespace": "default", "annotations": {}}
                claim = {"metadata": meta, "spec": {"accessModes": ["ReadWriteOnce"]}}
                self._server.create("persistentvolumeclaims", claim)
        if workload.memory_limit:
            limits["memory"] = f"{workload.memory_limit}Gi"
        if workload.gpu_memory:
            limits |= {"nvidia.com/gpu": "1", GPU_MEMORY: str(workload.gpu_memory)}
        requests = {"cpu": str(workload.cpu)} | limits | {"memory": "0"}
        pod = testing.pod(
            name,
            labels=labels,
            annotations=workload.annotations,
            requests=requests,
            limits=limits,
            **spec,
        )
        added = {"metadata": {"ownerReferences": owner and [owner]}, "status": {"phase": "Pending"}}
        self._server.create("pods", merged(pod, added))

    def _on_pod(self, old, new):
        if (workload := self.workloads.get((old or new).app)) is None:
            return
        if new and new.node and not (old and old.node):
            self._later(self._random.uniform(0.2, 1), self._admit, new.uid)
            if not workload.is_sick:
                self._later(self._random.uniform(1, 8), self._start, new.uid)
        if new and new.terminating and not old.terminating:
            self._later(self._random.uniform(0.4, 1) * workload.grace, self._end, new.uid)
        if not (old and new) or (old.ready, old.terminating) != (new.ready, new.terminating):
            self._count_healthy(workload)
            self._later(self._random.uniform(0.01, 0.5), self._sync, workload)

    def _count_healthy(self, workload):
        if workload.max_unavailable is None:
            return
        pods = self._cluster.pods.values()
        healthy = sum(p.app == workload.name and p.ready and not p.terminating for p in pods)
        allowed = max(0, healthy - workload.replicas + workload.max_unavailable)
        if workload.name not in self._server.objects["poddisruptionbudgets"]:
            meta = {"name": workload.name, "namespace": "default"}
            spec = {"selector": {"matchLabels": {"app": workload.name}}}
            self._server.create("poddisruptionbudgets", {"metadata": meta, "spec": spec})
        status = {"disruptionsAllowed": allowed, "currentHealthy": healthy}
        self._server.patch("poddisruptionbudgets", workload.name, {"status": status})

    def _admit(self, uid):
        if (pod := self._cluster.find(uid)) and (node := self._cluster.nodes.get(pod.node)):
            if node["metadata"]["annotations"].get(_LOCK, "").endswith(f",{pod.name}"):
                self._server.patch("nodes", pod.node, {"metadata": {"annotations": {_LOCK: None}}})
            self._set_condition(pod, "Initialized")

    def _start(self, uid):
        if (pod := self._cluster.find(uid)) and not pod.terminating:
            self._set_condition(pod, "Ready")

    def _set_condition(self, pod, kind):
        conditions = [*pod.manifest["status"]["conditions"], {"type": kind, "status": "True"}]
        status = {"phase": "Running", "conditions": conditions}
        self._server.patch("pods", pod.name, {"status": status})

    def _end(self, uid):
        if pod := self._cluster.find(uid):
            self._server.remove("pods", pod.name)

    def _on_claim(self, plural, old, new):
        if plural == "persistentvolumeclaims" and old and not old["metadata"]["annotations"]:
            zone = self._cluster.zone(new["metadata"]["annotations"][SELECTED])
            self._later(self._random.uniform(0.5, 8), self._provision, new["metadata"], zone)

    def _provision(self, claim, zone):
        name, in_zone = claim["name"], {"key": ZONE, "operator": "In", "values": [zone]}
        spec = {
            "csi": {},
            "claimRef": {key: claim[key] for key in ("namespace", "name", "uid")},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}},
        }
        volume = {"metadata": {"name": name, "labels": {ZONE: zone}}, "spec": spec}
        self._server.create("persistentvolumes", volume)
        completed = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        bound = {"metadata": completed, "spec": {"volumeName": name}, "status": {"phase": "Bound"}}
        self._server.patch("persistentvolumeclaims", name, bound)


class Autoscaler:
    """It knows of no extender. It adds nodes only for placeholders, so others need room made."""

    def __init__(self, cluster, random, groups, on_added):
        self._cluster, self._server, self._random = cluster, cluster.server, random
        self._groups, self._on_added, self._serial = groups, on_added, count(1)

    async def run(self):
        while True:
            await asyncio.sleep(5)
            for pod in [each for each in self._cluster.pods.values() if each.role == PLACEHOLDER]:
                if self._cluster.find(pod.uid) and "conditions" in pod.manifest["status"]:
                    await self._help(pod)

    def unneeded_node(self):
        """One whose pods have no mark against it, and fit on the others."""
        cluster = self._cluster
        for node in reversed(cluster.nodes):
            rest = {name: cluster.on(name) for name in cluster.nodes if name != node}
            for pod in cluster.on(node):
                homes = [n for n in rest if cluster.suits(pod, n) and cluster.fits(pod, n, rest[n])]
                if not homes or not pod.owner or pod.annotations.get(_KEEP) == "false":
                    break
                rest[homes[0]].append(pod)
            else:
                return node if rest else None
        return None

    def remove(self, node):
        self._server.remove("nodes", node)
        for pod in self._cluster.on(node):
            self._server.remove("pods", pod.name)

    async def _help(self, pod):
        name = f"added-{next(self._serial)}"
        offers = [node_manifest(name, *group) for group in self._groups]
        offers = [each for each in offers if _suits(pod, each)]
        if offers and not any(_suits(pod, each) for each in self._cluster.nodes.values()):
            await asyncio.sleep(self._random.uniform(3, 20))
            self._on_added(name, pod)
            self._server.create("nodes", self._random.choice(offers))


def _suits(placeholder, node):
    labels, spec = node["metadata"]["labels"], placeholder.manifest["spec"]
    affinity = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]

    def holds(expression):
        if expression["operator"] == "Exists":
            return expression["key"] in labels
        is_listed = labels.get(expression["key"]) in expression["values"]
        return is_listed == (expression["operator"] == "In")

    wanted = spec["containers"][0]["resources"]["requests"].keys()
    return (
        wanted <= node["status"]["allocatable"].keys()
        and placeholder.cpu <= int(node["status"]["allocatable"]["cpu"])
        and any(all(map(holds, term["matchExpressions"])) for term in affinity["nodeSelectorTerms"])
    )
