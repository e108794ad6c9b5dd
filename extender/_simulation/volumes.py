"""Stands in for the volume controller and for provisioners.

The real controller is not run: it deletes a released hostPath volume from the machine that it is
on, and a dump must not be able to ask for that.
"""

from collections import defaultdict
from decimal import Decimal

from extender._manifests import Manifest
from extender._model.quantity import parse_quantity
from extender._simulation import kinds
from extender._simulation.budgets import selector_of
from extender._simulation.cluster import Cluster
from extender._simulation.kinds import key_of

ZONE = "topology.kubernetes.io/zone"

_BOUND = "pv.kubernetes.io/bind-completed"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


class Volumes:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._claims, self._volumes = cluster[kinds.CLAIM], cluster[kinds.VOLUME]
        self._classes = cluster[kinds.STORAGE_CLASS]
        self._knows_storage = bool(self._classes or self._volumes)
        self._topology: dict[str, set[str]] = defaultdict(set)  # by class, as its volumes show
        for volume in self._volumes.values():
            required = volume["spec"].get("nodeAffinity", {}).get("required", {})
            for term in required.get("nodeSelectorTerms") or ():
                keys = (each["key"] for each in term.get("matchExpressions", ()))
                self._topology[volume["spec"].get("storageClassName", "")].update(keys)

    def adopt(self) -> None:
        """Bring the copied claims and volumes to where the controller would have them."""
        cluster = self._cluster
        if not cluster[kinds.CAPACITY]:
            drivers = [
                d for d in cluster[kinds.CSI_DRIVER].values() if d["spec"]["storageCapacity"]
            ]
            effect = "taken to have room for any volume, as their CSIStorageCapacity is missing"
            cluster.notes.add("Storage drivers", effect, *map(key_of, drivers))
            cluster.delete(kinds.CSI_DRIVER, drivers)
        new = [v for v in self._volumes.values() if v["status"].get("phase") == "Pending"]
        cluster.put(kinds.VOLUME, [volume | {"status": {"phase": "Available"}} for volume in new])
        for claim in list(self._claims.values()):
            if _BOUND not in claim["metadata"].get("annotations", {}):
                self.add_claim(claim)

    def add_claim(self, claim: Manifest) -> None:
        spec = claim["spec"]
        claim["metadata"].get("annotations", {}).pop(_SELECTED_NODE, None)
        if "storageClassName" not in spec and (default := self._default_class()):
            spec["storageClassName"] = default
        self._cluster.put(kinds.CLAIM, [claim])
        storage_class = self._class_of(claim)
        if "volumeName" in spec:
            if volume := self._volumes.get(spec["volumeName"]):
                self._bind(claim, volume)
        elif storage_class.get("volumeBindingMode") != "WaitForFirstConsumer":
            fitting = (volume for volume in self._volumes.values() if _fits(volume, claim))
            if volume := min(fitting, key=_capacity, default=None):
                self._bind(claim, volume)
            elif storage_class.get("provisioner", _NO_PROVISIONER) != _NO_PROVISIONER:
                effect = (
                    "made reachable from every zone that their class allows; a real one is in one"
                )
                self._cluster.notes.add("Volumes of Immediate classes", effect, key_of(claim))
                self._provision(claim, _allowed_terms(storage_class))

    def can_judge(self, key: str, *, must_exist: bool) -> bool:
        """Whether the copy says enough about a claim. If not, it must not hold a pod back."""
        if (claim := self._claims.get(key)) is None:
            return self._knows_storage and not must_exist
        if volume := claim["spec"].get("volumeName"):
            return volume in self._volumes
        return self._knows_storage

    def on_claim(self, claim: Manifest) -> None:
        """kube-scheduler has chosen a node for a volume that is yet to be provisioned."""
        node = claim["metadata"].get("annotations", {}).get(_SELECTED_NODE)
        if node in self._cluster[kinds.NODE] and self._is_unbound(key_of(claim)):
            labels = self._cluster[kinds.NODE][node]["metadata"].get("labels", {})
            here = [
                {"key": key, "operator": "In", "values": [labels[key]]}
                for key in self._topology_keys(claim, node)
                if key in labels
            ]
            self._provision(claim, [{"matchExpressions": here}] if here else [])

    def on_volume(self, volume: Manifest) -> None:
        """kube-scheduler has chosen an existing volume for a claim."""
        reference = volume["spec"].get("claimRef", {})
        key = f"{reference.get('namespace')}/{reference.get('name')}"
        if self._is_unbound(key) and reference.get("uid") == self._claims[key]["metadata"]["uid"]:
            self._bind(self._claims[key], volume)

    def _is_unbound(self, key: str) -> bool:
        return key in self._claims and "volumeName" not in self._claims[key]["spec"]

    def _class_of(self, claim: Manifest) -> Manifest:
        return self._classes.get(claim["spec"].get("storageClassName", ""), {})

    def _default_class(self) -> str | None:
        defaults = [
            (each["metadata"]["creationTimestamp"], name)
            for name, each in self._classes.items()
            if each["metadata"].get("annotations", {}).get(_DEFAULT_CLASS) == "true"
        ]
        return max(defaults)[1] if defaults else None

    def _topology_keys(self, claim: Manifest, node: str) -> list[str]:
        storage_class = self._class_of(claim)
        csi_node = self._cluster[kinds.CSI_NODE].get(node, {})
        for driver in csi_node.get("spec", {}).get("drivers") or ():
            if driver["name"] == storage_class["provisioner"]:
                return list(driver.get("topologyKeys") or ())
        if keys := self._topology.get(key_of(storage_class)):
            return sorted(keys)
        effect = "their new volumes are taken to be reachable within one zone"
        self._cluster.notes.add("Storage classes of unknown reach", effect, key_of(storage_class))
        return [ZONE]

    def _provision(self, claim: Manifest, terms: list[Manifest]) -> None:
        name, storage_class = f"pvc-{claim['metadata']['uid']}", self._class_of(claim)
        spec = {
            "capacity": claim["spec"]["resources"].get("requests", {}),
            "accessModes": claim["spec"].get("accessModes"),
            "storageClassName": key_of(storage_class),
            "csi": {"driver": storage_class["provisioner"], "volumeHandle": name},
        }
        if terms:
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        self._bind(claim, {"metadata": {"name": name}, "spec": spec})

    def _bind(self, claim: Manifest, volume: Manifest) -> None:
        metadata, bound = claim["metadata"], {"phase": "Bound"}
        reference = {field: metadata[field] for field in ("namespace", "name", "uid")}
        volume = volume | {"spec": volume["spec"] | {"claimRef": reference}, "status": bound}
        self._cluster.put(kinds.VOLUME, [volume])
        annotations = metadata.get("annotations", {}) | {_BOUND: "yes"}
        claim = {
            "metadata": metadata | {"annotations": annotations},
            "spec": claim["spec"] | {"volumeName": key_of(volume)},
            "status": bound,
        }
        self._cluster.put(kinds.CLAIM, [claim])


def _capacity(volume: Manifest) -> Decimal:
    return parse_quantity(volume["spec"].get("capacity", {}).get("storage", 0))


def _fits(volume: Manifest, claim: Manifest) -> bool:
    has, wants, metadata = volume["spec"], claim["spec"], claim["metadata"]
    if reference := has.get("claimRef"):
        reserved = {"namespace": metadata["namespace"], "name": metadata["name"]}
        unused = reference.get("uid", metadata["uid"]) == metadata["uid"]
        return bool(unused and reserved.items() <= reference.items())
    selector = selector_of(wants)
    return (
        has.get("storageClassName", "") == wants.get("storageClassName", "")
        and has.get("volumeMode") == wants.get("volumeMode")
        and set(has.get("accessModes", ())) >= set(wants.get("accessModes", ()))
        and _capacity(volume)
        >= parse_quantity(wants["resources"].get("requests", {}).get("storage", 0))
        and (selector is None or selector.matches(volume["metadata"].get("labels", {})))
    )


def _allowed_terms(storage_class: Manifest) -> list[Manifest]:
    return [
        {
            "matchExpressions": [
                e | {"operator": "In"} for e in term.get("matchLabelExpressions", ())
            ]
        }
        for term in storage_class.get("allowedTopologies", ())
    ]
