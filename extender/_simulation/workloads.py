"""The workloads of --add and --fill, as `helm template` prints them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from extender._manifests import Manifest
from extender._model.wire import Wire
from extender._simulation import kinds
from extender._simulation.documents import read_objects
from extender._simulation.errors import SimulationError
from extender._simulation.kinds import check_spelling, kind_of
from extender._simulation.snapshot import Snapshot, check_names, describe

MAX_PODS = 150_000  # the most that Kubernetes supports in a cluster

_APPS = dict.fromkeys(("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet"), "apps/v1")
API_VERSIONS = {"Pod": "v1", "Job": "batch/v1", **_APPS}

Origin = Literal["added", "displaced", "fill", "evicted", "waiting"]
_Count = Annotated[int, msgspec.Meta(ge=0)]


class Workload(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind.lower()} {self.namespace}/{self.name}"


@dataclass(frozen=True)
class Template:
    workload: Workload
    source: Path
    manifest: Manifest
    pod: Manifest
    replicas: int  # a DaemonSet's depend on the nodes
    claims: list[Manifest]


class _Metadata(Wire):
    name: str | None = None
    generate_name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    labels: dict[str, str | None] | None = None
    annotations: dict[str, str | None] | None = None


class _Pod(Wire):
    spec: dict[str, Any]
    metadata: _Metadata | None = None


class _Spec(Wire):
    template: _Pod
    replicas: _Count | None = None
    parallelism: _Count | None = None
    completions: _Count | None = None
    suspend: bool | None = None
    volume_claim_templates: list[_Pod] | None = None


class _Controller(Wire):
    spec: _Spec
    metadata: _Metadata | None = None


def read_workloads(paths: Sequence[Path], snapshot: Snapshot) -> list[Template]:
    """What comes with them, such as claims and priority classes, joins the snapshot."""
    templates: dict[Workload, Template] = {}
    for path in paths:
        for manifest in read_objects(path):
            kind = kind_of(manifest)
            if _is_workload(manifest, path):
                if template := _template(manifest, path, snapshot):
                    templates[template.workload] = template
            elif kind and kind is not kinds.NODE:
                # Applying a claim again does not take its volume away.
                snapshot.add(manifest, str(path), replace=kind not in (kinds.CLAIM, kinds.VOLUME))
            else:
                effect = "left out; pods that they would create are not counted"
                snapshot.notes.add("Other kinds among the workloads", effect, manifest["kind"])
    if paths and not templates:
        names = ", ".join(map(str, paths))
        raise SimulationError(f"{names}: there is no workload ({', '.join(API_VERSIONS)})")
    if sum(template.replicas for template in templates.values()) > MAX_PODS:
        raise SimulationError(f"the workloads have more than {MAX_PODS:,} pods")
    return list(templates.values())


def read_filler(path: Path, snapshot: Snapshot) -> Template:
    templates = read_workloads([path], snapshot)
    if len(templates) != 1:
        raise SimulationError(f"{path}: --fill takes one workload, and it has {len(templates)}")
    if templates[0].workload.kind == "DaemonSet":
        raise SimulationError(f"{path}: a DaemonSet has one pod for each node; give it to --add")
    return templates[0]


def workload_of(pod: Manifest) -> Workload:
    """What a person would call the pod's owner, found without the owners themselves."""
    metadata = pod["metadata"]
    if (owner := controller_of(pod)) is None:
        return Workload("Pod", metadata["namespace"], metadata["name"])
    revision = f"-{metadata.get('labels', {}).get('pod-template-hash')}"
    if owner["kind"] == "ReplicaSet" and owner["name"].endswith(revision):
        return Workload("Deployment", metadata["namespace"], owner["name"].removesuffix(revision))
    return Workload(owner["kind"], metadata["namespace"], owner["name"])


def controller_of(pod: Manifest) -> Manifest | None:
    owners = pod["metadata"].get("ownerReferences", ())
    return next((owner for owner in owners if owner.get("controller")), None)


def _is_workload(manifest: Manifest, path: Path) -> bool:
    if "." in manifest["apiVersion"]:  # another project's, such as Volcano's Job
        return False
    try:
        check_spelling(manifest, API_VERSIONS)
        if (expected := API_VERSIONS.get(manifest["kind"])) not in (None, manifest["apiVersion"]):
            raise ValueError(f"its apiVersion must be {expected}")
    except ValueError as error:
        raise SimulationError(f"{path}: {describe(manifest)}: {error}") from error
    return expected is not None


def _template(manifest: Manifest, path: Path, snapshot: Snapshot) -> Template | None:
    kind = manifest["kind"]
    try:
        if kind == "Pod":
            pod = msgspec.convert(manifest, _Pod)
            metadata, spec = pod.metadata, _Spec(pod)
        else:
            controller = msgspec.convert(manifest, _Controller)
            metadata, spec = controller.metadata, controller.spec
        if not metadata or not (name := metadata.name or metadata.generate_name):
            raise ValueError("it has no metadata.name")
        workload = Workload(kind, metadata.namespace or "default", name.rstrip("-"))
        check_names(workload.namespace, workload.name)
    except ValueError as error:
        raise SimulationError(f"{path}: {describe(manifest)}: {error}") from error
    hooks = ((metadata.annotations or {}).get("helm.sh/hook") or "").split(",")
    if hooks != [""] and not any(hook.strip().endswith(("install", "upgrade")) for hook in hooks):
        effect = "left out, as installing does not run them"
        snapshot.notes.add("Helm's test and removal hooks", effect, str(workload))
        return None
    if metadata.uid and kind == "Pod":  # printed from a cluster, with the node it was given there
        spec.template.spec = {k: v for k, v in spec.template.spec.items() if k != "nodeName"}
    claims = [_manifest(claim) for claim in spec.volume_claim_templates or ()]
    return Template(
        workload, path, manifest, _manifest(spec.template), _replicas(kind, spec), claims
    )


def _manifest(template: _Pod) -> Manifest:
    metadata = template.metadata or _Metadata()
    labels, annotations = metadata.labels or {}, metadata.annotations or {}
    kept = {"name": metadata.name or "", "labels": labels, "annotations": annotations}
    return {"metadata": kept, "spec": template.spec}


def _replicas(kind: str, spec: _Spec) -> int:
    if kind != "Job":
        return 1 if spec.replicas is None else spec.replicas
    at_once = 1 if spec.parallelism is None else spec.parallelism
    if spec.suspend:
        return 0
    return at_once if spec.completions is None else min(at_once, spec.completions)
