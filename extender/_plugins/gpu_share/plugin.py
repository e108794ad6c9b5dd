"""The rule itself: verdicts, the allocation and the steps around the Binding."""

import logging
import math
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

from cachetools import LRUCache

from extender import Args, Gauge, Node, Plugin, Pod
from extender._plugins.gpu_share import display, hami
from extender._plugins.gpu_share.fit import Preference, emptiest, fit, fullest, refusal
from extender._plugins.gpu_share.fragmentation import Census, Kind, kind_of
from extender._plugins.gpu_share.ledger import Ledger, as_registered
from extender._plugins.gpu_share.lock import NodeLocks
from extender._plugins.gpu_share.ranking import Strategy, by_use, merit, strategy_for
from extender._plugins.gpu_share.request import (
    CORES,
    GPU,
    MEMORY,
    PERCENTAGE,
    PRIORITY,
    Request,
    Uuids,
    asks_for_gpu,
    containers_of,
    read_request,
    read_uuids,
)

_STUCK_AFTER = 5  # seconds under one lock, after which other nodes are preferred
_MAX_LABEL = 63

_log = logging.getLogger(__name__)


class GPUShareArgs(Args):
    strategy: Strategy = "fragmentation"


class _Demand(NamedTuple):
    request: Request | None
    uuids: Uuids | None
    cpu_and_memory: tuple[int, int]
    strategy: Strategy = "fragmentation"  # for the node


class GPUShare(Plugin[GPUShareArgs]):
    unadvertised_resources = frozenset({MEMORY, PERCENTAGE, CORES, PRIORITY})

    def __init__(self, args: GPUShareArgs) -> None:
        super().__init__(args)
        self._ledgers: dict[str, Ledger] = {}
        self._census = Census()
        self._kinds: dict[str, Kind] = {}  # by UID
        self._locks = NodeLocks(self)
        self._logged: LRUCache[tuple[str, str], bool] = LRUCache(1024)
        self._candidate: Pod | None = None  # one is asked about for many nodes in a row
        self._candidate_demand = _Demand(None, None, (0, 0))

    @staticmethod
    def keeps(pod: Pod) -> Collection[str]:
        return ("containers", "init_containers") if asks_for_gpu(pod) else ()

    def filter(self, pod: Pod, node: Node) -> str | None:
        request, uuids, _, _ = self._demand(pod)
        if request is None:
            return None
        if request.excess:
            return request.excess
        ledger = self._ledgers[node.name]
        if not ledger.problems:
            return refusal(request, ledger.cards_for(uuids))
        if "" in ledger.problems:
            return f"the node's annotation {hami.REGISTER} is malformed"
        return f"a pod on the node has no valid annotation {hami.ALLOCATED}"

    def score(self, pod: Pod, node: Node) -> float:
        request, uuids, asked, strategy = self._demand(pod)
        if request and request.excess:
            return 0
        ledger = self._ledgers[node.name]
        cards = ledger.cards_for(uuids) if uuids else ledger.cards
        if request and strategy != "fragmentation":
            score = by_use(strategy, request, cards, self._preference())
        else:
            cpu = node.allocatable["cpu"] - node.requests["cpu"]
            memory = node.allocatable["memory"] - node.requests["memory"]
            score = merit(self._census.mix(), request, cards, ledger.tenants, cpu, memory, asked)
        # A stuck node is not refused, as it takes a bind there to free an abandoned lock.
        stuck = ledger.lock and request and self._stuck_from(node) <= self.now()
        return score / 100 if stuck else score

    def figures(self, pod: Pod, node: Node) -> str | None:
        request, uuids, _, _ = self._demand(pod)
        if request is None or request.excess:
            return None
        return display.figures(request, uuids, self._ledgers[node.name])

    def shape(self, pod: Pod) -> Hashable:
        return self._demand(pod), self._census.mix()

    def expires(self, node: Node) -> float:
        if self._ledgers[node.name].lock and (stuck := self._stuck_from(node)) > self.now():
            return stuck
        return math.inf

    def victim_cost(self, pod: Pod) -> float:
        """Each pod is someone's work, and so is each card that it holds."""
        kind = self._kinds.get(pod.uid)
        return 1 + kind.portion if kind else 0

    def fresh_node(self, node: Node) -> Node:
        return as_registered(node, GPU)

    def allocate(self, pod: Pod, node: Node) -> Mapping[str, str]:
        request, uuids, _, _ = self._demand(pod)
        if request is None:
            return {}
        ledger = self._ledgers[node.name]
        found = fit(request, ledger.cards_for(uuids), self._preference())
        assert found is not None  # filter has passed
        shares: list[list[hami.Share]] = [[] for _ in containers_of(pod)]
        for consumer in request.consumers:
            ask = consumer.ask
            for device in (ledger.devices[at] for at in sorted(found.chosen[consumer.position])):
                share = hami.Share(device.id, ask.memory_of(device.devmem), ask.cores)
                shares[consumer.position].append(share)
        return hami.assignment(shares, node.name, self.now())

    async def pre_bind(self, pod: Pod, node: Node) -> Mapping[str, str] | None:
        if not asks_for_gpu(pod):
            return None
        await self._locks.acquire(pod, node)
        # HAMi's exporter on the node finds its pods by this label.
        return {hami.ASSIGNED_NODE: node.name} if len(node.name) <= _MAX_LABEL else None

    async def undo_pre_bind(self, pod: Pod, node: Node) -> None:
        if asks_for_gpu(pod):
            await self._locks.release(pod, node)

    def node_added(self, node: Node) -> None:
        ledger = self._ledgers[node.name] = Ledger(node)
        self._census.count_node(len(ledger.devices), 1)
        self._log_problem(node, "")

    def node_removed(self, node: Node) -> None:
        self._census.count_node(len(self._ledgers.pop(node.name).devices), -1)

    def pod_added(self, pod: Pod, node: Node) -> None:
        ledger = self._ledgers[node.name]
        if ledger.devices and (request := read_request(pod)):
            ledger.add(pod, request)
            self._log_problem(node, pod.uid)
            kind = self._kinds[pod.uid] = kind_of(pod, request, ledger.any_card)
            self._census.count(kind, 1)

    def pod_removed(self, pod: Pod, node: Node) -> None:
        if kind := self._kinds.pop(pod.uid, None):
            self._ledgers[node.name].remove(pod)
            self._census.count(kind, -1)

    def report(self) -> Iterable[Mapping[str, str | float]]:
        return display.rows(self._ledgers)

    def gauges(self) -> Iterable[Gauge]:
        return display.gauges(self._ledgers.values(), self._census.mix())

    def _demand(self, pod: Pod) -> _Demand:
        if pod is not self._candidate:
            request, asked = read_request(pod), pod.requests
            uuids = read_uuids(pod) if request else None
            strategy = strategy_for(pod, self.args.strategy)
            demand = _Demand(request, uuids, (asked["cpu"], asked["memory"]), strategy)
            self._candidate, self._candidate_demand = pod, demand
        return self._candidate_demand

    def _preference(self) -> Preference:
        if self.args.strategy == "fragmentation":
            return self._census.mix().preference
        return fullest if self.args.strategy == "binpack" else emptiest

    def _stuck_from(self, node: Node) -> float:
        lock = self._ledgers[node.name].lock
        if lock and any(each.key == lock.holder for each in node.pods):
            return lock.since + _STUCK_AFTER
        return math.inf

    def _log_problem(self, node: Node, uid: str) -> None:
        problem = self._ledgers[node.name].problems.get(uid)
        if problem and (node.name, problem) not in self._logged:
            self._logged[node.name, problem] = True
            _log.warning("The GPUs of node %s are closed, as %s", node.name, problem)
