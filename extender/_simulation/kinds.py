"""The kinds of object that decide where a pod goes."""

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from extender._kube.resource import Resource
from extender._manifests import Manifest


class Kind(NamedTuple):
    name: str
    api_version: str
    plural: str
    namespaced: bool = False

    @property
    def resource(self) -> Resource:
        return Resource(self.api_version, self.plural)

    def storage_key(self, key: str) -> str:
        """Where the API server keeps it in etcd."""
        return f"{_STORED_AS.get(self.plural, self.plural)}/{key}"


_STORED_AS = {"nodes": "minions", "replicationcontrollers": "controllers"}
_STORAGE, _DEVICES = "storage.k8s.io/v1", "resource.k8s.io/v1"

NAMESPACE = Kind("Namespace", "v1", "namespaces")
NODE = Kind("Node", "v1", "nodes")
POD = Kind("Pod", "v1", "pods", namespaced=True)
PRIORITY_CLASS = Kind("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses")
RUNTIME_CLASS = Kind("RuntimeClass", "node.k8s.io/v1", "runtimeclasses")
LIMIT_RANGE = Kind("LimitRange", "v1", "limitranges", namespaced=True)
BUDGET = Kind("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", namespaced=True)
VOLUME = Kind("PersistentVolume", "v1", "persistentvolumes")
CLAIM = Kind("PersistentVolumeClaim", "v1", "persistentvolumeclaims", namespaced=True)
STORAGE_CLASS = Kind("StorageClass", _STORAGE, "storageclasses")
CSI_NODE = Kind("CSINode", _STORAGE, "csinodes")
CSI_DRIVER = Kind("CSIDriver", _STORAGE, "csidrivers")
CAPACITY = Kind("CSIStorageCapacity", _STORAGE, "csistoragecapacities", namespaced=True)
DEVICE_CLASS = Kind("DeviceClass", _DEVICES, "deviceclasses")
DEVICE_SLICE = Kind("ResourceSlice", _DEVICES, "resourceslices")
DEVICE_CLAIM = Kind("ResourceClaim", _DEVICES, "resourceclaims", namespaced=True)
DEVICE_TEMPLATE = Kind("ResourceClaimTemplate", _DEVICES, "resourceclaimtemplates", namespaced=True)

# None of these can make the control plane call out or run anything. Pods come after what they use.
COPIED = (
    *(NAMESPACE, NODE, PRIORITY_CLASS, RUNTIME_CLASS, LIMIT_RANGE, BUDGET),
    *(STORAGE_CLASS, CSI_NODE, CSI_DRIVER, CAPACITY, VOLUME, CLAIM),
    *(DEVICE_CLASS, DEVICE_SLICE, DEVICE_CLAIM, DEVICE_TEMPLATE),
    POD,
)
_BY_TYPE = {(kind.api_version, kind.name): kind for kind in COPIED}

# One of these enters the sandbox only to have a manifest applied to it, or as a pod's owner.
DEPLOYMENT = Kind("Deployment", "apps/v1", "deployments", namespaced=True)
REPLICA_SET = Kind("ReplicaSet", "apps/v1", "replicasets", namespaced=True)
STATEFUL_SET = Kind("StatefulSet", "apps/v1", "statefulsets", namespaced=True)
DAEMON_SET = Kind("DaemonSet", "apps/v1", "daemonsets", namespaced=True)
JOB = Kind("Job", "batch/v1", "jobs", namespaced=True)
REPLICATION_CONTROLLER = Kind(
    "ReplicationController", "v1", "replicationcontrollers", namespaced=True
)
CONTROLLERS = DEPLOYMENT, STATEFUL_SET, REPLICA_SET, DAEMON_SET, JOB, REPLICATION_CONTROLLER
WORKLOADS = {kind.name: kind for kind in (POD, *CONTROLLERS)}

# They decide how many pods a workload gets, and are applied by us.
QUOTA = Kind("ResourceQuota", "v1", "resourcequotas", namespaced=True)
AUTOSCALERS = tuple(
    Kind("HorizontalPodAutoscaler", version, "horizontalpodautoscalers", namespaced=True)
    for version in ("autoscaling/v2", "autoscaling/v1")
)
_COUNTING = {(kind.api_version, kind.name): kind for kind in (*CONTROLLERS, QUOTA, *AUTOSCALERS)}


def kind_of(manifest: Manifest) -> Kind | None:
    return _BY_TYPE.get((manifest["apiVersion"], manifest["kind"]))


def counting_kind(api_version: str, name: str) -> Kind | None:
    """A kind that is not copied, but bears on the number of pods."""
    return _COUNTING.get((api_version, name))


def check_spelling(manifest: Manifest, names: Iterable[str]) -> None:
    """A mistyped kind must not pass for one that has no bearing on the answer."""
    kind = manifest["kind"]
    letters = "".join(filter(str.isalpha, unicodedata.normalize("NFKC", kind))).lower()
    for name in names:
        if letters == name.lower() and kind != name:
            raise ValueError(f"its kind is written {name}")


def key_of(manifest: Manifest) -> str:
    metadata = manifest["metadata"]
    name, namespace = metadata["name"], metadata.get("namespace")
    return f"{namespace}/{name}" if namespace else str(name)
