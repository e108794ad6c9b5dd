"""Watches volume and device claims for the node that kube-scheduler chose.

The watches start with the first pod that needs them, and are no part of the gate: without them a
place is not held, but every cap still is.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

from extender._informer.informer import Informer
from extender._informer.source import ApiSource
from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._kube.resource import CSI_NODES, VOLUME_CLAIMS, VOLUMES, Resource
from extender._model import claims
from extender._model.filters import Terms, matches_terms
from extender._model.node import Node
from extender._model.pod import Pod

_DEVICE_VERSIONS = ("v1", "v1beta2", "v1beta1")
_PROBE_PAUSE = 5.0


@dataclass
class Pin:
    """Where a pod's claims tie it."""

    node: str = ""
    terms: list[Terms] = field(default_factory=list)  # a node must match each
    settled: bool = True  # all are bound or allocated, so scheduling the pod changes none
    chosen_at: float | None = None  # when a choice was made for this very pod; inf if it is pending

    def allows(self, node: Node) -> bool:
        return self.node in ("", node.name) and all(matches_terms(t, node) for t in self.terms)


class ClaimWatch:
    def __init__(self, client: KubeClient, max_staleness: float) -> None:
        self.on_change: Callable[[str], None] = lambda key: None
        self._client, self._max_staleness = client, max_staleness
        self._claims = self._informer(VOLUME_CLAIMS, claims.decode_volume_claim, self._on_claim)
        self._volumes = self._informer(VOLUMES, claims.decode_volume, self._on_volume)
        self._csi_nodes = self._informer(CSI_NODES, claims.decode_csi_node, lambda old, new: None)
        self._devices: Informer[claims.DeviceClaim] | None = None
        self._claimed: dict[str, claims.Volume] = {}  # by the key of its claim
        self._volumes_wanted, self._devices_wanted = asyncio.Event(), asyncio.Event()

    @property
    def informers(self) -> list[Informer[Any]]:
        volumes = [self._claims, self._volumes] if self._volumes_wanted.is_set() else []
        return [*volumes, self._devices] if self._devices else volumes

    @property
    def is_loading(self) -> bool:
        if self._devices_wanted.is_set() and self._devices is None:
            return True
        return any(each.not_ready_reason() and not each.error for each in self.informers)

    def want(self, pod: Pod) -> None:
        if pod.spec.claims:
            self._volumes_wanted.set()
        if pod.spec.resource_claims:
            self._devices_wanted.set()

    def pin(self, pod: Pod) -> Pin:
        pin = Pin()
        if _has_listed(self._claims) and _has_listed(self._volumes):
            for name in pod.spec.claims:
                self._pin_volume(pin, pod, f"{pod.namespace}/{name}")
        if self._devices and _has_listed(self._devices):
            for name in pod.spec.resource_claims:
                device = self._devices.store.get(f"{pod.namespace}/{name}")
                if device is None or not device.allocated:
                    pin.settled = False
                elif device.terms:
                    pin.terms.append(device.terms)
                    if pod.uid in device.reserved_for:
                        pin.chosen_at = math.inf
        return pin

    def bound_terms(self, pod: Pod) -> list[Terms] | None:
        """For the model of kube-scheduler."""
        self.want(pod)
        return claims.bound_terms(pod, self._claims.store, self._volumes.store)

    def attach_limit(self, node_name: str) -> float:
        """For the model too. Until the limits are listed, only the first volume is sure to fit."""
        if not _has_listed(self._csi_nodes):
            return 1
        found: claims.CsiNode | None = self._csi_nodes.store.get(node_name)
        return found.attach_limit if found else math.inf

    async def run(self) -> None:
        async def follow_volumes() -> None:
            await self._volumes_wanted.wait()
            await asyncio.gather(self._claims.run(), self._volumes.run(), self._csi_nodes.run())

        async def follow_devices() -> None:
            await self._devices_wanted.wait()
            resource = await self._device_resource()
            self._devices = self._informer(resource, claims.decode_device_claim, self._on_claim)
            await self._devices.run()

        await asyncio.gather(follow_volumes(), follow_devices())

    def _pin_volume(self, pin: Pin, pod: Pod, key: str) -> None:
        claim: claims.VolumeClaim | None = self._claims.store.get(key)
        volume = self._claimed.get(key)
        if claim is not None and claim.volume:
            volume = self._volumes.store.get(claim.volume)
        elif volume and claim and volume.claim_uid not in ("", claim.uid):
            volume = None  # that of an earlier claim of the same name
        bound = claim is not None and claim.bound
        pin.settled &= bound
        if volume is not None and bound:
            pin.terms += volume.zones
            if volume.terms:
                pin.terms.append(volume.terms)
                if volume.changed >= pod.created:  # and not for a predecessor of the same name
                    pin.chosen_at = max(pin.chosen_at or 0, volume.changed)
        elif claim is not None and claim.selected_node:
            pin.node, pin.chosen_at = claim.selected_node, math.inf
        elif volume is not None:
            pin.terms.append(volume.terms)
            pin.chosen_at = math.inf

    def _on_claim(self, old: Any, new: Any) -> None:
        self.on_change((new or old).key)

    def _on_volume(self, old: claims.Volume | None, new: claims.Volume | None) -> None:
        if old is not None and self._claimed.get(old.claim) is old:
            del self._claimed[old.claim]
        if new is not None and new.claim:
            # A released volume still names its claim, and must not hide that name's new volume.
            claim, known = self._claims.store.get(new.claim), self._claimed.get(new.claim)
            if known is None or (
                new.claim_uid == claim.uid if claim else new.changed > known.changed
            ):
                self._claimed[new.claim] = new
            self.on_change(new.claim)

    async def _device_resource(self) -> Resource:
        """The version that the cluster serves. Until one answers, pods go on without it."""
        for version in cycle(_DEVICE_VERSIONS):
            resource = Resource(f"resource.k8s.io/{version}", "resourceclaims")
            try:
                await self._client.list(resource, "", {"limit": 1})
                break
            except ApiError as error:
                if error.status != 404 or version == _DEVICE_VERSIONS[-1]:
                    await asyncio.sleep(_PROBE_PAUSE)
        return resource

    def _informer(
        self, resource: Resource, decode: Callable[[Any], Any], handler: Callable[[Any, Any], None]
    ) -> Informer[Any]:
        source = ApiSource(self._client, resource, decode)
        informer = Informer(resource.plural, source, self._max_staleness)
        informer.add_handler("holds", handler)
        return informer


def claim_keys(pod: Pod) -> list[str]:
    return [f"{pod.namespace}/{name}" for name in (*pod.spec.claims, *pod.spec.resource_claims)]


def _has_listed(informer: Informer[Any]) -> bool:
    return all(each.has_synced for each in informer.registrations)
