"""Custom resources, for feeds to read."""

from extender.sandbox import ApiError, wait_until


def definition(group, kind, plural, *, version="v1", scope="Cluster", annotations=None):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": annotations},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


def install(api, crd):
    """Create a CustomResourceDefinition, and wait until it is in discovery and served."""
    api.create(crd)
    wait_until(lambda: _has_group(api, crd["spec"]["group"]) and _is_served(api, crd["spec"]))


def uninstall(api, crd):
    api.delete("CustomResourceDefinition", crd["metadata"]["name"])
    wait_until(lambda: not _has_group(api, crd["spec"]["group"]))


def _is_served(api, spec):
    """Discovery can show the group a moment before the resource answers."""
    version, plural = spec["versions"][0]["name"], spec["names"]["plural"]
    try:
        return api.request("GET", f"/apis/{spec['group']}/{version}/{plural}")
    except ApiError as error:
        if error.status != 404:
            raise
        return False


def _has_group(api, name):
    return any(group["name"] == name for group in api.request("GET", "/apis")["groups"])
