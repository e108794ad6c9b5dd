"""Stands in for the controller of ResourceClaims."""

from collections.abc import Iterable

from extender._manifests import Manifest
from extender._simulation.cluster import Cluster
from extender._simulation.kinds import DEVICE_CLAIM, DEVICE_CLASS, DEVICE_SLICE, DEVICE_TEMPLATE


def attach_devices(cluster: Cluster, pod: Manifest) -> None:
    """Create the pod's claims from their templates, and have it name them."""
    metadata, named = pod["metadata"], []
    for entry in pod["spec"].pop("resourceClaims", ()):
        template = entry.get("resourceClaimTemplateName")
        known = cluster[DEVICE_TEMPLATE if template else DEVICE_CLAIM]
        key = f"{metadata['namespace']}/{template or entry.get('resourceClaimName')}"
        if not (key in known and cluster[DEVICE_SLICE] and cluster[DEVICE_CLASS]):
            effect = "ignored, so their pods may go where there is no device"
            cluster.notes.add("Claims whose devices are missing", effect, key)
        elif template:
            name = f"{metadata['name'][:180]}-{entry['name']}-{metadata['uid'][:5]}"
            identity = {"namespace": metadata["namespace"], "name": name}
            cluster.put(DEVICE_CLAIM, [{"metadata": identity, "spec": known[key]["spec"]["spec"]}])
            named.append({"name": entry["name"], "resourceClaimName": name})
        else:
            named.append(entry)
    if named:
        pod["spec"]["resourceClaims"] = named


def release_devices(cluster: Cluster, gone: Iterable[Manifest]) -> None:
    """A claim gives its devices back with the last pod that it was reserved for."""
    uids = {pod["metadata"]["uid"] for pod in gone if "resourceClaims" in pod["spec"]}
    changed = []
    for claim in cluster[DEVICE_CLAIM].values() if uids else ():
        users = claim.get("status", {}).get("reservedFor", [])
        if (staying := [user for user in users if user["uid"] not in uids]) != users:
            status = claim["status"] | {"reservedFor": staying} if staying else {}
            changed.append(claim | {"status": status})
    cluster.put(DEVICE_CLAIM, changed)
