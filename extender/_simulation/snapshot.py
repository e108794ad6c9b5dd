"""A cluster's objects, as they will be restored."""

import datetime
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec

from extender._manifests import Manifest
from extender._model.node import decode_node
from extender._model.pod import decode_pod
from extender._model.wire import LAST_APPLIED
from extender._scheduling.room.placeholder import LABEL as PLACEHOLDER_LABEL
from extender._simulation import kinds
from extender._simulation.documents import files_in, read_objects
from extender._simulation.errors import Notes, SimulationError
from extender._simulation.kinds import Kind, check_spelling, counting_kind, key_of, kind_of
from extender._simulation.kubelet import NODE_LOCK

RULES = "kube-extender.dev/v1", "SchedulingRule"

_MAX_OBJECT_BYTES = 3 << 19  # what etcd takes
# Half of a pod's size, and where credentials tend to be. No scheduler reads any of it.
_RUNTIME_FIELDS = (
    *("env", "envFrom", "command", "args", "lifecycle", "volumeMounts", "volumeDevices"),
    *("livenessProbe", "readinessProbe", "startupProbe"),
)
_RESIZE_FIELDS = ("name", "resources", "allocatedResources")
_SERVER_FIELDS = (
    *("resourceVersion", "selfLink", "managedFields", "finalizers"),
    "deletionGracePeriodSeconds",
)

_Segment = Annotated[str, msgspec.Meta(pattern=r"^[^/%]+$", max_length=253)]


class _Metadata(msgspec.Struct):
    name: _Segment
    namespace: _Segment | None = None
    labels: dict[str, str | None] | None = None
    annotations: dict[str, str | None] | None = None


class _Named(msgspec.Struct):
    metadata: _Metadata


class _Object(_Named):
    spec: dict[str, Any] | None = None
    status: dict[str, Any] | None = None


class Snapshot:
    """Objects are kept as JSON, at a tenth of the memory. A later one replaces an earlier."""

    def __init__(self) -> None:
        self.objects: dict[Kind, dict[str, bytes]] = {kind: {} for kind in kinds.COPIED}
        self.others: dict[tuple[str, str], dict[str, bytes]] = defaultdict(dict)  # by type and key
        self.added_nodes: set[str] = set()
        self.notes = Notes()

    @classmethod
    def read(cls, paths: Iterable[Path]) -> Self:
        snapshot = cls()
        for path in files_in(paths):
            for manifest in read_objects(path, trim):
                snapshot.add(manifest, str(path))
        if not snapshot.objects[kinds.NODE]:
            raise SimulationError(
                "the snapshot has no nodes; make one with"
                " kubectl get nodes,namespaces,priorityclasses,pods -A -o yaml"
            )
        return snapshot

    def add(self, manifest: Manifest, source: str, *, replace: bool = True) -> None:
        try:
            kind = kind_of(manifest)
            if kind is None:
                check_spelling(manifest, (each.name for each in kinds.COPIED))
            manifest = _prepared(manifest, kind)
            key, data = key_of(manifest), msgspec.json.encode(manifest)
            if kind and len(data) > _MAX_OBJECT_BYTES:
                raise ValueError("it is larger than the 1.5 MiB that a cluster stores")
            if kind in (kinds.NAMESPACE, kinds.NODE, kinds.POD):
                check_names(*key.split("/"))
            if kind is kinds.NODE and not decode_node(data).allocatable:
                raise ValueError("it has no status.allocatable")
            if kind is kinds.POD and not self._keeps_pod(data):
                self.objects[kind].pop(key, None)
                return
        except (ValueError, RecursionError) as error:
            raise SimulationError(f"{source}: {describe(manifest)}: {error}") from error
        if kind is None:
            secret = manifest["kind"] == "Secret"
            self.others[manifest["apiVersion"], manifest["kind"]][key] = b"" if secret else data
        elif replace or key not in self.objects[kind]:
            self.objects[kind][key] = data

    def get(self, kind: Kind, key: str) -> Manifest | None:
        data = self._of(kind).get(key)
        return msgspec.json.decode(data, type=Manifest) if data else None

    def all(self, *wanted: Kind) -> list[Manifest]:
        return [msgspec.json.decode(data) for kind in wanted for data in self._of(kind).values()]

    def _of(self, kind: Kind) -> dict[str, bytes]:
        return self.objects.get(kind) or self.others.get((kind.api_version, kind.name), {})

    def take_rules(self) -> list[Manifest]:
        """The SchedulingRules, which join the policy and never enter the sandbox."""
        return [msgspec.json.decode(each) for each in self.others.pop(RULES, {}).values()]

    def _keeps_pod(self, data: bytes) -> bool:
        pod = decode_pod(data)
        if not pod.images:
            raise ValueError("it has no containers")
        if pod.finished:
            self.notes.add("Finished pods", "left out, as they hold no room", pod.key)
        elif pod.terminating:
            self.notes.add("Terminating pods", "left out, so their room counts as free", pod.key)
        elif PLACEHOLDER_LABEL in pod.labels:
            self.notes.add("Placeholder pods", "left out, as they are no workload", pod.key)
        else:
            return True
        return False


def trim(mapping: Manifest) -> Manifest:
    """Drop the bulk of a dump, from any mapping in it, while it is still being read."""
    if "managedFields" in mapping:
        del mapping["managedFields"]
    elif "imageID" in mapping and "image" in mapping and "name" in mapping:
        return {field: mapping[field] for field in _RESIZE_FIELDS if field in mapping}
    # A workload's template stays whole, as any change to it replaces the pods.
    elif isinstance(spec := mapping.get("spec"), dict) and _is_pod(mapping):
        mapping["spec"] = without_runtime_fields(spec)
    return mapping


def _is_pod(mapping: Manifest) -> bool:
    """The items of a PodList do not name their kind."""
    return mapping["kind"] == "Pod" if "kind" in mapping else "status" in mapping


def without_runtime_fields(spec: Manifest) -> Manifest:
    def bare(container: Any) -> Any:
        if not isinstance(container, dict):  # the API server will object
            return container
        return {field: value for field, value in container.items() if field not in _RUNTIME_FIELDS}

    lists = "containers", "initContainers", "ephemeralContainers"
    return spec | {f: list(map(bare, spec[f])) for f in lists if isinstance(spec.get(f), list)}


def check_names(*names: str) -> None:
    for name in names:
        if not re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?", name):
            raise ValueError(
                f"{name[:80]!r} is no name: use lowercase letters, digits, '-' and '.'"
            )


def describe(manifest: Manifest) -> str:
    metadata = manifest.get("metadata")
    named = isinstance(metadata, dict) and metadata.get("name")
    return f"{manifest['kind']} {key_of(manifest)}"[:300] if named else f"a {manifest['kind']}"


def timestamp() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def new_identity() -> Manifest:
    return {"uid": str(uuid.uuid4()), "creationTimestamp": timestamp()}


def _prepared(manifest: Manifest, kind: Kind | None) -> Manifest:
    """With what the API server would have added to an object that was written by hand."""
    msgspec.convert(manifest, _Object if kind else _Named)
    metadata = {k: v for k, v in manifest["metadata"].items() if v and k not in _SERVER_FIELDS}
    if "uid" not in metadata or "creationTimestamp" not in metadata:
        metadata = new_identity() | metadata
    manifest = manifest | {"metadata": metadata}
    if kind is None:
        if counting_kind(manifest["apiVersion"], manifest["kind"]):
            metadata.setdefault("namespace", "default")
        return manifest
    annotations = metadata.get("annotations", {}).items()
    metadata["annotations"] = {k: v for k, v in annotations if k not in (LAST_APPLIED, NODE_LOCK)}
    namespace = metadata.pop("namespace", "default")
    if kind.namespaced:
        metadata["namespace"] = namespace
    if kind is kinds.POD:
        # No kubelet would confirm the end of an evicted pod.
        manifest["spec"] = (manifest.get("spec") or {}) | {"terminationGracePeriodSeconds": 0}
    elif kind is kinds.NAMESPACE:
        metadata.pop("deletionTimestamp", None)
        manifest.pop("status", None)
    return manifest
