"""Finds what `kubectl apply` would make of a release, by dry runs in the sandbox."""

import re
import subprocess
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

import msgspec

from extender._manifests import Manifest
from extender._model.wire import LAST_APPLIED
from extender._simulation import kinds
from extender._simulation.cluster import Cluster, message_of
from extender._simulation.errors import SimulationError
from extender._simulation.kinds import WORKLOADS, Kind, counting_kind, key_of, kind_of
from extender._simulation.snapshot import Snapshot
from extender._simulation.source import Source
from extender._simulation.workloads import (
    Release,
    Template,
    Workload,
    check_size,
    is_hook,
    replicas_of,
    workload_of,
)
from extender.sandbox import ApiError, Sandbox

_STORED_FIELDS = "uid", "resourceVersion", "creationTimestamp", "managedFields", "generation"
_UNKNOWN_FIELD = re.compile(r'unknown field "(.*?)"')
_MISTYPED_FIELD = re.compile(r"cannot unmarshal (\w+).* Go struct field \w*\.(\S+) of type (\S+)")


class Applier:
    def __init__(self, sandbox: Sandbox, cluster: Cluster, snapshot: Snapshot) -> None:
        self._sandbox, self._cluster, self._snapshot = sandbox, cluster, snapshot
        self._kinds: dict[str, set[str]] = {}  # by API version

    def create(self, release: Release) -> list[Template]:
        """As in a cluster that has none of its workloads."""
        self._check_all(release.others)
        return [self._created(template) for template in release.templates]

    def apply(self, release: Release) -> list[Template]:
        self._check_all(release.others)
        running = Counter(map(workload_of, self._cluster[kinds.POD].values()))
        bounds = dict(self._autoscaled())
        elsewhere = {(each.kind, each.name) for each in running if each.namespace != "default"}
        applied = []
        for template in release.templates:
            workload = template.workload
            has_namespace = template.manifest["metadata"].get("namespace")
            if not has_namespace and (workload.kind, workload.name) in elsewhere:
                effect = "put in default, not over their namesakes elsewhere; give --namespace"
                self._cluster.notes.add("Workloads without a namespace", effect, str(workload))
            if live := self._live(template):
                template = self._updated(template, live)
            else:
                template = self._created(template, running[workload])
            if template.replicas and workload in bounds:  # an autoscaler leaves 0 alone
                low, high = bounds[workload]
                template = replace(template, replicas=max(low, min(template.replicas, high)))
                if high > template.replicas:
                    effect = "not scaled for load, so they may come to need more room"
                    self._cluster.notes.add("Workloads with an autoscaler", effect, str(workload))
            applied.append(template)
        check_size(applied)
        return applied

    def daemon_sets(self, besides: Collection[Workload]) -> Iterator[Template]:
        """The copy's own, which run on an added node too."""
        known = set(besides)
        for manifest in self._snapshot.all(kinds.DAEMON_SET):
            if (workload := Workload("DaemonSet", *key_of(manifest).split("/"))) not in known:
                known.add(workload)
                self._cluster.ensure_namespaces([workload.namespace])
                live = self._restore(kinds.DAEMON_SET, manifest)
                yield Template(workload, Source("the copy", live), live, 0, live)
        seen = set(map(workload_of, self._cluster[kinds.POD].values()))
        missing = (str(each) for each in seen - known if each.kind == "DaemonSet")
        effect = "they take no room on the added nodes; dump daemonsets too"
        self._cluster.notes.add("DaemonSets that are not in the copy", effect, *missing)

    def _live(self, template: Template) -> Manifest | None:
        kind = WORKLOADS[template.workload.kind]
        if kind is kinds.POD or is_hook(template.manifest):
            return None
        live = self._snapshot.get(kind, template.workload.key)
        return live and self._restore(kind, live)

    def _restore(self, kind: Kind, manifest: Manifest) -> Manifest:
        self._cluster.put(kind, [manifest])
        try:
            return self._cluster.api.request(
                "GET", kind.resource.path(*key_of(manifest).split("/"))
            )
        except ApiError as error:
            raise SimulationError(f"{kind.name} {key_of(manifest)}: {message_of(error)}") from error

    def _created(self, template: Template, running: int = 0) -> Template:
        kind, sent = WORKLOADS[template.workload.kind], _as_sent(template)
        if kind is kinds.POD:  # the rest of its admission is every pod's
            self._try(template.source, kind, sent, validate=False)
            return template
        if kind is kinds.JOB and "uid" in template.manifest["metadata"]:
            sent["spec"] = sent["spec"] | {"manualSelector": True}  # printed with its old selector
        if key_of(sent) in self._cluster[kind]:  # --add has restored it, and this is for --fill
            self._cluster.delete(kind, [sent])
        stored = self._try(template.source, kind, sent)
        if stored is None:
            raise template.source.error("the sandbox does not admit it")
        replicas = 0 if stored["spec"].get("paused") else replicas_of(stored)
        if running and "replicas" in stored["spec"] and sent["spec"].get("replicas") is None:
            replicas = running
            effect = "taken to keep as many pods as they have, as they are not in the copy"
            self._cluster.notes.add("Workloads without replicas", effect, str(template.workload))
        return replace(template, manifest=stored, replicas=replicas)

    def _updated(self, template: Template, live: Manifest) -> Template:
        kind, sent = WORKLOADS[template.workload.kind], _as_sent(template)
        self._try(template.source, kind, sent, validate=False)
        annotations = live["metadata"].get("annotations", {})
        by_helm = "meta.helm.sh/release-name" in annotations and LAST_APPLIED not in annotations
        if by_helm and kind is not kinds.JOB:
            stored = self._upgraded(template, kind, sent, live)
        else:
            stored = self._kubectl_apply(template.source, sent)
        if stored["spec"].get("paused"):
            stored["spec"]["template"] = live["spec"]["template"]
        status = live.get("status", {})
        replicas = replicas_of(stored, status.get("succeeded", 0))
        ended = (c["type"] for c in status.get("conditions", ()) if c["status"] == "True")
        if kind is kinds.JOB and {"Complete", "Failed"}.intersection(ended):
            replicas = 0
        return replace(template, manifest=stored, replicas=replicas, live=live)

    def _upgraded(self, template: Template, kind: Kind, sent: Manifest, live: Manifest) -> Manifest:
        """Helm removes what a chart no longer has, by a record that it keeps in a Secret."""
        if sent["spec"].get("replicas") is None and "replicas" in live["spec"]:
            sent["spec"] = sent["spec"] | {"replicas": live["spec"]["replicas"]}
        effect = "taken as the file has them; a real upgrade keeps what was changed by hand"
        self._cluster.notes.add("Workloads that Helm installed", effect, str(template.workload))
        path = kind.resource.path(template.workload.namespace, template.workload.name)
        try:
            return self._cluster.api.request("PUT", f"{path}?dryRun=All", sent)
        except ApiError as error:
            raise _invalid(template.source, message_of(error)) from error

    def _kubectl_apply(self, source: Source, sent: Manifest) -> Manifest:
        sandbox = self._sandbox
        command = [str(sandbox.kubectl), f"--kubeconfig={sandbox.kubeconfig}"]
        command += [f"--cache-dir={sandbox.directory / 'kubectl'}"]
        command += ["apply", "--dry-run=server", "--validate=false", "-o", "json", "-f", "-"]
        # No environment: a proxy or a kuberc of the caller's is for some other cluster.
        result = subprocess.run(
            command, input=msgspec.json.encode(sent), env={}, capture_output=True, check=False
        )
        if result.returncode:
            raise _invalid(source, " ".join(result.stderr.decode(errors="replace").split()))
        return msgspec.json.decode(result.stdout, type=Manifest)

    def _check_all(self, sources: list[Source]) -> None:
        served = self._cluster.served_versions()
        for source in (each for each in sources if each.manifest["apiVersion"] in served):
            manifest, api_version = source.manifest, source.manifest["apiVersion"]
            if kind := kind_of(manifest) or counting_kind(api_version, manifest["kind"]):
                sent = _unstored(manifest)
                if kind.namespaced:
                    namespace = sent["metadata"].get("namespace") or "default"
                    sent["metadata"]["namespace"] = namespace
                    self._cluster.ensure_namespaces([namespace])
                else:
                    sent["metadata"].pop("namespace", None)
                self._try(source, kind, sent)
            # The groups with a dot gain kinds, which a newer cluster may have.
            elif "." not in api_version and manifest["kind"] not in self._kinds_in(api_version):
                raise source.error(f"{api_version} has no such kind", "kind")

    def _kinds_in(self, api_version: str) -> set[str]:
        if api_version not in self._kinds:
            path = Kind("", api_version, "").resource.path()
            resources = self._cluster.api.request("GET", path)["resources"]
            self._kinds[api_version] = {each["kind"] for each in resources}
        return self._kinds[api_version]

    def _try(
        self, source: Source, kind: Kind, sent: Manifest, *, validate: bool = True
    ) -> Manifest | None:
        """What would be created, unless it exists or is forbidden. Raises for a mistake."""
        path = kind.resource.path(sent["metadata"].get("namespace", ""))
        for strictness in "Strict", "Ignore":
            try:
                query = f"?dryRun=All&fieldValidation={strictness}"
                return self._cluster.api.request("POST", path + query, sent)
            except ApiError as error:
                message = message_of(error)
                if unknown := _UNKNOWN_FIELD.findall(message):
                    self._check_newer(source, unknown)
                elif error.status in (403, 409) or (error.status == 422 and not validate):
                    break
                else:
                    raise _invalid(source, message) from error
        return None

    def _check_newer(self, source: Source, fields: list[str]) -> None:
        """A field that the sandbox lacks is a mistake, unless the cluster's own objects have it."""
        for field in fields:
            path = re.sub(r"\[[0-9]+\]", "[]", f"{source.manifest['kind']}.{field}")
            if re.sub(r"^\w+\.spec\.template\.", "Pod.", path) not in self._cluster.newer_fields:
                version = "{}.{}".format(*self._sandbox.version)
                raise source.error(f"Kubernetes {version} has no field {field}", field)

    def _autoscaled(self) -> Iterator[tuple[Workload, tuple[int, int]]]:
        for each in self._snapshot.all(*kinds.AUTOSCALERS):
            with suppress(KeyError, TypeError, ValueError):  # no cluster has such an autoscaler
                spec, target = each["spec"], each["spec"]["scaleTargetRef"]
                workload = Workload(target["kind"], each["metadata"]["namespace"], target["name"])
                yield workload, (int(spec.get("minReplicas") or 1), int(spec["maxReplicas"]))


def _as_sent(template: Template) -> Manifest:
    sent = _unstored(template.manifest)
    sent["metadata"] |= {"namespace": template.workload.namespace, "name": template.workload.name}
    return sent


def _unstored(manifest: Manifest) -> Manifest:
    """Without what ties a printed object to the cluster that it came from."""
    metadata = {k: v for k, v in manifest["metadata"].items() if k not in _STORED_FIELDS}
    sent = manifest | {"metadata": metadata}
    if manifest["kind"] != "Node":
        sent.pop("status", None)
    return sent


def _invalid(source: Source, message: str) -> SimulationError:
    if mistyped := _MISTYPED_FIELD.search(message):
        given, field, wanted = mistyped.groups()
        return source.error(f"{field} takes {wanted}, and not this {given}", field)
    problem = message.split(" is invalid: ", 1)[-1].lstrip("[* ")
    # For a field that cannot change, the message holds the whole of its value.
    return source.error(
        problem if len(problem) < 500 else f"{problem[:200]} ... {problem[-280:]}", problem
    )
