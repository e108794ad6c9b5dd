"""Node pools that only one role uses: one that is scaled, and one in which pods are moved."""

import itertools
import time
from contextlib import suppress

from extender.sandbox import ApiError, node, pod
from tests.soak.history import PLACEHOLDER
from tests.support.autoscaler import Autoscaler
from tests.support.kubelets import is_ready
from tests.support.workloads import workload

_UNNEEDED = 1  # for how long a node is empty before it is removed
_LINGER = 2  # a successor that is deleted before the extender sees it Ready is a failed move


def node_in(pool):
    return {"labels": {"pool": pool}, "taints": [{"key": pool, "effect": "NoSchedule"}]}


def pod_in(pool):
    return {"nodeSelector": {"pool": pool}, "tolerations": [{"key": pool, "operator": "Exists"}]}


class ElasticPool:
    """Its autoscaler adds a node for a placeholder, and removes those that are empty."""

    def __init__(self, api, recorder):
        self.autoscaler, self.removed = Autoscaler(api, node_in("elastic")), 0
        self._api, self._recorder = api, recorder
        self._empty_since = {}

    def populate(self):
        self._api.create(node("elastic", **node_in("elastic")))

    def work(self, *, may_shrink):
        pods, now = self._recorder.current("Pod"), time.monotonic()
        for name in (n for n, each in pods.items() if each.role == PLACEHOLDER and each.refused):
            with suppress(ApiError):  # the recorder may be behind
                self.autoscaler.help(self._api.get("Pod", name)["spec"])
        used = {each.node for each in pods.values() if each.role == "elastic"}
        empty = (self._recorder.current("Node").keys() & set(self.autoscaler.added)) - used
        self._empty_since = {name: self._empty_since.get(name, now) for name in empty}
        for name, since in self._empty_since.items():
            if may_shrink and None not in used and now - since > _UNNEEDED:
                with suppress(ApiError):
                    self._api.delete("Node", name)
                    self.removed += 1


class Breaches:
    """Puts both pods of a new StatefulSet on one node, against a cap that has `repair`.

    When one is evicted, a rival asks for the only other node before the successor exists. Each step
    follows from a fresh list, so a restore of etcd disturbs nothing.
    """

    def __init__(self, api):
        self.ended = 0
        self._api, self._serial, self._ready_at = api, itertools.count(), 0

    def populate(self):
        self._api.create_all(node(name, **node_in("mover")) for name in ("crowded", "spare"))

    def pods(self):
        return {
            each["metadata"]["name"]: each for each in self._api.list("Pod", labels="role=mover")
        }

    def work(self, *, may_start):
        pods = self.pods()
        rival = pods.pop("rival", None)
        leaving = [each for each in pods.values() if "deletionTimestamp" in each["metadata"]]
        starting = [
            n for n, each in pods.items() if "nodeName" in each["spec"] and not is_ready(each)
        ]
        if not pods:
            if may_start:
                self._start()
        elif leaving and not rival:
            self._create("rival")
        elif leaving:
            if rival["status"].get("conditions"):  # kube-scheduler has tried it
                meta = leaving[0]["metadata"]
                self._api.delete("Pod", meta["name"])
                self._create(meta["name"], meta["ownerReferences"])
        elif starting:
            self._api.set_ready(starting[0])
            self._ready_at = time.monotonic()
        elif rival and ("nodeName" in rival["spec"] or self._has_lingered(pods)):
            for name in "rival", *pods:
                self._api.delete("Pod", name)
            self.ended += 1

    def _has_lingered(self, pods):
        return all(map(is_ready, pods.values())) and time.monotonic() > self._ready_at + _LINGER

    def _start(self):
        name = f"movers-{next(self._serial)}"
        uid = self._api.create(workload("StatefulSet", name, 2))["metadata"]["uid"]
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": uid}
        for index in range(2):
            self._create(f"{name}-{index}", [owner | {"controller": True}], node="crowded")

    def _create(self, name, owners=(), **options):
        labels = {"role": "mover", "group": "a"}
        manifest = pod(
            name, labels=labels, terminationGracePeriodSeconds=300, **pod_in("mover"), **options
        )
        manifest["metadata"]["ownerReferences"] = list(owners)
        self._api.create(manifest)
