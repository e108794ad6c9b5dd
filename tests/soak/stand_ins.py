"""What a provisioner, the volume binder, the disruption controller and the kubelets would do.

They act on the recorder's view, so they cost no lists and need no restart after a restore of etcd.
"""

import time
from contextlib import suppress

from extender.sandbox import ApiError
from extender.sandbox._api import STRATEGIC_PATCH
from tests.support.volumes import ZONE, volume

_INTERVAL = 0.5
_READY = {"type": "Ready", "status": "True"}


def create_budget(api, labels):
    """It never allows a disruption, so its status is written once."""
    spec = {"selector": {"matchLabels": labels}, "maxUnavailable": 0}
    api.create({"kind": "PodDisruptionBudget", "metadata": {"name": "guard"}, "spec": spec})
    counts = dict.fromkeys(["currentHealthy", "desiredHealthy", "expectedPods"], 1)
    status = {"observedGeneration": 1, "disruptionsAllowed": 0, **counts}
    api.patch("PodDisruptionBudget", "guard", {"status": status}, subresource="status")


class StandIns:
    def __init__(self, api, recorder):
        self._api, self._recorder = api, recorder
        self._due, self._evicted = 0, set()

    def work(self):
        """Returns the name and UID of each evicted pod that has had time to shut down."""
        if time.monotonic() < self._due:
            return set()
        self._due = time.monotonic() + _INTERVAL
        for name, claim in self._recorder.current("Claim").items():
            if claim.node and not claim.bound:
                self._provision(name, self._recorder.current("Node")[claim.node].zone)
        pods = self._recorder.current("Pod")
        for name, pod in pods.items():
            if pod.guarded and pod.node and not pod.ready:  # a budget protects only ready pods
                with suppress(ApiError):  # it may have been replaced
                    path = f"/api/v1/namespaces/default/pods/{name}/status"
                    status = {"phase": "Running", "conditions": [_READY]}
                    patch = {"metadata": {"uid": pod.uid}, "status": status}
                    self._api.request("PATCH", path, patch, STRATEGIC_PATCH)
        earlier, self._evicted = self._evicted, {(n, p.uid) for n, p in pods.items() if p.evicted}
        return earlier & self._evicted

    def delete_claim(self, name):
        for kind in "PersistentVolumeClaim", "PersistentVolume":
            with suppress(ApiError):  # no volume may have been made
                self._api.delete(kind, name)

    def _provision(self, name, zone):
        reference = {"namespace": "default", "name": name}
        with suppress(ApiError):  # the recorder may be behind
            self._api.create(volume(name, ZONE, zone, "provisioned", claimRef=reference))
        with suppress(ApiError):
            completed = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
            patch = {"metadata": completed, "spec": {"volumeName": name}}
            self._api.patch("PersistentVolumeClaim", name, patch)
