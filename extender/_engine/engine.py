"""Combines the rules in force into verdicts. Nothing here awaits, so each sees one state.

A candidate never counts against itself, whether it is bound, reserved or held.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from extender._cache.cluster import ClusterCache, NodeEvent
from extender._cache.placements import Reservation
from extender._engine import picking
from extender._engine.arrays.memo import Values
from extender._engine.arrays.offer import Offer
from extender._engine.arrays.slots import NodeSet, NodeSlots
from extender._engine.filters import CachedCluster
from extender._engine.holds import crowded_nodes, holds_that_yield, made_room
from extender._engine.host import Failed, PluginEvent, PluginHost, Surroundings
from extender._engine.rule import Rule
from extender._engine.unallocated import Unallocated
from extender._framework.keeping import KeptFields
from extender._framework.plugin import overrides
from extender._framework.policy import Mode, Policy, RuleSpec
from extender._framework.registry import PluginClass
from extender._model import reasons
from extender._model.filters import Filters, Terms
from extender._model.frozen import FrozenMap
from extender._model.node import Node
from extender._model.pod import OWN_ANNOTATIONS, Pod
from extender._model.reasons import Refusal
from extender._model.spec import NOT_KEPT, only
from extender._telemetry.logs import SILENT, Logger, LogThrottle

N = TypeVar("N", int, NDArray[np.int32])

_CRITICAL = ("system-node-critical", "system-cluster-critical")
_UNCHANGED = nullcontext()

Refused = dict[Refusal, list[str]]  # with the nodes that got each


@dataclass
class Filtered:
    feasible: Sequence[str] = ()
    refused: Refused = field(default_factory=dict)
    audited: Refused = field(default_factory=dict)  # of those that passed
    passed: Sequence[str] = ()  # more than are feasible, if a shortlist has cut them down
    # Refused nodes on which kube-scheduler should not look for victims either.
    unresolvable: Collection[str] = ()
    shortlist: Sequence[str] = ()  # those of the feasible that a shortlist chose


class Priorities(NamedTuple):
    names: Sequence[str]
    scores: Sequence[int]


class Admitted(NamedTuple):
    reservation: Reservation
    allocation: Mapping[str, str]
    overridden: list[Rule]  # they object, but are not enforced or their maxWait is over


class Engine:
    def __init__(
        self,
        now: Callable[[], float],
        plugins: Iterable[PluginClass] = (),
        *,
        log: Logger = SILENT,
        on_node_event: NodeEvent = lambda node, reason, message: None,
        on_failure: Callable[[BaseException], None] = lambda error: None,
        on_plugin_event: PluginEvent = lambda subject, reason, message: None,
    ) -> None:
        """`plugins` are all that a later policy may name: pods keep what any of them reads."""
        self.now = now
        self.cache = ClusterCache(now, log, on_node_event)
        self.rules: list[Rule] = []
        self.kept_fields = KeptFields(())
        self._known_resources: set[str] = set()
        self.load(plugins)
        # These two are for whoever watches storage. None: a claim is not known to be bound.
        self.volume_terms: Callable[[Pod], Sequence[Terms] | None] = lambda pod: None
        self.attach_limit: Callable[[str], float] = lambda node_name: 1  # the least there can be
        self._cluster = CachedCluster(self.cache)
        self._slots = NodeSlots()
        self._surroundings = Surroundings(
            self.cache, self._slots, now, log, on_failure, on_plugin_event
        )
        self._on_node_event = on_node_event
        self._rejections = LogThrottle(interval=3600)
        self.apply(())

    # The policy.

    def load(self, plugins: Iterable[PluginClass]) -> None:
        """Learn of plugins that a later policy may name."""
        for plugin in plugins:
            self.kept_fields.add([plugin])
            self._known_resources.update(plugin.unadvertised_resources)

    def apply(self, policy: Policy) -> None:
        """Switch in one step. A plugin whose `args` and `match` stay keeps its state and feeds."""
        self.kept_fields.add(spec.plugin for spec in policy)
        current = {rule.name: rule for rule in self.rules}
        self.rules = [self._rule(spec, current.get(spec.entry.name)) for spec in policy]
        self.unadvertised_resources = {
            name for rule in self.rules for name in rule.host.plugin.unadvertised_resources
        }
        self._unserved = sorted(self._known_resources - self.unadvertised_resources)
        self._guards = [r for r in self.rules if overrides(r.spec.plugin, "needs_allocation")]
        self.cache.registry.replace_listeners(
            [self._slots, self._cluster, *(rule.host for rule in self.rules)]
        )

    def exemption(self, pod: Pod) -> str | None:
        if pod.daemon and self.cache.has_daemon_set(pod):
            return "it belongs to a DaemonSet"
        name = pod.priority_class_name
        known = self.cache.priority_classes.get(name)
        if name in _CRITICAL or (known and known.annotations.get("kube-extender/exempt") == "true"):
            return f"its PriorityClass {name} is exempt"
        return None

    def rules_for(self, pod: Pod, mode: Mode = "enforce") -> list[Rule]:
        """The rules of this mode that the pod is subject to. None gets what is not there."""
        exempt = self.exemption(pod)
        return [
            rule
            for rule in self.rules
            if rule.mode == mode and (rule.allocates or not exempt) and rule.applies_to(pod)
        ]

    @property
    def rejected_nodes(self) -> dict[str, str]:
        """Those that cannot be decoded, or that an enforced rule's plugin failed on, with why."""
        return {
            name: f"rule {rule.name}: {error}"
            for rule in self.rules
            if rule.mode == "enforce"
            for name, error in rule.host.failed_nodes.items()
        } | self.cache.undecodable_nodes

    # Verdicts on many nodes, from the memo.

    def filter(self, pod: Pod, names: Sequence[str], tried: Mapping[str, int] = {}) -> Filtered:
        """`tried` says how often the pod has come back from each node, for the shortlists."""
        with self.as_candidate(pod):
            offer = Offer(self._slots, names)
            refused = self._narrow(pod, offer, self.rules_for(pod))
            result = Filtered(refused=refused, passed=offer.names)
            for rule in self.rules_for(pod, "audit"):
                result.audited |= _refused(rule, offer, rule.refusals(pod, offer.slots))
            for rule in self.rules:
                if (size := rule.spec.entry.shortlist) and rule.applies_to(pod):
                    scores, domains = (
                        rule.scores(pod, offer.slots),
                        rule.host.domains.of(offer.slots),
                    )
                    result.shortlist = offer.shortlist(
                        size, scores, domains, tried, pod.nominated_node
                    )
            for rule in self.rules:  # last, so that a written shortlist has all nodes before it
                if picking.picks_node(rule, pod):
                    offer, picked = picking.pick(pod, rule, offer, tried, self.cache.nodes)
                    result.shortlist = picked or result.shortlist
            result.feasible = offer.names if result.shortlist else result.passed
            return result

    def accepted(
        self, pod: Pod, names: Sequence[str], rules: Sequence[Rule] | None = None
    ) -> Sequence[str]:
        """The nodes that none of these rules refuses; by default, none of the enforced ones."""
        with self.as_candidate(pod):
            offer = Offer(self._slots, names)
            self._narrow(pod, offer, self.rules_for(pod) if rules is None else rules)
            return offer.names

    def scores(self, pod: Pod, names: Sequence[str]) -> list[int]:
        """From 0 to 10: the weighted mean of the rules' scores. An unknown node gets 0."""
        scores: list[int] = self._scores(pod, names).tolist()
        return scores

    def priorities(self, pod: Pod, names: Sequence[str]) -> Priorities:
        """The scores, with the lowest moved to 0 and left out, which ranks alike in fewer bytes."""
        scores = self._scores(pod, names)
        scores -= scores.min(initial=10)
        preferred = scores.astype(np.bool_)
        return Priorities(list(compress(names, preferred.tobytes())), scores[preferred].tolist())

    def best_figures(self, pod: Pod, rule: Rule, names: Sequence[str]) -> tuple[str, str | None]:
        """The node that the rule scores best, and the rule's figures there."""
        with self.as_candidate(pod):
            best = names[int(rule.scores(pod, self._slots.of(names)).argmax())]
            return best, rule.host.figures(pod, self.cache.nodes[best])

    def broken_promise(self, pod: Pod) -> tuple[Rule, str, str, object, object] | None:
        """A remembered verdict that differs from a fresh one: whose, which, where, and both."""
        with self.as_candidate(pod):
            for rule in (rule for rule in self.rules if rule.applies_to(pod)):
                nodes = list(filter(rule.host.governs, self.cache.nodes.values()))
                slots = self._slots.of([node.name for node in nodes])
                for node, code in zip(nodes, rule.refusals(pod, slots).tolist(), strict=True):
                    if (kept := rule.by_code[int(code)]) != (fresh := rule.refusal(pod, node)):
                        return rule, "filter", node.name, kept and str(kept), fresh and str(fresh)
                if rule.scores_nodes or rule.spec.entry.shortlist or picking.picks_node(rule, pod):
                    for node, score in zip(nodes, rule.scores(pod, slots).tolist(), strict=True):
                        if abs(score - (now := rule.score(pod, node))) > 1e-6:
                            return rule, "score", node.name, score, now
        return None

    # Verdicts on one node, computed afresh.

    def check(self, pod: Pod, node_name: str) -> Refusal | None:
        with self.as_candidate(pod, node_name):
            return next(self._refusals(pod, node_name), None)

    def score(self, pod: Pod, node: Node) -> int:
        rules = self._scoring(pod)
        with self.as_candidate(pod):
            return _tenths(sum(rule.weight * round(rule.score(pod, node)) for rule in rules), rules)

    def refusing_rules(self, pod: Pod, node_name: str) -> list[Rule]:
        """All that refuse the node. None, too, if removing pods cannot be what it takes."""
        with self.as_candidate(pod, node_name):
            refusals = list(self._refusals(pod, node_name))
        if any(each.rule is None or each.plugin_failed for each in refusals):
            return []
        return [rule for rule in self.rules if any(each.rule == rule.name for each in refusals)]

    def admit(self, pod: Pod, node_name: str) -> Admitted | Refusal:
        """The second check, the allocation and the reservation, in one step."""
        with self.as_candidate(pod, node_name):
            if refusal := next(self._refusals(pod, node_name), None):
                return refusal
            node = self.cache.nodes[node_name]
            if isinstance(allocation := self._allocate(pod, node), Refusal):
                return allocation
            overridden = [
                rule
                for rule in self.rules
                if rule.mode != "enforce" or rule.is_overdue(pod)
                if not self.exemption(pod) and rule.applies_to(pod) and rule.objection(pod, node)
            ]
        reservation = self.cache.reserve(self.as_bound(pod, node_name, allocation))
        return Admitted(reservation, allocation, overridden)

    def assume(self, pod: Pod, node_name: str) -> Pod | None:
        """The pod as it would be on that node. None if it cannot be allocated what it needs."""
        if (node := self.cache.nodes.get(node_name)) is None:
            return None
        if not (rules := [rule for rule in self.rules_for(pod) if rule.allocates]):
            return self.as_bound(pod, node_name, {})
        with self.as_candidate(pod, node_name):
            if any(rule.refusal(pod, node) for rule in rules):
                return None
            allocation = self._allocate(pod, node)
        if isinstance(allocation, Refusal):
            return None
        return self.as_bound(pod, node_name, allocation)

    def as_bound(self, pod: Pod, node_name: str, allocation: Mapping[str, str]) -> Pod:
        notes = FrozenMap({**pod.annotations, **allocation}) if allocation else pod.annotations
        bound = replace(
            pod, node_name=node_name, scheduled=self.now(), annotations=notes, spec=NOT_KEPT
        )
        fields = self.kept_fields(bound)
        return replace(bound, spec=only(pod.spec, fields)) if fields else bound

    # What kube-scheduler would say.

    def filters(self, pod: Pod) -> Filters:
        """For a pod with its whole spec. Valid until the cache changes, if only in a what-if."""
        volumes = self.volume_terms(pod) if pod.spec.claims else ()
        return Filters(pod, self._cluster, self.unadvertised_resources, volumes, self.attach_limit)

    # What if.

    def what_if(
        self, *, without: Iterable[str] = (), pods: Iterable[Pod] = (), nodes: Sequence[Node] = ()
    ) -> AbstractContextManager[None]:
        """Judge as if those UIDs were gone, and these new nodes and `assume`d pods were there.

        It leaves no trace, not even on the memo. The body must not await.
        """
        counted = self.cache.registry.pods
        changes: dict[str, Pod | None] = {uid: None for uid in without if uid in counted}
        changes |= {pod.uid: pod for pod in pods}
        return self._pretend(changes, nodes) if changes or nodes else _UNCHANGED

    def without_holds(self) -> AbstractContextManager[None]:
        """For the figures that users see. A hold often counts beside the victim it replaces."""
        cache = self.cache
        return self.what_if(without=[uid for uid in cache.holds if uid not in cache.placed])

    def fresh_node(self, node: Node) -> Node:
        """The node as it was when it joined: without the locks and faults that plugins know of."""
        for rule in self.rules:
            node = rule.host.fresh_node(node)
        return node

    def as_candidate(self, pod: Pod, node_name: str = "") -> AbstractContextManager[None]:
        """The cluster as it counts against this pod, on the given node or in general."""
        if not (self.cache.holds or self.cache.dead or pod.uid in self.cache.registry.pods):
            return _UNCHANGED
        yielding = holds_that_yield(self.cache, pod, node_name)
        dead = self.cache.dead.get(node_name, {})
        return self.what_if(
            without=[pod.uid, *yielding], pods=[p for p in dead.values() if p.uid != pod.uid]
        )

    # For those who keep pods waiting.

    def pack(self, names: Sequence[str]) -> NodeSet:
        return self._slots.pack(names)

    def unpack(self, nodes: NodeSet | None) -> list[str]:
        """None stands for all nodes."""
        return list(self.cache.nodes) if nodes is None else self._slots.unpack(nodes)

    def equivalence_key(self, pod: Pod) -> tuple[Hashable, bool]:
        """Equal for pods that get equal verdicts, and whether that is certain.

        Where a plugin gives no shape, the replicas of one workload are only taken to be alike.
        """
        shapes = [(r, r.is_overdue(pod), r.host.shape(pod)) for r in self.rules_for(pod)]
        standing = pod.priority, bool(self.exemption(pod)), pod.uid in self.cache.holds and pod.uid
        key: tuple[Any, ...] = pod.tolerations, pod.requests, standing, *shapes
        if all(shape is not None for _, _, shape in shapes):
            return key, True
        notes = frozenset(
            each for each in pod.annotations.items() if each[0] not in OWN_ANNOTATIONS
        )
        key += pod.namespace, pod.owner, pod.labels, notes, pod.spec.containers
        return key, False

    @contextmanager
    def _pretend(self, changes: dict[str, Pod | None], nodes: Sequence[Node]) -> Iterator[None]:
        registry, hosts = self.cache.registry, [rule.host for rule in self.rules]
        for host in hosts:
            host.begin_what_if()
        for node in nodes:
            registry.register(node)
        before = {uid: registry.put(uid, pod) for uid, pod in changes.items()}
        try:
            yield
        finally:
            for uid, pod in reversed(before.items()):
                registry.put(uid, pod)
            for node in reversed(nodes):
                registry.unregister(node.name)
            for host in hosts:
                host.end_what_if()

    def _narrow(self, pod: Pod, offer: Offer, rules: Sequence[Rule]) -> Refused:
        cache, refused = self.cache, Refused()
        unusual = {*cache.registry.undecodable, *cache.dead}
        unusual.update(self._unallocated(pod).refused(cache.nodes, offer.names))
        for name in offer.out_of_service(unusual):
            if refusal := self.check(pod, name):
                refused.setdefault(refusal, []).append(name)
        if refused:
            offer.drop([name for names in refused.values() for name in names])
        own_room = self._narrow_by_holds(pod, offer, refused) if cache.holds else None
        for rule in rules:
            codes = rule.refusals(pod, offer.slots)
            if own_room:
                codes[offer.among([own_room])] = 0
            if found := _refused(rule, offer, codes):
                offer.keep_where(codes == 0)
                refused |= {each: refused.get(each, []) + names for each, names in found.items()}
        return refused

    def _narrow_by_holds(self, pod: Pod, offer: Offer, refused: Refused) -> str | None:
        """Returns the node of the room that was made for the pod, if that is free by now."""
        own, names = made_room(self.cache, pod), offer.names
        if own and own.kind == "successor":
            refusal, closed = reasons.SENT_ELSEWHERE, list(filter(own.sends_away_from, names))
        else:
            refusal, closed = reasons.HELD_FOR_PREEMPTOR, crowded_nodes(self, pod, names)
        if closed:
            refused[refusal] = refused.get(refusal, []) + closed
            offer.drop(closed)
        # More holds give way to the pod there than the remembered verdicts allow for.
        return own.pod.node_name if own and not self.check(pod, own.pod.node_name) else None

    def _refusals(self, pod: Pod, node_name: str) -> Iterator[Refusal]:
        if (node := self.cache.nodes.get(node_name)) is None:
            yield reasons.UNKNOWN_NODE
        elif node_name in self.cache.registry.undecodable:
            yield reasons.UNDECODABLE_POD
        elif not pod.tolerates(node.draining) and not self.exemption(pod):
            yield reasons.DRAINING_NODE
        elif unallocated := self._unallocated(pod).refusal(node):
            yield unallocated
        elif (own := self.cache.holds.get(pod.uid)) and own.sends_away_from(node_name):
            yield reasons.SENT_ELSEWHERE
        else:
            yield from filter(None, (rule.refusal(pod, node) for rule in self.rules_for(pod)))
            if self.cache.holds and crowded_nodes(self, pod, [node_name]):
                yield reasons.HELD_FOR_PREEMPTOR

    def _unallocated(self, pod: Pod) -> Unallocated:
        return Unallocated(self._guards, pod, self._unserved)

    def _allocate(self, pod: Pod, node: Node) -> Mapping[str, str] | Refusal:
        allocation: dict[str, str] = {}
        for rule in self.rules:
            if rule.allocates and rule.applies_to(pod) and rule.host.governs(node):
                if isinstance(part := rule.host.allocate(pod, node), Failed):
                    return rule.failure
                allocation |= part
        return allocation

    def _scores(self, pod: Pod, names: Sequence[str]) -> NDArray[np.int32]:
        rules, slots = self._scoring(pod), self._slots.of(names)
        total = np.zeros(len(slots))
        with self.as_candidate(pod):
            for rule in rules:
                scores = np.rint(rule.scores(pod, slots))
                if picking.scores_only_picks(rule):
                    scores = picking.yielding(scores)
                total += rule.weight * scores
        total[slots == 0] = 0
        return _tenths(total.astype(np.int32), rules)

    def _scoring(self, pod: Pod) -> list[Rule]:
        return [rule for rule in self.rules if picking.scores(rule, pod)]

    def _rule(self, spec: RuleSpec, current: Rule | None) -> Rule:
        if current and current.spec == spec:
            return current
        same = current and current.spec.plugin_identity == spec.plugin_identity
        host = current.host if current and same else PluginHost(spec, self._surroundings)

        def tell(node: Node, error: str) -> None:
            is_real = node.uid  # and not one of a what-if
            if (
                is_real
                and spec.entry.mode == "enforce"
                and self._rejections.should_log(node.uid, error)
            ):
                message = f"The extender rejected it: rule {host.name}: {error}"
                self._on_node_event(node, "NodeRejected", message)

        host.on_failed_node = tell
        return Rule(spec, host, self._surroundings)


def _refused(rule: Rule, offer: Offer, codes: Values) -> Refused:
    found = ((rule.by_code[code], names) for code, names in offer.by_code(codes).items())
    return {refusal: names for refusal, names in found if refusal}


def _tenths(total: N, rules: list[Rule]) -> N:
    weights = sum(rule.weight for rule in rules) or 1
    return (total + 5 * weights) // (10 * weights)
