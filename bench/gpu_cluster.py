"""The trace's machines and tasks, as nodes and pods before the extender's engine."""

import itertools
import time
from collections import Counter
from typing import NamedTuple

import msgspec

from bench.gpu_trace import Task
from extender import Pod
from extender._engine.engine import Engine
from extender._framework.policy import parse_policy
from extender._framework.registry import load_plugins
from extender._model.node import decode_node
from extender._model.pod import decode_candidate
from extender._plugins import BUILT_IN
from extender.sandbox import pod
from extender.sandbox._device_plugin import card, gpu_node
from extender.testing._feeds import set_not_ready

CARD_MIB = 16000
SHORTEST_RULE = {"name": "gpu", "plugin": "GPUShare"}
# The trace has only nodes with GPUs, so the rule is asked to place the pods without a GPU too.
RULE = SHORTEST_RULE | {"shortlist": 1}


class Placed(NamedTuple):
    task: Task
    pod: Pod


class Cluster:
    def __init__(self, rules, nodes):
        self.engine = Engine(time.time)
        policy = {"apiVersion": "kube-extender/v1", "kind": "SchedulingPolicy", "rules": rules}
        self.engine.apply(parse_policy(msgspec.json.encode(policy), load_plugins(BUILT_IN, [])))
        for feed in (feed for rule in self.engine.rules for feed in rule.host.feeds.values()):
            set_not_ready(feed, None)  # current, and empty: there are no quotas or failed pods
        for manifest in nodes:
            self.engine.cache.on_node(None, decode_node(msgspec.json.encode(manifest)))
        list(self.engine.cache.start())
        self.names = list(self.engine.cache.nodes)

    def decode(self, manifest):
        return decode_candidate(msgspec.json.encode(manifest))

    def timed_filter(self, candidate, names):
        started = time.process_time()
        feasible = self.engine.filter(candidate, names).feasible
        return feasible, time.process_time() - started

    def bind(self, candidate, name, *, ready=False):
        admitted = self.engine.admit(candidate, name)
        bound = msgspec.structs.replace(admitted.reservation.pod, ready=ready)
        self.engine.cache.on_pod(None, bound)
        return bound


class TraceCluster(Cluster):
    """It stands in for kube-scheduler, and fails as soon as a card or node is overcommitted."""

    def __init__(self, rule, machines):
        super().__init__([rule], map(_node, machines))
        self.machines = {each.name: each for each in machines}
        self.demand = 0  # of the placed tasks, in thousandths of a card
        self._room = {each.name: (each.cpu, each.memory) for each in machines}
        self._card_mib, self._node_mib = Counter(), Counter()
        self._serial = itertools.count()

    def candidate(self, task):
        return self.decode(_pod(next(self._serial), task))

    def offered(self, task):
        """The nodes that kube-scheduler's own filter would pass."""
        cpu, memory = task.cpu, task.memory
        return [name for name, room in self._room.items() if room[0] >= cpu and room[1] >= memory]

    def fits(self, task):
        return bool(self.engine.accepted(self.candidate(task), self.offered(task)))

    def schedule(self, task):
        candidate = self.candidate(task)
        feasible = self.engine.filter(candidate, self.offered(task)).feasible
        if not feasible:
            return None
        return self.place(task, candidate, max(feasible, key=self._least_allocated))

    def place(self, task, candidate, name):
        placed = Placed(task, self.bind(candidate, name))
        self._account(placed, 1)
        return placed

    def remove(self, placed):
        self.engine.cache.on_pod(placed.pod, None)
        self._account(placed, -1)

    def idle_cards(self):
        """Those on nodes that have no GPU pod."""
        return sum(each.cards for each in self.machines.values() if not self._node_mib[each.name])

    def _least_allocated(self, name):
        (cpu, memory), machine = self._room[name], self.machines[name]
        return cpu / machine.cpu + memory / machine.memory

    def _account(self, placed, sign):
        """By what the pod's annotation gave out, and not by the extender's own ledger."""
        task, name = placed.task, placed.pod.node_name
        machine, (cpu, memory) = self.machines[name], self._room[name]
        ledger = placed.pod.annotations.get("hami.io/vgpu-devices-allocated", "").rstrip(":;")
        shares = {
            uuid: int(mib) for uuid, _, mib, _ in (s.split(",") for s in ledger.split(":") if s)
        }
        assert list(shares.values()) == [task.milli * CARD_MIB // 1000] * task.cards
        assert shares.keys() <= {f"{name}-{at}" for at in range(machine.cards)}
        assert not task.models or machine.model in task.models
        for uuid, mib in shares.items():
            self._card_mib[uuid] += sign * mib
            self._node_mib[name] += sign * mib
            assert self._card_mib[uuid] <= CARD_MIB
        self._room[name] = cpu - sign * task.cpu, memory - sign * task.memory
        assert min(self._room[name]) >= 0
        self.demand += sign * task.demand


def _node(machine):
    cards = [
        card(f"{machine.name}-{at}", type=f"NVIDIA {machine.model}", devmem=CARD_MIB)
        for at in range(machine.cards)
    ]
    return gpu_node(machine.name, cards, cpu=f"{machine.cpu}m", memory=f"{machine.memory}Mi")


def _pod(index, task):
    share = dict.fromkeys(("nvidia.com/gpumem-percentage", "nvidia.com/gpucores"), task.milli // 10)
    return pod(
        f"pod-{index}",
        annotations={"nvidia.com/use-gputype": ",".join(task.models)} if task.models else None,
        requests={"cpu": f"{task.cpu}m", "memory": f"{task.memory}Mi"},
        limits={"nvidia.com/gpu": task.cards, **share} if task.cards else None,
    )
