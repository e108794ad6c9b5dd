"""Stands in for the controllers that create pods, and the claims that go with them."""

import hashlib
import itertools
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import msgspec

from extender._manifests import SCHEDULER_NAME, Manifest
from extender._scheduling.room.moves.movable import MOVABLE
from extender._simulation import kinds
from extender._simulation.admission import Admission, Refusal
from extender._simulation.cluster import Cluster
from extender._simulation.daemons import (
    daemon_nodes,
    node_of_daemon,
    pinned,
    with_daemon_tolerations,
)
from extender._simulation.devices import attach_devices
from extender._simulation.kinds import key_of
from extender._simulation.quotas import Quotas
from extender._simulation.rollout import REVISION_LABELS
from extender._simulation.snapshot import timestamp
from extender._simulation.volumes import Volumes
from extender._simulation.workloads import MAX_PODS, Template, Workload, controller_of, workload_of

_ROUTE = "kube-extender/scheduler"  # the label by which the chart routes a namespace's pods
_POD_NAME, _POD_INDEX = "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"
_JOB_INDEX = "batch.kubernetes.io/job-completion-index"
_OWN_LABELS = _POD_NAME, _POD_INDEX, _JOB_INDEX
# What was written on a pod while it was placed, and is not in its owner's template.
_PLACEMENT_MARKS = ("kube-extender/", "hami.io/vgpu-", "hami.io/bind-")
_OWNERS = {
    (kind.api_version, kind.name): kind
    for kind in (kinds.REPLICA_SET, kinds.STATEFUL_SET, kinds.REPLICATION_CONTROLLER)
}


class Controllers:
    def __init__(
        self, cluster: Cluster, admission: Admission, volumes: Volumes, quotas: Quotas
    ) -> None:
        self._cluster, self._admission, self._volumes = cluster, admission, volumes
        self._quotas, self._notes = quotas, cluster.notes
        self._names: set[str] = set(cluster[kinds.POD])
        self._owner_uids: dict[tuple[str, kinds.Kind], str] = {}

    def pods(
        self, template: Template, beside: Sequence[Manifest] = (), *, revision: str = ""
    ) -> Iterator[Manifest | Refusal]:
        """Those that the workload lacks `beside` the ones that stay."""
        workload = template.workload
        if workload.kind == "DaemonSet":
            taken = set(map(node_of_daemon, beside))
            return self.daemons(template, self._cluster[kinds.NODE].keys() - taken, revision)
        if workload.kind == "StatefulSet":
            taken = {pod["metadata"]["name"] for pod in beside}
            named = ((n, f"{workload.name}-{n}") for n in template.ordinals)
            names = iter([(n, name) for n, name in named if name not in taken])
            return self._create(template, self._reserve(workload, names), revision)
        names = self._new_names(workload, bare=workload.kind == "Pod")
        missing = itertools.islice(names, template.replicas - len(beside))
        return self._create(template, missing, revision)

    def daemons(
        self, template: Template, among: Collection[str], revision: str = ""
    ) -> Iterator[Manifest | Refusal]:
        nodes = [self._cluster[kinds.NODE][name] for name in sorted(among)]
        chosen = daemon_nodes(template.pod["spec"], nodes)
        names = itertools.islice(self._new_names(template.workload), len(chosen))
        return self._create(template, names, revision, lambda spec: pinned(spec, chosen.pop()))

    def more_pods(self, template: Template) -> Iterator[Manifest | Refusal]:
        """Without end, the pods that would come after those that the workload has."""
        return self._create(template, self._new_names(template.workload), "", _without_node)

    def _create(
        self,
        template: Template,
        names: Iterable[tuple[int, str]],
        revision: str,
        aim: Callable[[Manifest], Manifest] | None = None,
    ) -> Iterator[Manifest | Refusal]:
        workload = template.workload
        given, owners = _owned(template, revision)
        claims = template.spec.get("volumeClaimTemplates", ())
        # The API server turns the labels that matchLabelKeys names into selectors.
        constraints = repr(
            [given["spec"].get(f) for f in ("affinity", "topologySpreadConstraints")]
        )
        is_each_unlike = any(key in constraints for key in _OWN_LABELS)
        admitted = None
        for ordinal, name in names:
            own = _own_metadata(template, ordinal, name)
            if admitted is None or is_each_unlike:
                admitted = self._admission.pod(_with_metadata(given, own), template)
            if isinstance(admitted, Refusal):
                yield admitted
                continue
            pod = _with_metadata(admitted, own)
            pod["metadata"] |= {"name": name, "creationTimestamp": timestamp(), **owners}
            spec = pod["spec"]
            pod["spec"] = dict(aim(spec) if aim else self._with_node_name(spec, workload))
            if refusal := self._quotas.charge(pod):
                yield refusal
                continue
            volumes = {each["name"]: each for each in spec.get("volumes", ())}
            for claim in claims:
                volume = claim["metadata"]["name"]
                volumes[volume] = self._claim(pod, volume, f"{volume}-{name}", claim)
            pod["spec"]["volumes"] = list(volumes.values())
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
            metadata[field] = {
                k: v for k, v in entries if k == MOVABLE or not k.startswith(_PLACEMENT_MARKS)
            }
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

    def _new_names(self, workload: Workload, *, bare: bool = False) -> Iterator[tuple[int, str]]:
        numbered = ((n, f"{workload.name[:240]}-{n}") for n in itertools.count())
        return self._reserve(workload, itertools.chain([(0, workload.name)] * bare, numbered))

    def _reserve(
        self, workload: Workload, names: Iterable[tuple[int, str]]
    ) -> Iterator[tuple[int, str]]:
        for ordinal, name in names:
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
        self._note_scheduler(pod)
        spec["schedulerName"] = SCHEDULER_NAME
        pod["metadata"]["uid"] = str(uuid.uuid4())
        pod["status"] = {"phase": "Pending"}
        self._attach_volumes(pod, had_run)
        attach_devices(self._cluster, pod)
        self.make_up_owners([pod])
        return pod

    def _note_scheduler(self, pod: Manifest) -> None:
        scheduler, name = pod["spec"]["schedulerName"], pod["metadata"]["namespace"]
        if scheduler == "default-scheduler":
            labels = self._cluster[kinds.NAMESPACE][name]["metadata"].get("labels", {})
            if _ROUTE not in labels or name == "kube-system":
                effect = (
                    "placed under the policy here, but in the cluster it would not touch them"
                    " unless they are routed to it, or the default scheduler calls the extender"
                )
                self._notes.add("Workloads that name no scheduler", effect, str(workload_of(pod)))
        elif scheduler != SCHEDULER_NAME:
            effect = "their pods are placed by kube-scheduler under this policy instead"
            self._notes.add("Other schedulers", effect, scheduler)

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

    def make_up_owners(self, pods: Iterable[Manifest]) -> None:
        """kube-scheduler spreads pods by their owner's selector, and the extender asks the owner
        before it moves one. Each pod is given the UID under which its owner was first seen.
        """
        new: dict[kinds.Kind, list[Manifest]] = defaultdict(list)
        for pod in pods:
            owner, namespace = controller_of(pod) or {}, pod["metadata"]["namespace"]
            if kind := _OWNERS.get((owner.get("apiVersion", ""), owner.get("kind", ""))):
                if (key := f"{namespace}/{owner['name']}", kind) not in self._owner_uids:
                    known = self._cluster[kind].get(key, {})
                    new[kind].append(_made_up_owner(pod, owner, known.get("spec", {})))
                owner["uid"] = self._owner_uids.setdefault((key, kind), owner["uid"])
        for kind, owners in new.items():
            self._cluster.put(kind, owners)


def _made_up_owner(pod: Manifest, reference: Manifest, known_spec: Manifest) -> Manifest:
    """It never scales down, and of a Deployment's two, that of the younger pod is the newer."""
    own = pod["metadata"]
    shared = {k: v for k, v in own.get("labels", {}).items() if k not in _OWN_LABELS}
    selector = shared if reference["apiVersion"] == "v1" else {"matchLabels": shared}
    revision = "".join(filter(str.isdecimal, own["creationTimestamp"]))
    metadata = {
        "namespace": own["namespace"],
        "name": reference["name"],
        "uid": reference["uid"],
        "annotations": {"deployment.kubernetes.io/revision": revision},
    }
    spec = {"selector": selector, **known_spec, "replicas": MAX_PODS}
    return {"metadata": metadata, "spec": spec}


def _owned(template: Template, revision: str) -> tuple[Manifest, Manifest]:
    """The pod that the workload's controller would send, and the metadata that names its owner."""
    kind, _, name = template.workload
    pod = _with_metadata(template.pod, {})
    if kind == "Pod":
        return pod, {}
    labels = pod["metadata"]["labels"]
    revision = revision or hashlib.sha256(msgspec.json.encode(pod)).hexdigest()[:10]
    if kind in REVISION_LABELS:
        labels[REVISION_LABELS[kind]] = revision
    if kind == "Deployment":
        kind, name = "ReplicaSet", f"{name}-{revision}"
    elif kind == "DaemonSet":
        annotations = template.manifest["metadata"].get("annotations", {})
        generation = annotations.get("deprecated.daemonset.template.generation", "1")
        labels["pod-template-generation"] = generation
        pod["spec"] = with_daemon_tolerations(pod["spec"])
    owner = {"apiVersion": kinds.WORKLOADS[kind].api_version, "kind": kind, "name": name}
    uid = template.manifest["metadata"].get("uid") or str(uuid.uuid4())
    return pod, {"ownerReferences": [owner | {"uid": uid, "controller": True}]}


def _own_metadata(template: Template, ordinal: int, name: str) -> Manifest:
    """What tells a pod from the others of its workload."""
    if template.workload.kind == "StatefulSet":
        return {"labels": {_POD_NAME: name, _POD_INDEX: str(ordinal)}}
    if template.spec.get("completionMode") == "Indexed":
        return {field: {_JOB_INDEX: str(ordinal)} for field in ("labels", "annotations")}
    return {}


def _with_metadata(pod: Manifest, more: Manifest) -> Manifest:
    metadata = dict(pod.get("metadata") or {})
    for field in "labels", "annotations":
        metadata[field] = {**(metadata.get(field) or {}), **more.get(field, {})}
    return {"metadata": metadata, "spec": pod["spec"]}


def _without_node(spec: Manifest) -> Manifest:
    return {field: value for field, value in spec.items() if field != "nodeName"}
