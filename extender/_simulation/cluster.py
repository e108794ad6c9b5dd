"""The copy of a cluster in a sandbox, and our own view of it."""

import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

import msgspec
import urllib3

from extender._manifests import Manifest
from extender._simulation import kinds
from extender._simulation.errors import Notes, SimulationError
from extender._simulation.kinds import Kind, key_of
from extender._simulation.snapshot import Snapshot, new_identity
from extender.sandbox import ApiError, Sandbox, wait_until
from extender.sandbox._etcd import Etcd

Event = tuple[Kind, str, Manifest]

_PAGE = 500


class Cluster:
    """Objects are as the API server decoded them, so their types are sound and defaults are set."""

    def __init__(self, sandbox: Sandbox, notes: Notes) -> None:
        self.api = sandbox.api
        self.notes = notes
        self._etcd = Etcd(sandbox.directory)
        self.newer_fields: set[str] = set()  # the cluster has them, and the sandbox does not
        self._objects: dict[Kind, dict[str, Manifest]] = {}
        self._events: queue.SimpleQueue[Event | Exception] = queue.SimpleQueue()

    def __getitem__(self, kind: Kind) -> dict[str, Manifest]:
        return self._objects.setdefault(kind, {})

    def restore(self, snapshot: Snapshot) -> None:
        served = self.served_versions()
        for kind, objects in snapshot.objects.items():
            if kind.api_version not in served:
                effect = "left out, as the sandbox's Kubernetes is too old for them"
                self.notes.add(f"{kind.name} objects", effect, *objects)
                continue
            # The API server itself watches several kinds, for admission, but needs no pods.
            put = self._etcd.put_unwatched if kind is kinds.POD else self._etcd.put
            put((kind.storage_key(key), data) for key, data in objects.items())
            self._read_back(kind, objects)
        if pods := snapshot.objects[kinds.POD]:
            self._wait_until_cached(next(reversed(pods)))

    def _wait_until_cached(self, key: str) -> None:
        """kube-scheduler lists from the watch cache, and must not get half of a batch of pods."""
        namespace, _, name = key.partition("/")
        query = f"resourceVersion=0&fieldSelector=metadata.name={name}"
        path = f"{kinds.POD.resource.path(namespace)}?{query}"
        wait_until(lambda: self.api.request("GET", path)["items"], "the watch cache", timeout=600)

    def served_versions(self) -> set[str]:
        groups = self.api.request("GET", "/apis")["groups"]
        return {"v1"} | {each["groupVersion"] for group in groups for each in group["versions"]}

    def put(self, kind: Kind, manifests: Iterable[Manifest]) -> None:
        """Only for what came from the API server, or from us: nothing here is validated."""
        entries = []
        for manifest in manifests:
            manifest["metadata"].pop("resourceVersion", None)
            if "uid" not in manifest["metadata"]:
                manifest["metadata"] |= new_identity()
            self[kind][key_of(manifest)] = manifest
            entries.append(_entry(kind, manifest))
        self._etcd.put(entries)

    def replace(self, kind: Kind, manifests: Iterable[Manifest]) -> None:
        """Skips an object that has changed meanwhile. The watch tells which happened."""
        self._etcd.replace(
            (*_entry(kind, each), each["metadata"]["resourceVersion"]) for each in manifests
        )

    def delete(self, kind: Kind, manifests: Iterable[Manifest]) -> None:
        keys = [key_of(manifest) for manifest in manifests]
        for key in keys:
            self[kind].pop(key, None)
        self._etcd.delete(map(kind.storage_key, keys))

    def watch(self, kind: Kind) -> None:
        path = kind.resource.path()
        version = self.api.request("GET", f"{path}?limit=1")["metadata"]["resourceVersion"]
        threading.Thread(target=self._follow, args=(kind, version), daemon=True).start()

    def events(self, timeout: float) -> Iterator[Event]:
        """Those that have arrived, after waiting for the first. The caller updates the view."""
        try:
            events = [self._events.get(timeout=timeout)]
        except queue.Empty:
            return
        events += [self._events.get() for _ in range(self._events.qsize())]
        for event in events:
            if isinstance(event, Exception):
                raise SimulationError(f"lost the watch on the sandbox: {event}") from event
            yield event

    def _follow(self, kind: Kind, version: str) -> None:
        try:
            while True:
                for event in self.api._watch(kind.resource.path(), version):
                    if event["type"] == "ERROR":
                        raise SimulationError(event["object"]["message"])
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self._events.put((kind, event["type"], event["object"]))
        except (urllib3.exceptions.HTTPError, OSError, ValueError, ApiError, SimulationError) as e:
            self._events.put(e)  # also how this thread ends with the sandbox

    def _read_back(self, kind: Kind, written: dict[str, bytes]) -> None:
        try:
            for manifest in self._pages(kind):
                key = key_of(manifest)
                self[kind][key] = manifest
                if key in written:
                    sent = msgspec.json.decode(written[key])
                    self.newer_fields.update(self.note_unknown_fields(kind.name, sent, manifest))
        except ApiError:
            for key in sorted(written.keys() - self[kind].keys()):
                namespace, _, name = key.rpartition("/")
                try:
                    self.api.request("GET", kind.resource.path(namespace, name))
                except ApiError as error:
                    raise SimulationError(f"{kind.name} {key}: {message_of(error)}") from error
            raise

    def _pages(self, kind: Kind) -> Iterator[Manifest]:
        token = ""
        while True:
            query = f"limit={_PAGE}&continue={quote(token)}"
            page = self.api.request("GET", f"{kind.resource.path()}?{query}")
            yield from page["items"]
            if not (token := page["metadata"].get("continue")):
                return

    def note_unknown_fields(self, kind: str, sent: Manifest, kept: Manifest) -> list[str]:
        paths = list(_dropped(sent.get("spec"), kept.get("spec"), f"{kind}.spec"))
        effect = "ignored, as the sandbox's Kubernetes does not know them"
        self.notes.add("Unknown fields", effect, *paths)
        return paths

    def ensure_namespaces(self, names: Iterable[str]) -> None:
        missing = set(names) - self[kinds.NAMESPACE].keys()
        self.put(kinds.NAMESPACE, [{"metadata": {"name": name}} for name in missing])
        effect = "made up without labels, which matters to a namespaceSelector"
        self.notes.add("Missing namespaces", effect, *missing)


def message_of(error: ApiError) -> str:
    """The API server's own words."""
    text = str(error)
    try:
        return " ".join(msgspec.json.decode(text[text.index("{") :])["message"].split())
    except (ValueError, KeyError):
        return " ".join(text.split())


def _entry(kind: Kind, manifest: Manifest) -> tuple[str, bytes]:
    metadata = {k: v for k, v in manifest["metadata"].items() if k != "resourceVersion"}
    typed = manifest | {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}
    return kind.storage_key(key_of(manifest)), msgspec.json.encode(typed)


def _dropped(sent: Any, kept: Any, path: str) -> Iterator[str]:
    if sent == kept:
        return
    if isinstance(sent, dict) and isinstance(kept, dict):
        for field, value in sent.items():
            if field in kept:
                yield from _dropped(value, kept[field], f"{path}.{field}")
            elif value:
                yield f"{path}.{field}"
    elif isinstance(sent, list) and isinstance(kept, list):
        for one, other in zip(sent, kept, strict=False):
            yield from _dropped(one, other, f"{path}[]")
