"""The workloads of --add and --fill, as `helm template` prints them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from extender._manifests import Manifest
from extender._model.wire import Wire
from extender._simulation import kinds
from extender._simulation.documents import files_in, read_objects
from extender._simulation.errors import SimulationError
from extender._simulation.kinds import WORKLOADS, check_spelling, counting_kind, kind_of
from extender._simulation.snapshot import Snapshot, check_names
from extender._simulation.source import Source

MAX_PODS = 150_000  # the most that Kubernetes supports in a cluster

Origin = Literal["added", "displaced", "fill", "evicted", "moved", "waiting"]
_Count = Annotated[int, msgspec.Meta(ge=0)]


class Workload(NamedTuple):
    kind: str
    namespace: str
    name: str

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def __str__(self) -> str:
        return f"{self.kind.lower()} {self.key}"


@dataclass(frozen=True)
class Template:
    workload: Workload
    source: Source
    manifest: Manifest  # as it was written and, once applied, as the API server would store it
    replicas: int  # a DaemonSet's depend on the nodes
    live: Manifest | None = None  # the object that it was applied to

    @property
    def spec(self) -> Manifest:
        spec: Manifest = self.manifest["spec"]
        return spec

    @property
    def pod(self) -> Manifest:
        return self.manifest if self.workload.kind == "Pod" else self.spec["template"]

    @property
    def ordinals(self) -> range:
        """A StatefulSet's."""
        start = self.spec.get("ordinals", {}).get("start", 0)
        return range(start, start + self.replicas)


@dataclass(frozen=True)
class Release:
    templates: list[Template] = field(default_factory=list)
    others: list[Source] = field(default_factory=list)  # the objects that come with them


class _Metadata(Wire):
    name: str | None = None
    generate_name: str | None = None
    namespace: str | None = None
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


def read_workloads(paths: Sequence[Path], snapshot: Snapshot, namespace: str = "") -> Release:
    """What comes with them, such as claims and priority classes, joins the snapshot."""
    templates: dict[Workload, Template] = {}
    others = []
    for path in files_in(paths):
        if path.stem == "kustomization":
            remedy = f"pipe in what kubectl kustomize {path.parent} prints"
            raise SimulationError(f"{path}: it would change the manifests beside it; {remedy}")
        for source in (Source(path, manifest) for manifest in read_objects(path)):
            metadata = source.manifest.get("metadata")
            if namespace and isinstance(metadata, dict) and not metadata.get("namespace"):
                metadata["namespace"] = namespace  # dropped again from a kind that has none
            if not _is_workload(source):
                _join(source, snapshot)
                others.append(source)
                continue
            template, hooks = template_of(source), _hooks(source.manifest)
            if hooks and not any(hook.endswith(("install", "upgrade")) for hook in hooks):
                effect = "left out, as installing does not run them"
                snapshot.notes.add("Helm's test and removal hooks", effect, str(template.workload))
            else:
                templates[template.workload] = template
    if paths and not templates and not any(kind_of(each.manifest) is kinds.NODE for each in others):
        names = ", ".join(map(str, paths))
        raise SimulationError(f"{names}: there is no workload ({', '.join(WORKLOADS)}) or Node")
    check_size(list(templates.values()))
    return Release(list(templates.values()), others)


def read_filler(path: Path, snapshot: Snapshot, namespace: str = "") -> Release:
    release = read_workloads([path], snapshot, namespace)
    if (count := len(release.templates)) != 1:
        raise SimulationError(f"{path}: --fill takes one workload, and it has {count}")
    if release.templates[0].workload.kind == "DaemonSet":
        raise SimulationError(f"{path}: a DaemonSet has one pod for each node; give it to --add")
    return release


def check_size(templates: Sequence[Template]) -> None:
    if sum(template.replicas for template in templates) > MAX_PODS:
        raise SimulationError(f"the workloads have more than {MAX_PODS:,} pods")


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


def template_of(source: Source) -> Template:
    manifest, kind = source.manifest, source.manifest["kind"]
    source.check_quantities()
    try:
        shape: type[_Pod | _Controller] = _Pod if kind == "Pod" else _Controller
        metadata = msgspec.convert(manifest, shape).metadata
        if not metadata or not (name := metadata.name or metadata.generate_name):
            raise ValueError("it has no metadata.name")
        workload = Workload(kind, metadata.namespace or "default", name.rstrip("-"))
        check_names(workload.namespace, workload.name)
    except ValueError as error:
        raise source.error(str(error), str(error).partition("`$.")[2].rstrip("`")) from error
    return Template(workload, source, manifest, replicas_of(manifest))


def replicas_of(manifest: Manifest, succeeded: int = 0) -> int:
    """The pods that its controller keeps at once."""
    spec = {field: value for field, value in manifest["spec"].items() if value is not None}
    if manifest["kind"] == "Pod":
        return 1
    if manifest["kind"] != "Job":
        return int(spec.get("replicas", 1))
    at_once = 0 if spec.get("suspend") else spec.get("parallelism", 1)
    return max(0, int(min(at_once, spec.get("completions", at_once) - succeeded)))


def is_hook(manifest: Manifest) -> bool:
    """Helm deletes a hook's last object before it creates the next."""
    return bool(_hooks(manifest))


def _hooks(manifest: Manifest) -> list[str]:
    annotations = manifest["metadata"].get("annotations") or {}
    return (annotations.get("helm.sh/hook") or "").replace(",", " ").split()


def _is_workload(source: Source) -> bool:
    manifest = source.manifest
    if "." in manifest["apiVersion"]:  # another project's, such as Volcano's Job
        return False
    try:
        check_spelling(manifest, WORKLOADS)
    except ValueError as error:
        raise source.error(str(error), "kind") from error
    if (kind := WORKLOADS.get(manifest["kind"])) and kind.api_version != manifest["apiVersion"]:
        raise source.error(f"its apiVersion must be {kind.api_version}", "apiVersion")
    return kind is not None


def _join(source: Source, snapshot: Snapshot) -> None:
    manifest, kind = source.manifest, kind_of(source.manifest)
    if not (kind or counting_kind(manifest["apiVersion"], manifest["kind"])):
        effect = "left out; pods that they would create are not counted"
        snapshot.notes.add("Other kinds among the workloads", effect, manifest["kind"])
        return
    source.check_quantities()
    if kind and kind in (kinds.NODE, kinds.NAMESPACE) and source.name:
        if live := snapshot.get(kind, source.name):
            manifest = _overlaid(live, manifest)  # others have labelled it, and reported its status
        elif kind is kinds.NODE:
            snapshot.added_nodes.add(source.name)
    # Applying a claim again does not take its volume away.
    snapshot.add(manifest, source.place(), replace=kind not in (kinds.CLAIM, kinds.VOLUME))


def _overlaid(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    merged = old | {key: _overlaid(old.get(key), value) for key, value in new.items()}
    return {key: value for key, value in merged.items() if value is not None}
