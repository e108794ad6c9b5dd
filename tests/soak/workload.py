"""The policy, and churn that keeps the cluster near its caps, where a stale count shows."""

import itertools
import random
import time
from contextlib import contextmanager, suppress

from extender.sandbox import ApiError, node, pod
from tests.soak.history import ZONE
from tests.soak.locks import SharedLock

STABLE_NODES = [f"stable-{i}" for i in range(18)]
SPOT_NODES = [f"spot-{i}" for i in range(4)]  # these are cordoned, deleted and created again
WORKER_CAPS = (2, 3)

# How many pods of each role and group exist at a time. Some groups always have room, some never.
POPULATION = {
    ("broker", "a"): 17,
    ("broker", "b"): 18,
    ("broker", "c"): 21,
    ("keeper", "a"): 10,
    ("worker", "a"): 46,
    ("web", "a"): 20,
}
_BACKLOG = 24  # pending pods that kube-scheduler has yet to place or refuse
_NODE_INTERVAL = 1.5


def rules(worker_cap):
    def cap(role, **args):
        match = {"podSelector": {"matchLabels": {"role": role}}}
        return {"name": f"{role}s", "plugin": "GroupCap", "match": match, "args": args}

    return [
        cap("broker", max=1, groupBy=["group"]),
        cap("keeper", max=3, topologyKey=ZONE),
        cap("worker", max=worker_cap),
        {"name": "fit", "plugin": "ResourceFit"},
    ]


class Churn:
    """Replaces pods as fast as they are bound, under the same names, as a StatefulSet would."""

    def __init__(self, api, recorder, seed):
        self._api, self._recorder = api, recorder
        self._random = random.Random(f"pods {seed}")
        self._node_random = random.Random(f"nodes {seed}")
        self._manifests = {
            (name := f"{role}-{group}-{i}"): pod(
                name, labels={"role": role, "group": group}, requests={"cpu": "10m"}
            )
            for (role, group), size in POPULATION.items()
            for i in range(size)
        }
        self._uids, self._spot_nodes = {}, dict.fromkeys(SPOT_NODES, "ready")
        self._lock = SharedLock()
        self.replaced = 0  # pods that were bound, and so a lower bound on the binds

    def populate(self):
        zones = itertools.cycle("abc")
        self._api.create_all(node(name, zone=next(zones)) for name in STABLE_NODES)
        self._api.create_all(node(name) for name in SPOT_NODES)
        for name in self._manifests:
            self._create(name)

    def churn_pods(self, stop):
        while not stop.is_set():
            with self._lock.shared():
                self._change_a_pod()

    def churn_nodes(self, stop):
        while not stop.wait(_NODE_INTERVAL):
            with self._lock.shared():
                self._change_a_node()

    @contextmanager
    def paused(self):
        """Afterwards it goes on from whatever the recorder has, which may be an earlier state."""
        with self._lock.alone():
            yield
            nodes, pods = self._recorder.current("Node"), self._recorder.current("Pod")
            for name in SPOT_NODES:
                cordoned = name in nodes and nodes[name].cordoned
                state = "cordoned" if cordoned else "ready" if name in nodes else "deleted"
                self._spot_nodes[name] = state
            self._uids = {name: each.uid for name, each in pods.items()}
            for name in self._manifests.keys() - pods.keys():
                with suppress(ApiError):  # it is there if it had finished
                    self._api.delete("Pod", name)
                self._create(name)

    def _change_a_pod(self):
        seen = self._recorder.current("Pod")
        seen = {name: each for name, each in seen.items() if each.uid == self._uids[name]}
        bound = sorted(name for name, each in seen.items() if each.node)
        pending = sorted(seen.keys() - bound)
        backlog = len(self._uids) - len(bound) - sum(seen[name].refused for name in pending)
        if backlog >= _BACKLOG or not bound:
            time.sleep(0.05)
        elif pending and self._random.random() < 0.03:  # this races with its bind
            self._replace(self._random.choice(pending))
        else:
            self._retire(self._random.choice(bound))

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
        self._api.delete("Pod", name)
        self._create(name)

    def _create(self, name):
        self._uids[name] = self._api.create(self._manifests[name])["metadata"]["uid"]
