"""The policy, and churn that keeps the cluster near its caps, where a stale count shows."""

import itertools
import random
import time
from contextlib import contextmanager, suppress

from extender.sandbox import ApiError, node, pod, wait_until
from extender.sandbox._device_plugin import DevicePlugin, gpu_node
from tests.soak.checker import GPU_QUOTA_MIB
from tests.soak.locks import SharedLock
from tests.soak.pools import Breaches, ElasticPool, node_in, pod_in
from tests.soak.stand_ins import StandIns, create_budget
from tests.support.gpus import limits, quota
from tests.support.scenes import priority_class
from tests.support.volumes import ZONE, claim, mounting, storage_class

STABLE_NODES = [f"stable-{i}" for i in range(18)]
SPOT_NODES = [f"spot-{i}" for i in range(4)]  # these are cordoned, deleted and created again
WORKER_CAPS = (2, 3)

PRIORITIES = {"mid": 10, "high": 100}

# How many pods of each role, group and tier exist at a time. Some always have room, some never.
POPULATION = {
    ("broker", "a", "low"): 17,
    ("broker", "b", "low"): 18,
    ("broker", "c", "low"): 21,
    ("keeper", "a", "low"): 10,
    ("worker", "a", "low"): 46,
    ("web", "a", "low"): 20,
    ("store", "a", "low"): 8,  # each with a new volume
    ("batch", "a", "guarded"): 2,
    ("batch", "a", "low"): 6,
    ("batch", "a", "mid"): 2,
    ("batch", "a", "high"): 3,
    ("model", "4000", "low"): 2,  # the group is the MiB that each wants of a card
    ("model", "6000", "low"): 4,
    ("model", "11000", "low"): 3,
    ("elastic", "a", "low"): 4,  # their pool grows and shrinks
}
_ABSENCE = 3  # before a pod with a priority is replaced, so that a lesser one takes its slot,
# and before an elastic one is, so that its node is removed
_BACKLOG = 24  # pending pods that kube-scheduler has yet to place or refuse
_NODE_INTERVAL, _POOL_INTERVAL = 1.5, 0.5


def rules(worker_cap, *, scale_up=True):
    def cap(role, **args):
        match = {"podSelector": {"matchLabels": {"role": role}}}
        return {"name": f"{role}s", "plugin": "GroupCap", "match": match, "args": args}

    return [
        cap("broker", max=1, groupBy=["group"]),
        cap("keeper", max=3, topologyKey=ZONE),
        cap("worker", max=worker_cap),
        cap("store", max=2, topologyKey=ZONE),
        cap("batch", max=3, topologyKey=ZONE) | {"preempt": True},
        cap("mover", max=1) | {"repair": True},
        *[cap("elastic", max=1) | {"scaleUp": True}] * scale_up,
        {"name": "gpu", "plugin": "GPUShare"},
        {"name": "fit", "plugin": "ResourceFit"},
    ]


class Churn:
    """Replaces pods as fast as they are bound, under the same names, as a StatefulSet would."""

    def __init__(self, api, recorder, seed):
        self._api, self._recorder = api, recorder
        self._random = random.Random(f"pods {seed}")
        self._node_random = random.Random(f"nodes {seed}")
        self._labels = {
            f"{role}-{group}-{tier}-{i}": {"role": role, "group": group, "tier": tier}
            for (role, group, tier), size in POPULATION.items()
            for i in range(size)
        }
        self._uids, self._claims = {}, {}  # these and the next are keyed by the pod's name
        self._absent_until = {}
        self._serial = itertools.count()
        self._spot_nodes = dict.fromkeys(SPOT_NODES, "ready")
        self._stand_ins = StandIns(api, recorder)
        self.device_plugin = DevicePlugin(api)
        self.elastic, self.breaches = ElasticPool(api, recorder), Breaches(api)
        self.rejections, self._pools_due = [], 0
        self.lock = SharedLock()
        self.replaced = 0  # pods that were bound, and so a lower bound on the binds

    def populate(self):
        zones = itertools.cycle("abc")
        self._api.create_all(node(name, zone=next(zones)) for name in STABLE_NODES)
        self._api.create_all(node(name) for name in SPOT_NODES)
        self._api.create_all(gpu_node(f"gpu-{i}", 2, **node_in("model")) for i in range(2))
        self._api.create(quota("gpus", mem=GPU_QUOTA_MIB))
        self.elastic.populate()
        self.breaches.populate()
        self._api.create_all(priority_class(*each) for each in PRIORITIES.items())
        self._api.create(storage_class("provisioned"))
        create_budget(self._api, {"tier": "guarded"})
        urgent = [name for name, labels in self._labels.items() if labels["tier"] in PRIORITIES]
        for name in sorted(self._labels.keys() - urgent):
            self._create(name)

        def are_placed():
            pods = self._recorder.current("Pod").values()
            return sum(each.role == "batch" and bool(each.node) for each in pods) == lesser

        # So that even the shortest run has evictions.
        lesser = sum(self._labels[name]["role"] == "batch" for name in self._uids)
        wait_until(are_placed, "the first binds", timeout=180, interval=0.2)
        for name in urgent:
            self._create(name)

    def churn_pods(self, quiet, stop):
        """Once it is `quiet`, only what is under way is finished."""
        while not stop.is_set():
            with self.lock.shared():
                for name, uid in self._stand_ins.work():
                    if self._uids.get(name) == uid:
                        self._replace(name)
                if time.monotonic() > self._pools_due:
                    self._tend_pools(quiet.is_set())
                for name in [n for n, due in self._absent_until.items() if due < time.monotonic()]:
                    self._create(name)
                if quiet.is_set() or not self._change_a_pod():
                    time.sleep(0.05)

    def is_at_rest(self):
        """Whether no pod is still to be replaced or to come back."""
        with self.lock.alone():
            pods = self._recorder.current("Pod")
            seen = {name: each.uid for name, each in pods.items() if not each.evicted}
            is_busy = self._absent_until or self.breaches.pods()
            return not is_busy and self._uids.items() <= seen.items()

    def churn_nodes(self, stop):
        while not stop.wait(_NODE_INTERVAL):
            with self.lock.shared():
                self._change_a_node()

    @contextmanager
    def paused(self):
        """Afterwards it goes on from whatever the recorder has, which may be an earlier state."""
        with self.lock.alone():
            yield
            nodes, pods = self._recorder.current("Node"), self._recorder.current("Pod")
            for name in SPOT_NODES:
                cordoned = name in nodes and nodes[name].cordoned
                state = "cordoned" if cordoned else "ready" if name in nodes else "deleted"
                self._spot_nodes[name] = state
            self._uids = {name: each.uid for name, each in pods.items() if name in self._labels}
            self._claims = {name: each.claim for name, each in pods.items() if each.claim}
            self._absent_until.clear()
            for name in self._labels.keys() - pods.keys():
                with suppress(ApiError):  # it is there if it had finished
                    self._api.delete("Pod", name)
                self._create(name)

    def _tend_pools(self, is_quiet):
        self.device_plugin.step()
        while self.device_plugin.rejected:
            name, reason = self.device_plugin.rejected.popitem()
            self.rejections.append(f"{name} was rejected: {reason}")
            self._replace(name)
        self.elastic.work(may_shrink=not is_quiet)
        self.breaches.work(may_start=not is_quiet)
        self._pools_due = time.monotonic() + _POOL_INTERVAL

    def _change_a_pod(self):
        seen = self._recorder.current("Pod")
        seen = {name: each for name, each in seen.items() if each.uid == self._uids.get(name)}
        bound = sorted(name for name, each in seen.items() if each.node)
        pending = sorted(seen.keys() - bound)
        backlog = len(self._uids) - len(bound) - sum(seen[name].refused for name in pending)
        if backlog >= _BACKLOG or not bound:
            return False
        if pending and self._random.random() < 0.03:  # this races with its bind
            self._replace(self._random.choice(pending))
        else:
            self._retire(self._random.choice(bound))
        return True

    def _change_a_node(self):
        name = self._node_random.choice(SPOT_NODES)
        old = self._spot_nodes[name]
        new = self._node_random.choice(["cordoned", "deleted"]) if old == "ready" else "ready"
        if new == "deleted":  # its pods stay, as orphans
            self._api.delete("Node", name)
        elif old == "deleted":
            self._api.create(node(name))
        else:
            self._api.patch("Node", name, {"spec": {"unschedulable": new == "cordoned"}})
        self._spot_nodes[name] = new

    def _retire(self, name):
        ending = self._random.random()
        if ending < 0.1:
            self._api.set_finished(name)
        elif ending < 0.2:
            self._api.delete("Pod", name, grace_seconds=30)
        self._replace(name)
        self.replaced += 1

    def _replace(self, name):
        del self._uids[name]
        self._api.delete("Pod", name)
        if name in self._claims:
            self._stand_ins.delete_claim(self._claims.pop(name))
        if self._labels[name]["tier"] in PRIORITIES or self._labels[name]["role"] == "elastic":
            self._absent_until[name] = time.monotonic() + _ABSENCE
        else:
            self._create(name)

    def _create(self, name):
        labels, spec = self._labels[name], {}
        if labels["role"] == "store":
            self._claims[name] = f"{name}-{next(self._serial)}"
            self._api.create(claim(self._claims[name]))
            spec["volumes"] = mounting(self._claims[name])
        if labels["role"] in ("model", "elastic"):
            spec |= pod_in(labels["role"])
        if labels["role"] == "model":
            spec["limits"] = limits(mem=labels["group"])
        if labels["role"] == "batch":
            spec["terminationGracePeriodSeconds"] = 300  # the stand-in ends a victim sooner
        if labels["tier"] in PRIORITIES:
            spec["priorityClassName"] = labels["tier"]
        manifest = pod(name, labels=labels, requests={"cpu": "10m"}, **spec)
        self._uids[name] = self._api.create(manifest)["metadata"]["uid"]
        self._absent_until.pop(name, None)
