"""Late-binding volumes, and a provisioner for them. The binder is kube-controller-manager's own."""

import threading
from contextlib import contextmanager, suppress

from extender.sandbox import ApiError

ZONE = "topology.kubernetes.io/zone"
SELECTED = "volume.kubernetes.io/selected-node"
CONTROLLERS = ["persistentvolume-binder", "ephemeral-volume"]
_CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def storage_class(name, provisioner="example.com/disks"):
    mode = {"volumeBindingMode": "WaitForFirstConsumer", "provisioner": provisioner}
    return {"kind": "StorageClass", "metadata": {"name": name}, **mode}


def claim(name, storage="provisioned", **annotations):
    metadata = {"name": name, "annotations": annotations}
    spec = {**_CLAIM, "storageClassName": storage}
    return {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def mounting(name):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


def ephemeral(storage="provisioned"):
    template = {"spec": {**_CLAIM, "storageClassName": storage}}
    return [{"name": "data", "ephemeral": {"volumeClaimTemplate": template}}]


def volume(name, key, value, storage="static", **spec):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    return {
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": storage,
            "local": {"path": "/data"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            **spec,
        },
    }


def selected_node(api, name):
    return api.get("PersistentVolumeClaim", name)["metadata"].get("annotations", {}).get(SELECTED)


def provision(api):
    """Make a volume, in the zone of the chosen node, for each claim that has none."""
    zones = {
        each["metadata"]["name"]: each["metadata"]["labels"][ZONE] for each in api.list("Node")
    }
    for each in api.list("PersistentVolumeClaim"):
        metadata, spec = each["metadata"], each["spec"]
        if (node := metadata.get("annotations", {}).get(SELECTED)) and "volumeName" not in spec:
            reference = {key: metadata[key] for key in ("namespace", "name", "uid")}
            made = volume(
                f"pv-{metadata['uid']}",
                ZONE,
                zones[node],
                spec["storageClassName"],
                claimRef=reference,
            )
            with suppress(ApiError):  # it exists, and is about to be bound
                api.create(made)


@contextmanager
def provisioner(api):
    stop = threading.Event()

    def work():
        while not stop.wait(0.2):
            provision(api)

    (thread := threading.Thread(target=work)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
