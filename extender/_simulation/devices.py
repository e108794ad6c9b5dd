"""Stands in for the controller of ResourceClaims."""

import itertools
import subprocess
from collections.abc import Iterable

import msgspec

from extender._manifests import Manifest
from extender._simulation.cluster import Cluster
from extender._simulation.kinds import (
    DEVICE_CLAIM,
    DEVICE_CLASS,
    DEVICE_SLICE,
    DEVICE_TEMPLATE,
    POD,
)
from extender._simulation.snapshot import Snapshot
from extender.sandbox._binaries import find_binaries

_IMPLICIT_NAME = b'"deviceclass.resource.kubernetes.io/'
_OFF_BY_DEFAULT = "v1.34.", "v1.35."


def device_flags(snapshot: Snapshot, added: Iterable[Manifest]) -> list[str]:
    """The feature gate of a cluster whose DeviceClasses serve extended resources."""
    classes = snapshot.all(DEVICE_CLASS)
    pods = itertools.chain(snapshot.objects[POD].values(), map(msgspec.json.encode, added))
    named = any((each.get("spec") or {}).get("extendedResourceName") for each in classes)
    if not (named or (classes and any(_IMPLICIT_NAME in each for each in pods))):
        return []
    program = find_binaries(None) / "kube-apiserver"
    version = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    is_off = any(each in version.stdout for each in _OFF_BY_DEFAULT)
    return ["--feature-gates=DRAExtendedResource=true"] * is_off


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
    uids = {pod["metadata"]["uid"] for pod in gone}
    changed = []
    for claim in cluster[DEVICE_CLAIM].values() if uids else ():
        users = claim.get("status", {}).get("reservedFor", [])
        if (staying := [user for user in users if user["uid"] not in uids]) != users:
            status = claim["status"] | {"reservedFor": staying} if staying else {}
            changed.append(claim | {"status": status})
    cluster.put(DEVICE_CLAIM, changed)
