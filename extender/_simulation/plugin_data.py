"""Copies the objects that a policy's plugins read.

A custom resource gets a definition of our own making, without a schema and without a webhook, so
nothing in a dump can make the API server call out.
"""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from extender._framework.feeds import WatchFeed, build_with_feeds
from extender._framework.policy import Policy
from extender._kube.resource import Resource
from extender._manifests import Manifest
from extender._plugins import BUILT_IN
from extender._simulation import kinds
from extender._simulation.cluster import Cluster, message_of
from extender._simulation.snapshot import RULES, Snapshot, timestamp
from extender.sandbox import ApiError, wait_until

NODE_METRICS = Resource("metrics.k8s.io/v1beta1", "nodes")
SECRETS = Resource("v1", "secrets")

_DEFINITIONS = Resource("apiextensions.k8s.io/v1", "customresourcedefinitions")
# Their objects reconfigure the API server itself.
_UNSAFE_GROUPS = (
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "flowcontrol.apiserver.k8s.io",
)
_SCHEMALESS = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}


def resources_read(policy: Policy) -> set[Resource]:
    """Those that can be told without running a plugin, besides the ones that are always copied."""
    found = set()
    for rule in policy:
        _, feeds = build_with_feeds(rule.build_plugin)
        watched = (feed for feed in feeds.values() if isinstance(feed, WatchFeed))
        found |= {Resource(feed._api_version, feed._plural) for feed in watched}
        if rule.entry.plugin == "LoadAware" and not (rule.entry.args or {}).get("prometheus"):
            found.add(NODE_METRICS)
    return found - {kind.resource for kind in kinds.COPIED}


def copy_plugin_data(cluster: Cluster, snapshot: Snapshot, policy: Policy) -> None:
    wanted, served = resources_read(policy), cluster.served_versions()
    may_list_any = any(rule.plugin not in BUILT_IN for rule in policy)
    plurals = dict(_plurals(cluster, snapshot, wanted, served))
    found = set()
    for (api_version, kind), objects in snapshot.others.items():
        resource = Resource(api_version, plurals.get((api_version, kind), f"{kind.lower()}s"))
        custom = api_version not in served
        if (api_version, kind) == RULES:
            cluster.notes.add("SchedulingRules", "not applied without --rule-objects", *objects)
        elif _is_safe(resource) and (resource in wanted or (custom and may_list_any)):
            manifests = [msgspec.json.decode(data) for data in objects.values()]
            namespaced = any("namespace" in each["metadata"] for each in manifests)
            if not custom or _define(cluster, resource, kind, namespaced=namespaced):
                _create(cluster, resource, manifests)
            found.add(resource)
        elif any(kind == each.name for each in kinds.COPIED):
            effect = "left out, so they constrain no pod"
            cluster.notes.add("Objects of another API version", effect, f"{api_version} {kind}")
        elif kind.endswith(("WebhookConfiguration", "AdmissionPolicy")):
            effect = "never called, so added pods lack what they inject, such as sidecars"
            cluster.notes.add("Admission webhooks and policies", effect, *objects)
        elif not kinds.counting_kind(api_version, kind):
            cluster.notes.add("Other kinds in the copy", "left out, as no rule reads them", kind)
    for resource in wanted - found:
        if _is_safe(resource) and resource.api_version not in served:
            _define(cluster, resource, f"Unseen{len(found)}", namespaced=True)
            found.add(resource)
        effect = "not in the copy, so the rules that read them see none"
        cluster.notes.add("Resources that plugins read", effect, str(resource))


def _is_safe(resource: Resource) -> bool:
    return resource != SECRETS and not resource.api_version.startswith(_UNSAFE_GROUPS)


def _plurals(
    cluster: Cluster, snapshot: Snapshot, wanted: set[Resource], served: set[str]
) -> Iterator[tuple[tuple[str, str], str]]:
    """An object does not say which resource it belongs to. The surest source comes last."""
    for api_version, kind in snapshot.others:
        stem = kind.lower()[:-1]  # as in policy and policies
        for resource in sorted(wanted, key=lambda each: -len(each.plural)):
            close = resource.plural.startswith(stem) and len(resource.plural) <= len(kind) + 2
            if resource.api_version == api_version and close:
                yield (api_version, kind), resource.plural
    definitions = snapshot.others.get((_DEFINITIONS.api_version, "CustomResourceDefinition"), {})
    for data in definitions.values():
        with suppress(KeyError, TypeError):
            spec = msgspec.json.decode(data)["spec"]
            for version in spec["versions"]:
                kind, plural = str(spec["names"]["kind"]), str(spec["names"]["plural"])
                yield (f"{spec['group']}/{version['name']}", kind), plural
    yield (NODE_METRICS.api_version, "NodeMetrics"), NODE_METRICS.plural
    yield (NODE_METRICS.api_version, "PodMetrics"), "pods"
    for api_version in served & {resource.api_version for resource in wanted}:
        for each in cluster.api.request("GET", Resource(api_version, "").path())["resources"]:
            if "/" not in each["name"]:
                yield (api_version, each["kind"]), each["name"]


def _define(cluster: Cluster, resource: Resource, kind: str, *, namespaced: bool) -> bool:
    group, _, version = resource.api_version.rpartition("/")
    approval = {"api-approved.kubernetes.io": "unapproved"}  # asked of a group in k8s.io
    definition = {
        "metadata": {"name": str(resource), "annotations": approval},
        "spec": {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"kind": kind, "plural": resource.plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": _SCHEMALESS}],
        },
    }

    def is_served() -> bool:
        with suppress(ApiError):
            return bool(cluster.api.request("GET", resource.path()))
        return False

    try:
        cluster.api.request("POST", _DEFINITIONS.path(), definition)
    except ApiError as error:
        cluster.notes.add("Custom resources", f"left out: {message_of(error)}", str(resource))
        return False
    return wait_until(is_served, f"the sandbox to serve {resource}")


def _create(cluster: Cluster, resource: Resource, manifests: list[Manifest]) -> None:
    cluster.ensure_namespaces(filter(None, (m["metadata"].get("namespace") for m in manifests)))
    if resource == NODE_METRICS:
        effect = "taken as measured just now; they expire as real ones do"
        cluster.notes.add("Load samples", effect, *map(kinds.key_of, manifests))
        manifests = [manifest | {"timestamp": timestamp()} for manifest in manifests]
    for manifest in manifests:
        try:
            path = resource.path(manifest["metadata"].get("namespace", ""))
            cluster.api.request("POST", path, manifest)
        except ApiError as error:
            if error.status != 409:  # the sandbox has its own, such as the Service kubernetes
                effect = "left out, as the sandbox refuses them"
                cluster.notes.add(f"Some {resource}", effect, kinds.key_of(manifest))
