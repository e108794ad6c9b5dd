"""A small synchronous client for the API server, safe to share between threads."""

import datetime
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
import urllib3

from extender._manifests import Manifest

Manifests = list[Manifest]

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_CONNECTIONS = 16
_ADMISSION_LAG = 10.0


class ApiError(Exception):
    """The API server answered with an error status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class Api:
    """Objects are plain dicts. Any kind that the server knows works, custom ones included."""

    def __init__(self, url: str, token: str, tls: ssl.SSLContext) -> None:
        self.url = url
        self._token = token
        self._http = urllib3.PoolManager(
            ssl_context=tls, maxsize=_CONNECTIONS, retries=False, timeout=120
        )
        self._kinds: dict[str, tuple[str, str, bool]] = {}

    def request(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> Manifest:
        response = self._http.request(
            method,
            self.url + path,
            body=None if body is None else msgspec.json.encode(body),
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": content_type},
        )
        if response.status >= 400:
            text = response.data.decode(errors="replace")
            raise ApiError(response.status, f"{method} {path}: {text}")
        return msgspec.json.decode(response.data, type=Manifest)

    def _watch(self, path: str, version: str) -> Iterator[Manifest]:
        """The events of a collection after a resourceVersion, until the server ends the watch."""
        response = self._http.request(
            "GET",
            f"{self.url}{path}?watch=true&allowWatchBookmarks=true&resourceVersion={version}",
            headers={"Authorization": f"Bearer {self._token}"},
            preload_content=False,
            timeout=None,
        )
        if response.status >= 400:
            raise ApiError(response.status, f"WATCH {path}: {response.data.decode()}")
        for line in response:
            yield msgspec.json.decode(line, type=Manifest)

    def create(self, manifest: Mapping[str, Any]) -> Manifest:
        namespace = manifest["metadata"].get("namespace", "default")
        deadline = time.monotonic() + _ADMISSION_LAG
        while True:
            try:
                return self.request("POST", self._path(manifest["kind"], namespace), manifest)
            except ApiError as error:
                # Admission reads priority classes from a cache, which may not have a new one yet.
                if "no PriorityClass with name" not in str(error) or time.monotonic() > deadline:
                    raise
            time.sleep(0.05)

    def create_all(self, manifests: Iterable[Mapping[str, Any]]) -> Manifests:
        """Create concurrently, so in no fixed order. The results keep the order given."""
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            return list(pool.map(self.create, manifests))

    def get(self, kind: str, name: str, namespace: str = "default") -> Manifest:
        return self.request("GET", self._path(kind, namespace, name))

    def list(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> Manifests:
        """A consistent list, by default of all namespaces. `labels` and `fields` are selectors."""
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        items: Manifests = self.request("GET", f"{self._path(kind, namespace)}?{query}")["items"]
        return items

    def patch(
        self,
        kind: str,
        name: str,
        patch: Mapping[str, Any],
        namespace: str = "default",
        *,
        subresource: str = "",
        content_type: str = MERGE_PATCH,
    ) -> Manifest:
        path = self._path(kind, namespace, name, subresource)
        return self.request("PATCH", path, patch, content_type)

    def delete(
        self, kind: str, name: str, namespace: str = "default", *, grace_seconds: int = 0
    ) -> None:
        """With a grace period, a bound pod stays Terminating: no kubelet will end it."""
        options = {"gracePeriodSeconds": grace_seconds}
        self.request("DELETE", self._path(kind, namespace, name), options)

    def delete_all(self, kind: str, namespace: str = "default", *, labels: str = "") -> None:
        path = f"{self._path(kind, namespace)}?{urlencode({'labelSelector': labels})}"
        self.request("DELETE", path, {"gracePeriodSeconds": 0})

    def node_of(self, pod: str, namespace: str = "default") -> str | None:
        """The node that the pod is bound to."""
        name: str | None = self.get("Pod", pod, namespace)["spec"].get("nodeName")
        return name

    def scheduling_message(self, pod: str, namespace: str = "default") -> str:
        """Why kube-scheduler has not placed the pod, as `kubectl describe pod` shows it."""
        conditions = self.get("Pod", pod, namespace)["status"].get("conditions", [])
        return "".join(c.get("message", "") for c in conditions if c["type"] == "PodScheduled")

    def set_ready(self, pod: str, namespace: str = "default", *, ready: bool = True) -> None:
        """Report the pod Running and Ready (or not), as its kubelet would."""
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        conditions = [
            {"type": kind, "status": str(ready), "lastTransitionTime": now}
            for kind in ("ContainersReady", "Ready")
        ]
        self._set_status(pod, namespace, {"phase": "Running", "conditions": conditions})

    def set_finished(self, pod: str, namespace: str = "default", *, failed: bool = False) -> None:
        """Report the pod Succeeded (or Failed), as its kubelet would."""
        self._set_status(pod, namespace, {"phase": "Failed" if failed else "Succeeded"})

    def _set_status(self, pod: str, namespace: str, status: Manifest) -> None:
        path = self._path("Pod", namespace, pod, "status")
        self.request("PATCH", path, {"status": status}, STRATEGIC_PATCH)

    def _path(self, kind: str, namespace: str | None, *rest: str) -> str:
        prefix, plural, namespaced = self._kinds.get(kind) or self._discover(kind)
        scope: Sequence[str] = ("namespaces", namespace) if namespaced and namespace else ()
        parts = (quote(part, safe="") for part in (*scope, plural, *rest) if part)
        return "/".join((prefix, *parts))

    def _discover(self, kind: str) -> tuple[str, str, bool]:
        groups = self.request("GET", "/apis")["groups"]
        for prefix in (
            "/api/v1",
            *(f"/apis/{g['preferredVersion']['groupVersion']}" for g in groups),
        ):
            for resource in self.request("GET", prefix)["resources"]:
                if "/" not in resource["name"]:
                    entry = (prefix, resource["name"], resource["namespaced"])
                    self._kinds.setdefault(resource["kind"], entry)
            if kind in self._kinds:
                return self._kinds[kind]
        raise ApiError(404, f"the API server has no kind {kind!r}")
