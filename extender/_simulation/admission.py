"""Passes a workload's pod through the API server's defaults, admission and validation."""

import re
from typing import NamedTuple

from extender._manifests import Manifest
from extender._simulation import kinds
from extender._simulation.cluster import Cluster, message_of
from extender._simulation.snapshot import Snapshot, without_runtime_fields
from extender._simulation.workloads import Template
from extender.sandbox import ApiError

_DRY_RUN = "?dryRun=All&fieldValidation=Ignore"
_PRIORITY_FIELDS = ("priorityClassName", "priority", "preemptionPolicy")
_NO_CLASS = {"priority": 0, "preemptionPolicy": "PreemptLowerPriority"}


class Refusal(NamedTuple):
    """In the place of a pod that the API server would not let its controller create."""

    reason: str


class Admission:
    def __init__(self, cluster: Cluster, snapshot: Snapshot) -> None:
        self._cluster = cluster
        # Every cluster has this class, so a copy with it has them all.
        self._has_every_class = "system-node-critical" in snapshot.objects[kinds.PRIORITY_CLASS]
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
            return _NO_CLASS
        effect = "taken to have priority 0, so their pods evict nobody"
        self._cluster.notes.add("Missing priority classes", effect, name)
        return {"priorityClassName": name, "priority": 0}

    def pod(self, given: Manifest, template: Template) -> Manifest | Refusal:
        spec = given["spec"]
        # It was admitted before, and printed with the node that it was given then.
        printed = template.workload.kind == "Pod" and "uid" in template.source.manifest["metadata"]
        if not printed and (refusal := self._check_priority(spec)):
            return refusal
        ours = {*_PRIORITY_FIELDS, "ephemeralContainers", *["nodeName", "overhead"] * printed}
        runtime_class = str(spec.get("runtimeClassName") or "")
        if runtime_class and runtime_class not in self._cluster[kinds.RUNTIME_CLASS]:
            effect = "taken to add no overhead and to select no nodes; a real pod needs its class"
            self._cluster.notes.add("Missing runtime classes", effect, runtime_class)
            ours |= {"runtimeClassName", "overhead"}
        sent = {
            "metadata": _described(given) | {"generateName": "simulated-"},
            "spec": without_runtime_fields({k: v for k, v in spec.items() if k not in ours}),
        }
        namespace = template.workload.namespace
        try:
            path = kinds.POD.resource.path(namespace) + _DRY_RUN
            pod = self._cluster.api.request("POST", path, sent)
        except ApiError as error:
            problem = re.split(" is invalid: | is forbidden: ", message_of(error), maxsplit=1)[-1]
            if error.status == 403:
                return Refusal(problem)
            within = "spec.template." * (template.workload.kind != "Pod")
            raise template.source.error(problem, within + problem.lstrip("[")) from error
        self._cluster.note_unknown_fields("Pod", sent, pod)
        for field in _PRIORITY_FIELDS:
            pod["spec"].pop(field, None)
        pod["spec"] |= self.priority(spec) | {"terminationGracePeriodSeconds": 0}
        return {"metadata": _described(pod) | {"namespace": namespace}, "spec": pod["spec"]}

    def _check_priority(self, spec: Manifest) -> Refusal | None:
        name = str(spec.get("priorityClassName") or "")
        if not self._has_every_class:
            return None
        if name and name not in self._cluster[kinds.PRIORITY_CLASS]:
            return Refusal(f"there is no PriorityClass {name}")
        for field in _NO_CLASS:
            if spec.get(field) not in (None, self.priority(spec)[field]):
                return Refusal(f"its {field} is not the one that its PriorityClass gives")
        return None


def _described(pod: Manifest) -> Manifest:
    return {field: pod["metadata"].get(field, {}) for field in ("labels", "annotations")}
