"""Where a resource lives in the API."""

from dataclasses import dataclass
from urllib.parse import quote


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str

    def __str__(self) -> str:
        """The name that kubectl and RBAC messages use."""
        group = self.api_version.rpartition("/")[0]
        return f"{self.plural}.{group}" if group else self.plural

    def path(self, namespace: str = "", name: str = "") -> str:
        plural, _, subresource = self.plural.partition("/")
        scope = ("namespaces", namespace) if namespace else ()
        segments = [_escape(each) for each in (*scope, plural, name, subresource) if each]
        root = "apis" if "/" in self.api_version else "api"
        return f"/{root}/{self.api_version}/{'/'.join(segments)}"


def _escape(segment: str) -> str:
    # Names arrive in requests. None of them may address another object.
    if segment in (".", "..") or "/" in segment:
        raise ValueError(f"{segment!r} is not a valid name")
    return quote(segment, safe="")


PODS = Resource("v1", "pods")
BINDINGS = Resource("v1", "pods/binding")
NODES = Resource("v1", "nodes")
NAMESPACES = Resource("v1", "namespaces")
CONFIG_MAPS = Resource("v1", "configmaps")
EVENTS = Resource("v1", "events")
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "priorityclasses")
LEASES = Resource("coordination.k8s.io/v1", "leases")
POD_STATUSES = Resource("v1", "pods/status")
EVICTIONS = Resource("v1", "pods/eviction")
BUDGETS = Resource("policy/v1", "poddisruptionbudgets")
VOLUMES = Resource("v1", "persistentvolumes")
CSI_NODES = Resource("storage.k8s.io/v1", "csinodes")
VOLUME_CLAIMS = Resource("v1", "persistentvolumeclaims")
