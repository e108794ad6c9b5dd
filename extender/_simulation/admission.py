"""Passes a workload's pod and claims through the API server's defaults and validation."""

from contextlib import suppress

from extender._manifests import Manifest
from extender._simulation import kinds
from extender._simulation.cluster import Cluster, message_of
from extender._simulation.errors import SimulationError
from extender._simulation.kinds import Kind
from extender._simulation.snapshot import without_runtime_fields
from extender._simulation.workloads import API_VERSIONS, Template
from extender.sandbox import ApiError

_DRY_RUN = "?dryRun=All&fieldValidation=Ignore"
_PRIORITY_FIELDS = ("priorityClassName", "priority", "preemptionPolicy")


class Admission:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # A class that is not in the copy is still known by the pods that have it.
        self._priorities = {
            spec["priorityClassName"]: {
                field: spec[field] for field in _PRIORITY_FIELDS if field in spec
            }
            for spec in (pod["spec"] for pod in cluster[kinds.POD].values())
            if "priorityClassName" in spec and "priority" in spec
        }
        for name, each in cluster[kinds.PRIORITY_CLASS].items():
            values = name, each["value"], each["preemptionPolicy"]
            self._priorities[name] = dict(zip(_PRIORITY_FIELDS, values, strict=True))
            if each.get("globalDefault"):
                self._priorities[""] = self._priorities[name]

    def priority(self, spec: Manifest) -> Manifest:
        """The fields that the pod's PriorityClass gives it."""
        name = str(spec.get("priorityClassName") or "")
        if name in self._priorities:
            return self._priorities[name]
        if not name:
            return {"priority": 0}
        effect = "taken to have priority 0, so their pods evict nobody"
        self._cluster.notes.add("Missing priority classes", effect, name)
        return {"priorityClassName": name, "priority": 0}

    def pod(self, template: Template) -> Manifest:
        self._note_unknown_fields(template)
        given = template.pod["spec"]
        ours = {*_PRIORITY_FIELDS, "overhead", "ephemeralContainers"}
        runtime_class = str(given.get("runtimeClassName") or "")
        if runtime_class and runtime_class not in self._cluster[kinds.RUNTIME_CLASS]:
            effect = "taken to add no overhead and to select no nodes"
            self._cluster.notes.add("Missing runtime classes", effect, runtime_class)
            ours.add("runtimeClassName")
        spec = {field: value for field, value in given.items() if field not in ours}
        for field in "containers", "initContainers":
            if isinstance(containers := spec.get(field), list):  # or the API server will object
                spec[field] = [
                    without_runtime_fields(each) if isinstance(each, dict) else each
                    for each in containers
                ]
        pod = self._dry_run(kinds.POD, template.pod | {"spec": spec}, template)
        for field in _PRIORITY_FIELDS:
            pod["spec"].pop(field, None)
        pod["spec"] |= self.priority(given) | {"terminationGracePeriodSeconds": 0}
        return pod

    def claims(self, template: Template) -> dict[str, Manifest]:
        """A StatefulSet's, by the name of their volume."""
        return {
            claim["metadata"]["name"]: self._dry_run(kinds.CLAIM, claim, template)
            for claim in template.claims
        }

    def _note_unknown_fields(self, template: Template) -> None:
        """A mistyped `replicas` would otherwise pass for one pod."""
        kind, namespace, _ = template.workload
        if kind != "Pod":
            resource = Kind(kind, API_VERSIONS[kind], f"{kind.lower()}s").resource
            sent = template.manifest | {"metadata": {"generateName": "simulated-"}}
            with suppress(ApiError):  # what is wrong with its pod is reported with the pod
                kept = self._cluster.api.request("POST", resource.path(namespace) + _DRY_RUN, sent)
                kept["spec"]["template"] = sent["spec"]["template"]
                self._cluster.note_unknown_fields(kind, sent, kept)

    def _dry_run(self, kind: Kind, manifest: Manifest, template: Template) -> Manifest:
        namespace = template.workload.namespace
        metadata = manifest["metadata"] | {"name": "", "generateName": "simulated-"}
        try:
            path = kind.resource.path(namespace) + _DRY_RUN
            admitted = self._cluster.api.request("POST", path, manifest | {"metadata": metadata})
        except ApiError as error:
            problem = message_of(error).split(" is invalid: ")[-1]
            raise SimulationError(f"{template.source}: {template.workload}: {problem}") from error
        self._cluster.note_unknown_fields(kind.name, manifest, admitted)
        kept = {field: admitted["metadata"].get(field, {}) for field in ("labels", "annotations")}
        return {"metadata": {"namespace": namespace, **kept}, "spec": admitted["spec"]}
