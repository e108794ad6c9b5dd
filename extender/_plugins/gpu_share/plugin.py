"""The rule itself: verdicts, the allocation and the steps around the Binding."""

import logging
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

from cachetools import LRUCache

from extender import Gauge, Node, Plugin, Pod, WatchFeed
from extender._plugins.gpu_share import cost, display, hami, metrics
from extender._plugins.gpu_share.cards import Cards
from extender._plugins.gpu_share.fit import Preference, emptiest, fit, fullest, refusal
from extender._plugins.gpu_share.fragmentation import Census, Kind, kind_of
from extender._plugins.gpu_share.health import Health
from extender._plugins.gpu_share.ledger import Ledger, as_registered
from extender._plugins.gpu_share.lock import STUCK, NodeLocks
from extender._plugins.gpu_share.quotas import Quotas, ResourceQuota, Standing, standing_of
from extender._plugins.gpu_share.ranking import Strategy, by_links, by_use, merit, strategy_for
from extender._plugins.gpu_share.rejections import REJECTED, FailedPod, Rejections
from extender._plugins.gpu_share.request import (
    Request,
    Uuids,
    containers_of,
    read_request,
    read_uuids,
)
from extender._plugins.gpu_share.resources import Resources

_NO_CARDS = "no GPUs are registered"
_NOT_OURS = 100  # the score that leaves a node to kube-scheduler
_MAX_LABEL = 63

_log = logging.getLogger(__name__)


class GPUShareArgs(Resources):
    strategy: Strategy = "fragmentation"


class _Demand(NamedTuple):
    request: Request | None
    uuids: Uuids | None
    cpu_and_memory: tuple[int, int]
    strategy: Strategy = "fragmentation"  # for the node
    scheduler_name: str = ""


class GPUShare(Plugin[GPUShareArgs]):
    unadvertised_resources = Resources().unadvertised

    def __init__(self, args: GPUShareArgs) -> None:
        super().__init__(args)
        self.unadvertised_resources = args.unadvertised
        self._quotas, self._rejections = Quotas(args), Rejections(self.now)
        self.quotas = WatchFeed(
            "v1",
            "resourcequotas",
            into=ResourceQuota,
            on_change=self._quotas.on_change,
            if_allowed=True,
        )
        self.failed_pods = WatchFeed(
            "v1",
            "pods",
            into=FailedPod,
            field_selector="status.phase=Failed",
            label_selector=hami.ASSIGNED_NODE,
            on_change=self._rejections.on_change,
        )
        self._ledgers: dict[str, Ledger] = {}
        self._census, self._health = Census(), Health(self.warn)
        self._kinds: dict[str, Kind] = {}  # by UID
        self._locks = NodeLocks(self)
        self._logged: LRUCache[tuple[str, str], bool] = LRUCache(1024)
        self._candidate: Pod | None = None  # one is asked about for many nodes in a row
        self._candidate_demand = _Demand(None, None, (0, 0))
        self._candidate_standing: Standing | None = None

    @staticmethod
    def keeps(pod: Pod) -> Collection[str]:
        """For any extended resource, as a later policy may give it as the name of a GPU."""
        extended = any("/" in name for name in pod.limits_or_requests)
        return ("containers", "init_containers", "affinity") if extended else ()

    def filter(self, pod: Pod, node: Node) -> str | None:
        demand = self._demand(pod)
        if (request := demand.request) is None:
            return None
        if request.flaw:
            return request.flaw
        ledger = self._ledgers[node.name]
        if "" in ledger.problems:
            return f"the node's annotation {hami.REGISTER} is malformed"
        if ledger.problems:
            return f"a pod on the node has no valid annotation {hami.ALLOCATED}"
        if not ledger.devices:
            return _needs_sharing(demand) if self._has_whole_cards(node) else _NO_CARDS
        if ledger.lock and self._locks.is_stuck(ledger.lock, node, demand.scheduler_name):
            return STUCK
        if self._rejections.closes(node.name, pod):
            return REJECTED
        cards = ledger.cards_for(demand.uuids)
        if not self._quotas.limits(pod.namespace):
            return refusal(request, cards)
        if isinstance(affordable := self._within_quota(pod, request, cards), str):
            return affordable
        return refusal(request, affordable) and (refusal(request, cards) or cost.OVER_MEMORY)

    def filter_placed(self, pod: Pod, node: Node) -> str | None:
        """Wishes, quotas and closed cards decide where a pod may start, and not if it may stay."""
        request = self._demand(pod).request
        if request and self._ledgers[node.name].overfills(pod, request):
            return "a GPU is given out beyond its capacity"
        return None

    def tally(self, pod: Pod, node: Node) -> str | None:
        return display.overfull(self._ledgers[node.name])

    def needs_allocation(self, pod: Pod) -> bool:
        return self._demand(pod).request is not None

    def filter_unallocated(self, pod: Pod, node: Node) -> str | None:
        demand = self._demand(pod)
        if demand.request and demand.request.flaw:
            return demand.request.flaw
        if hami.runs_on(node):
            return "the pod would get no GPU there, as the rule's match or mode leaves it out"
        return _needs_sharing(demand) if self._has_whole_cards(node) else None

    def score(self, pod: Pod, node: Node) -> float:
        request, uuids, asked, strategy, _ = self._demand(pod)
        if request and request.flaw:
            return 0
        ledger = self._ledgers[node.name]
        if request and not ledger.devices:
            return _NOT_OURS if self._has_whole_cards(node) else 0
        cards = ledger.cards_for(uuids) if uuids else ledger.cards
        if request and strategy != "fragmentation":
            score = by_use(strategy, request, cards, self._preference())
        else:
            cpu = node.allocatable["cpu"] - node.requests["cpu"]
            memory = node.allocatable["memory"] - node.requests["memory"]
            score = merit(self._census.mix(), request, cards, ledger.tenants, cpu, memory, asked)
        if request and request.linked:
            score = by_links(score, request, cards, self._preference())
        return score / 100 if request and self._rejections.is_avoided(node.name) else score

    def picks_node(self, pod: Pod) -> bool:
        return self.needs_allocation(pod)

    def figures(self, pod: Pod, node: Node) -> str | None:
        demand, ledger = self._demand(pod), self._ledgers[node.name]
        if (request := demand.request) is None or request.flaw or self._has_whole_cards(node):
            return None
        reason = self.filter(pod, node)
        if reason == STUCK:
            return f"it reads {node.annotations[hami.LOCK]}"
        if reason in (cost.OVER_MEMORY, cost.OVER_CORES):
            uses = self._quotas.uses(pod.namespace, self._standing(pod))
            return cost.figures(uses, request, ledger.cards)
        return display.figures(request, demand.uuids, ledger)

    def shape(self, pod: Pod) -> Hashable:
        demand, mix = self._demand(pod), self._census.mix()
        if demand.request is None:
            return demand, mix
        standing = self._standing(pod) if self._quotas.limits(pod.namespace) else None
        return demand, mix, standing, self._rejections.closed_to(pod)

    def group(self, pod: Pod) -> Hashable | None:
        is_limited = self._quotas.limits(pod.namespace) and self.args.are_named_by(pod)
        return pod.namespace if is_limited else None

    def expires(self, node: Node) -> float:
        lock, avoided = self._ledgers[node.name].lock, self._rejections.expires(node.name)
        return min(avoided, self._locks.expires(lock, node)) if lock else avoided

    def victim_cost(self, pod: Pod) -> float:
        """Each pod is someone's work, and so is each card that it holds."""
        kind = self._kinds.get(pod.uid)
        return 1 + kind.portion if kind else 0

    def fresh_node(self, node: Node) -> Node:
        return as_registered(node, self.args.resource_count_name)

    def allocate(self, pod: Pod, node: Node) -> Mapping[str, str]:
        demand, ledger = self._demand(pod), self._ledgers[node.name]
        if (request := demand.request) is None or not ledger.devices:
            return {}
        cards = self._within_quota(pod, request, ledger.cards_for(demand.uuids))
        found = None if isinstance(cards, str) else fit(request, cards, self._preference())
        assert found is not None  # filter has passed
        shares: list[list[hami.Share]] = [[] for _ in containers_of(pod)]
        for consumer in request.consumers:
            ask = consumer.ask
            for device in (ledger.devices[at] for at in sorted(found.chosen[consumer.position])):
                share = hami.Share(device.id, ask.memory_of(device.devmem), ask.cores)
                shares[consumer.position].append(share)
        return hami.assignment(shares, node.name, self.now())

    async def pre_bind(self, pod: Pod, node: Node) -> Mapping[str, str] | None:
        if not (self.needs_allocation(pod) and hami.runs_on(node)):
            return None
        if self.quotas.denied:
            self.warn(pod, "GPUQuotasUnknown", f"GPU quotas may not hold: {self.quotas.denied}")
        await self._locks.acquire(pod, node)
        # HAMi's exporter on the node finds its pods by this label.
        return {hami.ASSIGNED_NODE: node.name} if len(node.name) <= _MAX_LABEL else None

    async def undo_pre_bind(self, pod: Pod, node: Node) -> None:
        await self._locks.release(pod, node)

    def node_added(self, node: Node) -> None:
        ledger = self._ledgers[node.name] = Ledger(node)
        self._census.count_node(len(ledger.devices), 1)
        self._health.node_added(ledger)
        self._log_problem(node, "")
        if not ledger.lock:
            self._locks.note_unlocked(node)

    def node_removed(self, node: Node) -> None:
        self._census.count_node(len(self._ledgers.pop(node.name).devices), -1)

    def pod_added(self, pod: Pod, node: Node) -> None:
        ledger = self._ledgers[node.name]
        if request := self._charge(pod, node):
            self._health.pod_added(pod, request, ledger)
        if request and ledger.devices:
            ledger.add(pod, request)
            self._log_problem(node, pod.uid)
            kind = self._kinds[pod.uid] = kind_of(pod, request, ledger.any_card)
            self._census.count(kind, 1)

    def pod_removed(self, pod: Pod, node: Node) -> None:
        self._quotas.remove(pod)
        self._health.pod_removed(pod)
        if kind := self._kinds.pop(pod.uid, None):
            self._ledgers[node.name].remove(pod)
            self._census.count(kind, -1)

    def outside_pod_added(self, pod: Pod, node: Node) -> None:
        self._charge(pod, node)

    def outside_pod_removed(self, pod: Pod, node: Node) -> None:
        self._quotas.remove(pod)

    def report(self) -> Iterable[Mapping[str, str | float]]:
        return display.rows(self._ledgers, self._health.vanished())

    def report_groups(self) -> Iterable[Mapping[str, str | float]]:
        return display.namespace_rows(self._quotas)

    def usage(self, node: Node) -> Mapping[str, tuple[float, float]]:
        """In cards, where Kubernetes counts slots."""
        if not (cards := self._ledgers[node.name].cards.each):
            return {}
        used = sum(card.portion(card.used) for card in cards)
        return {self.args.resource_count_name: (used, len(cards))}

    def gauges(self) -> Iterable[Gauge]:
        ledgers = self._ledgers.values()
        yield from metrics.by_model(ledgers, self._census.mix())
        yield from metrics.faults(ledgers, self._health.vanished())
        yield from metrics.by_namespace(self._quotas)
        yield from metrics.by_card(ledgers)

    def _demand(self, pod: Pod) -> _Demand:
        if pod is not self._candidate:
            request, asked = read_request(pod, self.args), pod.requests
            uuids = read_uuids(pod) if request else None
            strategy = strategy_for(pod, self.args.strategy)
            demand = _Demand(
                request, uuids, (asked["cpu"], asked["memory"]), strategy, pod.scheduler_name
            )
            self._candidate, self._candidate_demand, self._candidate_standing = pod, demand, None
        return self._candidate_demand

    def _standing(self, pod: Pod) -> Standing:
        self._demand(pod)
        self._candidate_standing = self._candidate_standing or standing_of(pod)
        return self._candidate_standing

    def _within_quota(self, pod: Pod, request: Request, cards: Cards) -> Cards | str:
        return cost.within(self._quotas.left(pod.namespace, self._standing(pod)), request, cards)

    def _charge(self, pod: Pod, node: Node) -> Request | None:
        """Count a placed pod against its quotas. Returns its request if HAMi serves it."""
        request = read_request(pod, self.args)
        if not (request and request.consumers and hami.runs_on(node)):
            return None
        self._quotas.add(pod, cost.granted(pod, request, node))
        if not pod.ready:  # tell those that start, and not every pod each hour
            for name, flaw in self._quotas.flaws(pod.namespace).items():
                self.warn(pod, "GPUQuotaInBytes", f"Quota {name} limits no GPU memory: {flaw}")
        return request

    def _has_whole_cards(self, node: Node) -> bool:
        """Whether another device plugin serves it, such as NVIDIA's own."""
        return node.allocatable[self.args.resource_count_name] > 0 and not hami.runs_on(node)

    def _preference(self) -> Preference:
        if self.args.strategy == "fragmentation":
            return self._census.mix().preference
        return fullest if self.args.strategy == "binpack" else emptiest

    def _log_problem(self, node: Node, uid: str) -> None:
        problem = self._ledgers[node.name].problems.get(uid)
        if problem and (node.name, problem) not in self._logged:
            self._logged[node.name, problem] = True
            _log.warning("The GPUs of node %s are closed, as %s", node.name, problem)


def _needs_sharing(demand: _Demand) -> str | None:
    """Another device plugin would give the pod any whole cards, with no limit."""
    is_content = demand.request is None or (demand.request.whole and not demand.uuids)
    return None if is_content else "the node cannot share its GPUs"
