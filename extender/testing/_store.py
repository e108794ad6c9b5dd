"""Keeps manifests, and fills in what the API server would."""

import copy
import itertools
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from extender._manifests import Manifest

Key = tuple[str, str, str]  # kind, namespace and name


class Store:
    def __init__(self, now: Callable[[], float]) -> None:
        self.objects: dict[Key, Manifest] = {}
        self._now = now
        self._serial = itertools.count(1)

    def get(self, kind: str, name: str, namespace: str) -> Manifest:
        found = self.objects.get((kind, namespace, name)) or self.objects.get((kind, "", name))
        if found is None:
            raise LookupError(f"the cluster has no {kind} named {name!r}")
        return found

    def timestamp(self, seconds_ahead: float = 0) -> str:
        return datetime.fromtimestamp(self._now() + seconds_ahead, UTC).isoformat()

    def complete(self, manifest: Mapping[str, Any]) -> Manifest:
        """A copy to store. It inherits what an update cannot change, unless its UID is new."""
        new = copy.deepcopy(dict(manifest))
        metadata, old = new["metadata"], self.objects.get(key_of(new), {})
        if old and metadata.get("uid", old["metadata"]["uid"]) != old["metadata"]["uid"]:
            old = {}
        version = metadata["resourceVersion"] = str(next(self._serial))
        for field, first in ("uid", f"uid-{version}"), ("creationTimestamp", self.timestamp()):
            metadata.setdefault(field, old["metadata"][field] if old else first)
        if new["kind"] == "Pod":
            self._complete_pod(new, old)
        return new

    def _complete_pod(self, pod: Manifest, old: Manifest) -> None:
        pod["metadata"].setdefault("namespace", "default")
        spec = pod.setdefault("spec", {})
        for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
            resources = container.setdefault("resources", {})
            resources["requests"] = resources.get("limits", {}) | resources.get("requests", {})
        if bound_to := old.get("spec", {}).get("nodeName"):
            spec["nodeName"] = bound_to
        if "status" in old:
            pod.setdefault("status", old["status"])


def key_of(manifest: Mapping[str, Any]) -> Key:
    kind, metadata = manifest["kind"], manifest["metadata"]
    return kind, metadata.get("namespace", "default" if kind == "Pod" else ""), metadata["name"]


def merged(target: Any, patch: Any) -> Any:
    """Apply a JSON merge patch."""
    if not isinstance(patch, Mapping):
        return patch
    base = target if isinstance(target, dict) else {}
    changed = {key: merged(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in (base | changed).items() if value is not None}


def with_condition(pod: Manifest, kind: str, status: bool, timestamp: str) -> Any:
    others = [each for each in pod.get("status", {}).get("conditions", ()) if each["type"] != kind]
    condition = {"type": kind, "status": str(status), "lastTransitionTime": timestamp}
    return merged(pod, {"status": {"conditions": [*others, condition]}})
