"""kube-scheduler, for CPU, volumes and priorities: its queue, its cycle and its preemption."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from msgspec.json import encode

from extender._kube.errors import ApiError
from extender._model.pod import decode_candidate
from extender._scheduling.binding.binder import Binding
from extender._scheduling.gate import NotReadyError
from extender._scheduling.room.preemption import Victims
from tests.support.toy.facts import PLACEHOLDER
from tests.support.toy.virtual_time import now

SELECTED = "volume.kubernetes.io/selected-node"
_FIRST_BACKOFF, _BACKOFF, _FLUSH = 5, 10, 300


@dataclass
class _Entry:
    backoff_ends: float = 0
    parked_for: str = ""  # "any" change, or "room" as its own filters count it
    has_failed: bool = False
    missed: str = ""  # what happened while it was being tried

    @property
    def due(self):
        return self.backoff_ends + (_FLUSH if self.parked_for else 0)


class Scheduler:
    def __init__(self, cluster, verbs, random, on_preemption, *, packs):
        self._cluster, self._server, self._verbs = cluster, cluster.server, verbs
        self._random, self._on_preemption = random, on_preemption
        self._queue, self._assumed = {}, {}  # by UID
        self._changed = asyncio.Event()
        self._choose = min if packs else random.choice

    async def run(self):
        self._queue = {pod.uid: _Entry() for pod in self._cluster.pending()}
        self._cluster.observers.append(self._on_pod)
        self._server.observers.append(self._on_object)
        try:
            async with asyncio.TaskGroup() as self._binds:
                while True:
                    await self._schedule(await self._next())
        finally:
            self._cluster.observers.remove(self._on_pod)
            self._server.observers.remove(self._on_object)

    async def _next(self):
        while True:
            await asyncio.sleep(self._random.uniform(0.002, 0.02))
            waiting = {uid: e.due for uid, e in self._queue.items() if uid not in self._assumed}
            if due := [uid for uid, at in waiting.items() if at <= now()]:
                due.sort(key=waiting.get)
                return max(map(self._cluster.find, due), key=lambda pod: pod.priority)
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(min(waiting.values(), default=None)):
                    await self._changed.wait()

    async def _schedule(self, pod):
        self._queue[pod.uid].missed = ""
        candidate, nodes = decode_candidate(encode(pod.manifest)), list(self._cluster.nodes)
        reasons, unresolvable = set(), set()
        try:
            for names in [pod.nominated] * (pod.nominated in nodes), nodes:
                if offered := [name for name in names if self._accepts(pod, name)]:
                    result = await self._verbs.filter(candidate, offered)
                    if result.feasible:
                        self._assume(pod, self._choose(sorted(result.feasible)))
                        return
                    reasons |= set(map(str, result.refused))
                    unresolvable |= set(result.unresolvable)
            nominated = await self._preempt(pod, candidate, set(nodes) - unresolvable)
        except NotReadyError as error:
            self._fail(pod, str(error))
            return
        text = ", ".join(sorted(reasons)) or "Insufficient cpu"
        if nominated is None:
            text += ". preemption: no candidate node for preemption"
        message = f"0/{len(nodes)} nodes are available: {text}."
        self._fail(pod, message, "any" if reasons else "room", nominated or None)

    def _accepts(self, pod, node, without=()):
        cluster = self._cluster
        if node not in cluster.nodes or not cluster.suits(pod, node):
            return False
        claim = self._server.objects["persistentvolumeclaims"].get(pod.claim)
        is_unbound = claim and "volumeName" not in claim["spec"]
        if is_unbound and claim["metadata"]["annotations"].get(SELECTED, node) != node:
            return False
        others = [
            other
            for other in cluster.pods.values()
            if other.uid != pod.uid and other not in without
            if self._place(other, other.priority >= pod.priority) == node
        ]
        return cluster.fits(pod, node, others)

    def _place(self, pod, with_nomination):
        return pod.node or self._assumed.get(pod.uid) or (with_nomination and pod.nominated)

    async def _preempt(self, pod, candidate, nodes):
        """The nominated node. None if the extender has turned all down."""
        cluster, proposed = self._cluster, {}
        lower = [each for each in cluster.pods.values() if each.priority < pod.priority]
        if pod.nominated and any(p.terminating and p.node == pod.nominated for p in lower):
            return pod.nominated
        for node in sorted(nodes):
            victims = sorted((p for p in lower if p.node == node), key=lambda p: -p.priority)
            if self._accepts(pod, node, victims):
                for spared in list(victims):
                    if self._accepts(pod, node, rest := [p for p in victims if p is not spared]):
                        victims = rest
                if victims:
                    proposed[node] = Victims([each.uid for each in victims])
        if not proposed:
            return ""
        if not (kept := await self._verbs.preempt(candidate, proposed)):
            return None
        node = min(sorted(kept), key=lambda name: len(kept[name].uids))
        victims = list(filter(None, map(cluster.find, kept[node].uids)))
        self._on_preemption(pod, node, victims, proposed[node].uids)
        for victim in victims:
            self._server.delete_pod(victim.name)
        for other in filter(None, (cluster.find(p.uid) for p in lower if p.nominated == node)):
            self._server.patch("pods", other.name, {"status": {"nominatedNodeName": None}})
        return node

    def _assume(self, pod, node):
        self._assumed[pod.uid] = node
        self._binds.create_task(self._bind(pod, node))

    async def _bind(self, pod, node):
        await asyncio.sleep(self._random.uniform(0.001, 0.04))
        claims = self._server.objects["persistentvolumeclaims"]
        if pod.claim and "volumeName" not in claims[pod.claim]["spec"]:
            selected = {"metadata": {"annotations": {SELECTED: node}}}
            self._server.patch("persistentvolumeclaims", pod.claim, selected)
            while "volumeName" not in claims[pod.claim]["spec"]:
                await asyncio.sleep(1)
        error = await self._verbs.bind(Binding("default", pod.name, pod.uid, node))
        del self._assumed[pod.uid]
        if error:
            self._fail(pod, error)
            self._requeue("room", self._queue.values())

    def _fail(self, pod, message, parked_for="", nominated=None):
        if (entry := self._queue.get(pod.uid)) is None:
            return
        entry.backoff_ends = now() + (_BACKOFF if entry.has_failed else _FIRST_BACKOFF)
        entry.parked_for, entry.has_failed = parked_for, True
        if entry.missed:
            self._requeue(entry.missed, [entry])
        reason = "Unschedulable" if parked_for else "SchedulerError"
        refused = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
        status = {"conditions": [refused], "nominatedNodeName": nominated}
        with suppress(ApiError):
            self._server.patch("pods", pod.name, {"status": status})

    def _on_pod(self, old, new):
        if (old or new).role == PLACEHOLDER:
            return
        uid = (old or new).uid
        if new is None or new.node:
            self._queue.pop(uid, None)
            frees = (new is None and old.node) or (old and old.nominated)
            self._requeue("room" if frees else "any", self._queue.values())
        elif old is None:
            self._queue[uid] = _Entry(backoff_ends=now())
            self._changed.set()
        elif "containerStatuses" in old.manifest["status"]:  # its requests have fallen
            self._requeue("room", [self._queue[uid]])
        elif old.annotations != new.annotations:
            self._requeue("any", [self._queue[uid]])
        elif old.nominated and not new.nominated:
            self._requeue("room", [e for other, e in self._queue.items() if other != uid])

    def _on_object(self, plural, old, new):
        if plural in ("nodes", "persistentvolumes") and old is None:
            self._requeue("room", self._queue.values())

    def _requeue(self, change, entries):
        self._changed.set()
        for entry in entries:
            entry.missed = max(entry.missed, change)
            if change == "room" or entry.parked_for == "any":
                entry.parked_for = ""
