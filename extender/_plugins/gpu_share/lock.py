"""The node lock, by which the device plugin learns which pod the kubelet is admitting.

It is taken before the Binding, and the device plugin releases it after the pod's last container.
Taking it from a pod that the kubelet has yet to admit would give that pod another's cards.
"""

import asyncio
import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from cachetools import LRUCache

from extender import Node, Plugin, Pod
from extender._plugins.gpu_share import hami

STUCK = f"the node's lock {hami.LOCK} is stuck"

_EXPIRY = 300  # HAMi's
_STUCK_AFTER = 5  # seconds; a kubelet takes about one to admit a pod
_FIRST_POLL, _LAST_POLL = 0.25, 1.0  # for a lock that is abandoned; a release comes by the watch

_log = logging.getLogger(__name__)


class NodeLocks:
    def __init__(self, plugin: Plugin[Any]) -> None:
        self._plugin = plugin
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._released: dict[str, asyncio.Event] = {}  # by node, for the first in its queue
        self._queued: set[str] = set()  # UIDs
        self._schedulers: set[str] = set()  # the profiles that this extender binds for
        # By node and UID. A lock that is forgotten is not released, and the next bind takes it.
        self._written: LRUCache[tuple[str, str], str] = LRUCache(1024)

    def is_stuck(self, lock: hami.Lock, node: Node, scheduler_name: str) -> bool:
        """Whether a bind would wait in vain. An abandoned lock is not stuck: a bind takes it.

        No eviction is to be tried for it. A kubelet that admits no pod would end none either.
        """
        age = self._plugin.now() - lock.since
        expired = abs(age) >= _EXPIRY
        if age < _STUCK_AFTER and not expired:
            return False
        if not lock.pod:
            return not expired
        if (holder := self._plugin.actual_pod(lock.holder, node)) is None:
            return False
        if not holder.node_name:
            return holder.scheduler_name != scheduler_name and not expired
        is_admitted = holder.initialized or holder.ready
        return not (is_admitted or (expired and _claims_to_be_done(holder.annotations)))

    def expires(self, lock: hami.Lock, node: Node) -> float:
        """When `is_stuck` may change, other than with the node or its pods."""
        now = self._plugin.now()
        times = [lock.since + age for age in (-_EXPIRY + 1, _STUCK_AFTER, _EXPIRY)]
        if _STUCK_AFTER <= now - lock.since < _EXPIRY:
            holder = self._plugin.actual_pod(lock.holder, node)
            if holder and not holder.node_name:  # no hook tells when a pending pod goes
                return now
        return min((time for time in times if time > now), default=math.inf)

    async def acquire(self, pod: Pod, node: Node) -> None:
        """Waits behind the other binds to this node, and then for the holder."""
        self._schedulers.add(pod.scheduler_name)
        self._queued.add(pod.uid)
        try:
            async with self._queues.setdefault(node.name, asyncio.Lock()):
                await self._await_holder(pod, node)
        finally:
            self._queued.discard(pod.uid)

    def note_unlocked(self, node: Node) -> None:
        if released := self._released.get(node.name):
            released.set()

    async def release(self, pod: Pod, node: Node) -> None:
        """Removes the lock only if it is still the very one that was written for this pod."""
        ours = self._written.get((node.name, pod.uid))
        while ours and (stored := await self._read(node)) and stored[0] == ours:
            if await self._write(node, None, version=stored[1]):
                return

    async def _await_holder(self, pod: Pod, node: Node) -> None:
        released = self._released[node.name] = asyncio.Event()
        delay = _FIRST_POLL
        try:
            while not await self._try_acquire(pod, node):
                with suppress(TimeoutError):
                    async with asyncio.timeout(delay):
                        await released.wait()
                released.clear()
                delay = min(1.5 * delay, _LAST_POLL)
        finally:
            del self._released[node.name]

    async def _try_acquire(self, pod: Pod, node: Node) -> bool:
        if (stored := await self._read(node)) is None:
            raise LookupError("the node no longer exists")
        text, version = stored
        if text and await self._is_held(text, pod, node):
            return False
        ours = str(hami.Lock(self._plugin.now(), pod.namespace, pod.name))
        self._written[node.name, pod.uid] = ours  # first: a write can succeed and seem to fail
        return await self._write(node, ours, version)

    async def _is_held(self, text: str, pod: Pod, node: Node) -> bool:
        try:
            lock = hami.parse_lock(text)
        except ValueError as error:  # the device plugin fails every pod while it stays
            _log.warning("Replacing the malformed %s of node %s: %s", hami.LOCK, node.name, error)
            return False
        expired = abs(self._plugin.now() - lock.since) > _EXPIRY
        if not lock.pod:
            return not expired
        if lock.holder == pod.key:
            return False
        holder = await self._plugin.get_object("v1", "pods", lock.pod, lock.namespace)
        if holder is None:
            return False
        if bound_to := holder["spec"].get("nodeName"):
            return bound_to == node.name and _awaits_allocate(holder, expired)
        if holder["spec"].get("schedulerName") not in self._schedulers:
            return not expired  # HAMi's own scheduler may be binding it
        # Its Binding can commit only while it has a reservation, ours or one inherited at a
        # takeover, and not if that is for an attempt that is still behind us in the queue.
        uid = holder["metadata"]["uid"]
        return uid not in self._queued and any(each.uid == uid for each in node.pods)

    async def _read(self, node: Node) -> tuple[str, str] | None:
        if (stored := await self._plugin.get_object("v1", "nodes", node.name)) is None:
            return None
        metadata = stored["metadata"]
        return (metadata.get("annotations") or {}).get(hami.LOCK, ""), metadata["resourceVersion"]

    async def _write(self, node: Node, text: str | None, version: str) -> bool:
        patch = {"metadata": {"resourceVersion": version, "annotations": {hami.LOCK: text}}}
        return await self._plugin.patch_object("v1", "nodes", node.name, patch) is not None


def _awaits_allocate(holder: dict[str, Any], expired: bool) -> bool:
    status = holder.get("status", {})
    if status.get("phase", "Pending") != "Pending" or status.get("containerStatuses"):
        return False  # the kubelet has admitted or rejected it
    return not (expired and _claims_to_be_done(holder["metadata"].get("annotations") or {}))


def _claims_to_be_done(annotations: Mapping[str, str]) -> bool:
    """Its author could write these to get the next pod's cards, so alone they prove nothing."""
    served = not annotations.get(hami.TO_ALLOCATE, "").strip(";")
    return served or annotations.get(hami.BIND_PHASE) == "failed"
