"""Stands in for the controllers that create pods, and the claims that go with them."""

import copy
import hashlib
import itertools
import uuid
from collections.abc import Iterator

import msgspec

from extender._manifests import SCHEDULER_NAME, Manifest
from extender._simulation import kinds
from extender._simulation.admission import Admission
from extender._simulation.cluster import Cluster
from extender._simulation.daemons import daemon_specs, pinned
from extender._simulation.devices import attach_devices
from extender._simulation.kinds import key_of
from extender._simulation.snapshot import timestamp
from extender._simulation.volumes import Volumes
from extender._simulation.workloads import (
    API_VERSIONS,
    Template,
    Workload,
    controller_of,
    workload_of,
)

_USUAL_SCHEDULERS = ("default-scheduler", SCHEDULER_NAME)
_POD_NAME, _POD_INDEX = "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"
# What was written on a pod while it was placed, and is not in its owner's template.
_PLACEMENT_MARKS = ("kube-extender/", "hami.io/vgpu-", "hami.io/bind-")


class Controllers:
    def __init__(self, cluster: Cluster, admission: Admission, volumes: Volumes) -> None:
        self._cluster, self._admission, self._volumes = cluster, admission, volumes
        self._notes = cluster.notes
        self._names: set[str] = set(cluster[kinds.POD])

    def pods(self, template: Template, *, endless: bool = False) -> Iterator[Manifest]:
        """With `endless`, the pods that would come after those that the workload has."""
        workload = template.workload
        base, claims = self._admission.pod(template), self._admission.claims(template)
        _own(base, workload)
        specs: Iterator[Manifest]
        if workload.kind == "DaemonSet":
            specs = daemon_specs(base["spec"], self._cluster[kinds.NODE].values())
        elif endless:
            base["spec"].pop("nodeName", None)
            specs = itertools.repeat(base["spec"])
        else:
            specs = itertools.repeat(
                self._with_node_name(base["spec"], workload), template.replicas
            )
        for spec, (ordinal, name) in zip(specs, self._new_names(workload, endless), strict=False):
            metadata = copy.deepcopy(base["metadata"]) | {"name": name}
            pod = {"metadata": metadata | {"creationTimestamp": timestamp()}, "spec": dict(spec)}
            if workload.kind == "StatefulSet":
                pod["metadata"]["labels"] |= {_POD_NAME: name, _POD_INDEX: str(ordinal)}
                others = [each for each in spec.get("volumes", ()) if each["name"] not in claims]
                own = [self._claim(pod, each, f"{each}-{name}", claims[each]) for each in claims]
                pod["spec"]["volumes"] = others + own
            yield self._schedulable(pod, had_run=False)

    def successor(self, pod: Manifest) -> Manifest:
        """The pod that takes the place of one that has lost its node."""
        successor = self.again(pod, had_run=True)
        successor["metadata"]["creationTimestamp"] = timestamp()
        return successor

    def again(self, pod: Manifest, *, had_run: bool = False) -> Manifest:
        """The same pod, of the same age, as if kube-scheduler had never seen it."""
        old = pod["metadata"]
        kept = "name", "namespace", "ownerReferences", "creationTimestamp"
        metadata = {field: old[field] for field in kept if field in old}
        for field in "labels", "annotations":
            entries = old.get(field, {}).items()
            metadata[field] = {k: v for k, v in entries if not k.startswith(_PLACEMENT_MARKS)}
        spec = {
            k: v for k, v in pod["spec"].items() if k not in ("nodeName", "ephemeralContainers")
        }
        if workload_of(pod).kind == "DaemonSet" and (node := pod["spec"].get("nodeName")):
            spec = pinned(spec, node)
        if "priority" not in spec:
            spec |= self._admission.priority(spec)
        return self._schedulable({"metadata": metadata, "spec": spec}, had_run=had_run)

    def free_names(self, pods: list[Manifest]) -> None:
        self._names.difference_update(map(key_of, pods))

    def _new_names(self, workload: Workload, endless: bool) -> Iterator[tuple[int, str]]:
        for ordinal in itertools.count():
            single = workload.kind == "Pod" and not (endless or ordinal)
            name = workload.name if single else f"{workload.name[:240]}-{ordinal}"
            if (key := f"{workload.namespace}/{name}") not in self._names:
                self._names.add(key)
                yield ordinal, name

    def _with_node_name(self, spec: Manifest, workload: Workload) -> Manifest:
        if (node := spec.get("nodeName")) is None:
            return spec
        if node not in self._cluster[kinds.NODE]:
            return pinned(spec, node)
        effect = "placed unchecked, as no scheduler sees them; the kubelet may still refuse them"
        self._notes.add("Pods that name their node", effect, str(workload))
        return spec

    def _schedulable(self, pod: Manifest, *, had_run: bool) -> Manifest:
        spec = pod["spec"]
        if (scheduler := spec["schedulerName"]) not in _USUAL_SCHEDULERS:
            effect = "their pods are placed by kube-scheduler under this policy instead"
            self._notes.add("Other schedulers", effect, scheduler)
        spec["schedulerName"] = SCHEDULER_NAME
        pod["metadata"]["uid"] = str(uuid.uuid4())
        pod["status"] = {"phase": "Pending"}
        self._attach_volumes(pod, had_run)
        attach_devices(self._cluster, pod)
        self._make_up_owner(pod)
        return pod

    def _attach_volumes(self, pod: Manifest, had_run: bool) -> None:
        metadata, volumes = pod["metadata"], []
        for volume in pod["spec"].get("volumes", ()):
            if template := volume.get("ephemeral", {}).get("volumeClaimTemplate"):
                name = f"{metadata['name']}-{volume['name']}-{metadata['uid'][:5]}"
                volume = self._claim(pod, volume["name"], name, template)
            if claim := volume.get("persistentVolumeClaim"):
                key = f"{metadata['namespace']}/{claim['claimName']}"
                if not self._volumes.can_judge(key, must_exist=had_run):
                    effect = "ignored, so their pods may go where the volume could not"
                    self._notes.add("Claims whose storage is missing", effect, key)
                    continue
            volumes.append(volume)
        pod["spec"]["volumes"] = volumes

    def _claim(self, pod: Manifest, volume: str, name: str, template: Manifest) -> Manifest:
        """The volume for a claim, which is created unless an earlier pod has left it."""
        metadata = {"namespace": pod["metadata"]["namespace"], "name": name}
        claim = {"metadata": metadata, "spec": dict(template["spec"])}
        if key_of(claim) not in self._cluster[kinds.CLAIM]:
            self._volumes.add_claim(claim)
        return {"name": volume, "persistentVolumeClaim": {"claimName": name}}

    def _make_up_owner(self, pod: Manifest) -> None:
        """By default, kube-scheduler spreads the pods that their owner's selector matches."""
        owner = controller_of(pod) or {}
        for kind in kinds.REPLICA_SET, kinds.STATEFUL_SET:
            if (owner.get("apiVersion"), owner.get("kind")) == (kind.api_version, kind.name):
                metadata = {"namespace": pod["metadata"]["namespace"], "name": owner["name"]}
                labels = pod["metadata"]["labels"].items()
                shared = {k: v for k, v in labels if k not in (_POD_NAME, _POD_INDEX)}
                made_up = {"metadata": metadata, "spec": {"selector": {"matchLabels": shared}}}
                if key_of(made_up) not in self._cluster[kind]:
                    self._cluster.put(kind, [made_up])


def _own(pod: Manifest, workload: Workload) -> None:
    """Add the owner and the labels that the workload's controller would."""
    kind, name, labels = workload.kind, workload.name, pod["metadata"]["labels"]
    if kind == "Pod":
        return
    revision = hashlib.sha256(msgspec.json.encode(pod)).hexdigest()[:10]
    if kind == "Deployment":
        kind, name = "ReplicaSet", f"{name}-{revision}"
        labels["pod-template-hash"] = revision
    elif kind == "Job":
        labels |= {"job-name": name, "batch.kubernetes.io/job-name": name}
    elif kind != "ReplicaSet":
        labels["controller-revision-hash"] = revision
    owner = {"apiVersion": API_VERSIONS[kind], "kind": kind, "name": name}
    pod["metadata"]["ownerReferences"] = [owner | {"uid": str(uuid.uuid4()), "controller": True}]
