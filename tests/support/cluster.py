"""What the tests that share one control plane have in common."""

from extender.sandbox import Api

# All that `extender serve` needs without a policy ConfigMap or a Lease. Running the tests with no
# more than this shows that it is enough.
EXTENDER_RULES = [
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch", "patch"]},
    {"apiGroups": [""], "resources": ["pods/binding", "events"], "verbs": ["create"]},
    {"apiGroups": [""], "resources": ["nodes", "namespaces"], "verbs": ["list", "watch"]},
    {"apiGroups": ["apps"], "resources": ["daemonsets"], "verbs": ["list", "watch"]},
    {
        "apiGroups": ["scheduling.k8s.io"],
        "resources": ["priorityclasses"],
        "verbs": ["list", "watch"],
    },
]

# What kube-scheduler's own roles add, and then what `preempt` and `scaleUp` need.
ROOM_RULES = [
    *EXTENDER_RULES,
    {
        "apiGroups": ["", "policy", "resource.k8s.io", "storage.k8s.io"],
        "resources": [
            "csinodes",
            "persistentvolumeclaims",
            "persistentvolumes",
            "poddisruptionbudgets",
            "resourceclaims",
        ],
        "verbs": ["list", "watch"],
    },
    {
        "apiGroups": ["apps"],
        "resources": ["deployments", "replicasets", "statefulsets"],
        "verbs": ["get"],
    },
    {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["create", "delete"]},
    {"apiGroups": [""], "resources": ["pods/status"], "verbs": ["patch"]},
]

_NAMESPACED = [
    "Deployment",
    "ReplicaSet",
    "StatefulSet",
    "PodDisruptionBudget",
    "Pod",
    "PersistentVolumeClaim",
    "ResourceQuota",
    "ConfigMap",
    "Lease",
    "Event",
]
_SYSTEM_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease"}
# The API server's own ConfigMaps and Leases.
_OWNED_BY_API_SERVER = ("apiserver-", "extension-apiserver-", "kube-apiserver-")


def wipe(api: Api):
    """Delete what a test created. RBAC objects and CRDs stay, so give those unique names."""
    for kind in _NAMESPACED:
        found = [item["metadata"] for item in api.list(kind)]
        found = [item for item in found if not item["name"].startswith(_OWNED_BY_API_SERVER)]
        for item in found:
            if item.get("finalizers"):
                api.patch(kind, item["name"], {"metadata": {"finalizers": []}}, item["namespace"])
        for namespace in {item["namespace"] for item in found}:
            api.delete_all(kind, namespace)
    for kind in "RuntimeClass", "StorageClass", "PersistentVolume", "Node":
        api.delete_all(kind)
        for item in api.list(kind):
            api.patch(kind, item["metadata"]["name"], {"metadata": {"finalizers": []}})
    for item in api.list("PriorityClass"):
        if not item["metadata"]["name"].startswith("system-"):
            api.delete("PriorityClass", item["metadata"]["name"])
    for name in {item["metadata"]["name"] for item in api.list("Namespace")} - _SYSTEM_NAMESPACES:
        # There is no namespace controller to remove the finalizer.
        api.delete("Namespace", name)
        finalized = api.get("Namespace", name) | {"spec": {"finalizers": []}}
        api.request("PUT", f"/api/v1/namespaces/{name}/finalize", finalized)
