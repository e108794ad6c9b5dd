"""An API server in memory, and the client by which one extender process reaches it."""

import asyncio
from collections import defaultdict
from itertools import count

from msgspec.json import encode

from extender._kube.errors import ApiError
from tests.support.toy.virtual_time import now, timestamp

_LOST_REPLIES = 0.02


def merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    kept = {key: value for key, value in old.items() if key not in patch}
    return kept | {k: merged(old.get(k), v) for k, v in patch.items() if v is not None}


class ApiServer:
    """Objects are found by name alone, and are replaced rather than changed."""

    def __init__(self):
        self.objects = defaultdict(dict)
        self.events = defaultdict(list)  # each with its revision and time
        self.changed = defaultdict(asyncio.Event)
        self.observers = []  # called at once with the resource, and the old and new object
        self.on_eviction = lambda pod: None
        self.revision, self._uids = 1, count(1)
        self.pods, self.nodes = self.objects["pods"], self.objects["nodes"]

    def create(self, plural, manifest):
        if (name := manifest["metadata"]["name"]) in self.objects[plural]:
            raise ApiError("it exists already", 409)
        meta = {"uid": f"{name}#{next(self._uids)}", "creationTimestamp": timestamp()}
        return self._store(plural, name, merged(manifest, {"metadata": meta}))

    def patch(self, plural, name, patch):
        old = self.require(plural, name, patch.get("metadata", {}))
        new = merged(old, patch)
        return old if new == old else self._store(plural, name, new)

    def replace(self, plural, name, manifest):
        self.require(plural, name, manifest["metadata"])
        return self._store(plural, name, manifest)

    def remove(self, plural, name):
        if name in self.objects[plural]:
            self._store(plural, name, None)

    def require(self, plural, name, preconditions):
        if (found := self.objects[plural].get(name)) is None:
            raise ApiError("not found", 404)
        for key in "uid", "resourceVersion":
            if preconditions.get(key, found["metadata"][key]) != found["metadata"][key]:
                raise ApiError(f"the {key} has changed", 409)
        return found

    def delete_pod(self, name):
        """A bound one lasts until its kubelet removes it."""
        pod = self.pods[name]
        if "nodeName" not in pod["spec"]:
            self.remove("pods", name)
        elif "deletionTimestamp" not in pod["metadata"]:
            grace = pod["spec"]["terminationGracePeriodSeconds"]
            self.patch("pods", name, {"metadata": {"deletionTimestamp": timestamp(grace)}})

    def bind(self, binding):
        meta = binding["metadata"]
        if "nodeName" in self.require("pods", meta["name"], meta)["spec"]:
            raise ApiError("the pod is bound already", 409)
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": timestamp()}
        patch = {
            "metadata": {"annotations": meta["annotations"]},
            "spec": {"nodeName": binding["target"]["name"]},
            "status": {"conditions": [scheduled], "nominatedNodeName": None},
        }
        return self.patch("pods", meta["name"], patch)

    def evict(self, name, preconditions, dry_run):
        pod = self.require("pods", name, preconditions)
        if "deletionTimestamp" in pod["metadata"]:
            return {}
        budget = self.objects["poddisruptionbudgets"].get(pod["metadata"]["labels"]["app"])
        is_running = pod["status"]["phase"] == "Running"
        if budget and is_running and not budget["status"]["disruptionsAllowed"]:
            raise ApiError("it would violate the pod's disruption budget", 429)
        if not dry_run:
            self.on_eviction(pod)
            self.delete_pod(name)
        return {}

    def _store(self, plural, name, new):
        old = self.objects[plural].get(name)
        self.revision += 1
        shown = merged(new or old, {"metadata": {"resourceVersion": str(self.revision)}})
        if new:
            self.objects[plural][name] = new = shown
        else:
            del self.objects[plural][name]
        event = {"type": "MODIFIED" if new else "DELETED", "object": shown}
        self.events[plural].append((self.revision, now(), event))
        self.changed.pop(plural, asyncio.Event()).set()
        for observer in self.observers:
            observer(plural, old, new)
        return shown


class Client:
    """Calls take time, some replies are lost, and the watches are `lag` seconds late."""

    namespace, missing_rights = "own", ()

    def __init__(self, server, random, lag):
        self.is_cut_off = False
        self._server, self._random, self._lag = server, random, lag

    async def version(self):
        return 1, 34

    async def get(self, resource, namespace, name):
        await self._travel()
        found = self._server.objects[resource.plural].get(name)
        return found and encode(found)

    async def list(self, resource, namespace, query):
        await self._travel()
        is_probe = query.get("limit") == 1
        items = [] if is_probe else [*self._server.objects[resource.plural].values()]
        return encode({"metadata": {"resourceVersion": str(self._server.revision)}, "items": items})

    async def watch(self, resource, namespace, query, silence):
        events, end = self._server.events[resource.plural], now() + query["timeoutSeconds"]
        sent = sum(revision <= int(query["resourceVersion"]) for revision, _, _ in events)
        while now() < end:
            if sent < len(events):
                _, stored_at, event = events[sent]
                if (delay := stored_at + self._lag - now()) > 0:
                    await asyncio.sleep(delay)
                yield encode(event)
                sent += 1
                continue
            reached = {"metadata": {"resourceVersion": str(self._server.revision)}}
            try:
                async with asyncio.timeout_at(end):
                    await self._server.changed[resource.plural].wait()
            except TimeoutError:
                yield encode({"type": "BOOKMARK", "object": reached})
                return

    async def create(self, resource, namespace, body, name="", *, timeout=None, dry_run=False):
        server = self._server
        match resource.plural:
            case "events":
                return b"{}"
            case "pods/binding":
                return await self._write(server.bind, body)
            case "pods/eviction":
                uid = body["deleteOptions"]["preconditions"]
                return await self._write(server.evict, name, uid, dry_run)
        added = {"metadata": {"namespace": namespace}, "status": {"phase": "Pending"}}
        return await self._write(server.create, resource.plural, merged(body, added))

    async def update(self, resource, namespace, name, body, *, timeout=None):
        return await self._write(self._server.replace, resource.plural, name, body)

    async def patch(self, resource, namespace, name, body, *, timeout=None):
        return await self._write(self._server.patch, resource.plural.partition("/")[0], name, body)

    async def delete(self, resource, namespace, name, options, *, timeout=None):
        def delete():
            self._server.require("pods", name, options["preconditions"])
            self._server.delete_pod(name)

        return await self._write(delete)

    async def _write(self, action, *args):
        await self._travel()
        result = encode(action(*args))
        await self._travel()
        if self._random.random() < _LOST_REPLIES:
            raise ApiError("the reply was lost")
        return result

    async def _travel(self):
        await asyncio.sleep(self._random.uniform(0.002, 0.03))
        if self.is_cut_off:
            raise ApiError("the process has ended")
