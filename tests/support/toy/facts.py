"""What the stored objects say, and which placements the rules allow. It counts for itself."""

from collections import Counter
from typing import NamedTuple

ZONE = "topology.kubernetes.io/zone"
GPU_MEMORY, CARD_MIB, CARDS = "nvidia.com/gpumem", 16000, 2
PLACEHOLDER = "kube-extender/placeholder"


class Pod(NamedTuple):
    name: str
    uid: str
    app: str
    role: str
    owner: str
    node: str
    nominated: str
    priority: int
    cpu: int
    memory_limit: int
    gpu_memory: int
    claim: str
    ready: bool
    terminating: bool
    annotations: dict
    manifest: dict

    @classmethod
    def of(cls, manifest):
        meta, spec, status = manifest["metadata"], manifest["spec"], manifest["status"]
        resources = spec["containers"][0]["resources"]
        cpu, limits = str(resources["requests"]["cpu"]), resources["limits"]
        return cls(
            name=meta["name"],
            uid=meta["uid"],
            app=meta["labels"].get("app", ""),
            role=meta["labels"].get("role", PLACEHOLDER),
            owner=meta.get("ownerReferences", [{"name": ""}])[0]["name"],
            node=spec.get("nodeName", ""),
            nominated=status.get("nominatedNodeName", ""),
            priority=spec.get("priority", 0),
            cpu=int(cpu[:-1]) // 1000 if cpu.endswith("m") else int(cpu),
            memory_limit=int(limits.get("memory", "0").removesuffix("Gi")),
            gpu_memory=int(limits.get(GPU_MEMORY, 0)),
            claim=meta["name"] if "volumes" in spec else "",
            ready={"type": "Ready", "status": "True"} in status.get("conditions", ()),
            terminating="deletionTimestamp" in meta,
            annotations=meta.get("annotations", {}),
            manifest=manifest,
        )

    @property
    def cards(self):
        ledger = self.annotations.get("hami.io/vgpu-devices-allocated", "")
        return [each.split(",")[0] for each in ledger.strip(";").split(":") if each]


class Cluster:
    def __init__(self, server):
        self.server, self.nodes, self.pods = server, server.nodes, {}
        self.observers = []  # called with the old and new pod
        server.observers.append(self._follow)

    def on(self, node):
        return [pod for pod in self.pods.values() if pod.node == node]

    def pending(self):
        return [pod for pod in self.pods.values() if not pod.node and pod.role != PLACEHOLDER]

    def find(self, uid):
        pod = self.pods.get(uid.partition("#")[0])
        return pod if pod and pod.uid == uid else None

    def zone(self, node):
        return self.nodes[node]["metadata"]["labels"][ZONE]

    def size(self, node, resource="cpu"):
        return int(self.nodes[node]["status"]["allocatable"].get(resource, "0").removesuffix("Gi"))

    def suits(self, pod, node):
        """By its cards and by the zone of its volume."""
        volume = self.server.objects["persistentvolumes"].get(pod.claim)
        in_zone = not volume or volume["metadata"]["labels"][ZONE] == self.zone(node)
        return in_zone and not (pod.gpu_memory and not self.size(node, "nvidia.com/gpu"))

    def fits(self, pod, node, others):
        return pod.cpu + sum(each.cpu for each in others) <= self.size(node)

    def has_room(self, pod, rules):
        return any(
            self.suits(pod, node) and self.fits(pod, node, self.on(node))
            for node in self.nodes
            if not self.broken(pod, node, rules)
        )

    def broken(self, pod, node, rules):
        """The names of the rules that the pod would break there."""
        return [rule["name"] for rule in rules if not self._keeps(pod, node, rule)]

    def _keeps(self, pod, node, rule):
        others = [p for p in self.pods.values() if p.node in self.nodes and p.uid != pod.uid]
        here = [each for each in others if each.node == node]
        if rule["plugin"] == "GPUShare":
            used = Counter()
            for each in here:
                used.update(dict.fromkeys(each.cards, each.gpu_memory))
            cards = pod.cards if pod.node else [f"GPU-{node}-{i}" for i in range(CARDS)]
            return not pod.gpu_memory or any(used[c] + pod.gpu_memory <= CARD_MIB for c in cards)
        if pod.role != rule["name"]:
            return True
        if rule["plugin"] == "LimitsOvercommit":
            ceiling = rule["args"]["ratios"]["memory"] * self.size(node, "memory")
            return sum(each.memory_limit for each in (pod, *here)) <= ceiling
        if "topologyKey" in rule["args"]:
            here = [each for each in others if self.zone(each.node) == self.zone(node)]
        return sum(each.role == pod.role for each in here) < rule["args"]["max"]

    def _follow(self, plural, old, new):
        if plural == "pods":
            name = (old or new)["metadata"]["name"]
            old, new = self.pods.get(name), new and Pod.of(new)
            if new:
                self.pods[name] = new
            else:
                del self.pods[name]
            for observer in self.observers:
                observer(old, new)
