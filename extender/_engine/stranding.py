"""Finds the pods that an autoscaler would strand. It knows kube-scheduler's filters, but no rule.

A pod is *exposed* if the autoscaler could believe in a node for it that a rule refuses, now or once
it has packed other pods there. An exposed pod is safe if it has a place of its own on an *anchor*,
a node that will stay while any number of others go at once. The rest would be stranded. Marking one
of those makes its node an anchor for the pods that are judged after it.

The work comes in short steps, between which the cluster may change.
"""

import zlib
from collections import defaultdict, deque
from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, islice

from msgspec.structs import replace

from extender._engine.engine import Engine
from extender._engine.rule import Rule
from extender._model import marks
from extender._model.filters import HOSTNAME, Answer, Filters
from extender._model.filters.spread import Spread, constraints_of
from extender._model.node import Node
from extender._model.pod import Pod

_BUSY = 0.5  # cluster-autoscaler's default: it removes no node that is used this much
_GPU = "nvidia.com/gpu"  # of a node that has any, it looks at nothing else
_UNNEEDED = "DeletionCandidateOfClusterAutoscaler"
_NEVER_REMOVED = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
)
_NODES_PER_STEP, _NODES_PACKED = 50, 3
_MAX_PRETENDED = 110  # pods in one step; as many as a node takes by default
_ALLOCATION_COST = 3  # in such pods
_MAX_RIVALS = 500  # of other workloads; no autoscaler evicts many more pods at once


def lasting_rules(engine: Engine, pod: Pod | None = None) -> list[Rule]:
    """The enforced rules, or the pod's, that could refuse for good what kube-scheduler accepts."""
    return [
        rule
        for rule in (engine.rules_for(pod) if pod else engine.rules)
        if rule.mode == "enforce" and not (rule.spec.plugin.transient or rule.host.plugin.redundant)
    ]


def workload_of(pod: Pod) -> Hashable:
    return pod.namespace, pod.owner or pod.labels


class Subject:
    """A placed pod, with its whole spec, that has to go elsewhere."""

    def __init__(self, engine: Engine, pod: Pod) -> None:
        self.pod, self.rules, self._engine = pod, lasting_rules(engine, pod), engine
        self.shapes = tuple([(rule.name, rule.host.shape(pod)) for rule in self.rules])

    def is_refused(self, node: Node) -> bool:
        """Only in a what-if without the pod. `maxWait` is left out, as its successor must wait."""
        return any(rule.objection(self.pod, node) for rule in self.rules)

    def beliefs(self) -> Filters:
        """What an autoscaler makes of it. Spread is left out: the skew changes as nodes go."""
        pod = self.pod
        if pod.spec.topology_spread_constraints:
            pod = replace(pod, spec=replace(pod.spec, topology_spread_constraints=()))
        return self._engine.filters(pod)

    def others(self, names: Iterable[str]) -> Iterator[Node]:
        for name in names:
            node = self._engine.cache.nodes.get(name)
            if node and name != self.pod.node_name and self.pod.tolerates(node.draining):
                yield node

    def wide_domains(self, name: str) -> list[Hashable]:
        """For each rule that counts across nodes: the pod's group in that node's domain."""
        return [
            (shape, domain)
            for rule, shape in zip(self.rules, self.shapes, strict=True)
            if (domain := rule.host.domains.by_node.get(name))
            if len(rule.host.domains.members[domain]) > 1
        ]

    def groups(self) -> list[Hashable]:
        """Keys that it shares with the pods that are likeliest to be in its way, in that order."""
        resources = frozenset(self.pod.requests)
        return [
            workload_of(self.pod),
            *self.shapes,
            *((resources, rule.name) for rule in self.rules),
            *(rule.name for rule in self.rules),
        ]

    def likeness(self) -> Hashable:
        """Equal for those pods of a workload that the same nodes would take."""
        pod, home = self.pod, self._engine.cache.nodes.get(self.pod.node_name)
        volumes = self._engine.volume_terms(pod) if pod.spec.claims else ()
        spread_over = (each.peers.topology_key for each in constraints_of(pod))
        return (
            replace(pod.spec, volumes=(), claims=()),
            None if volumes is None else tuple(volumes),
            pod.tolerations,
            self.shapes,
            *self.wide_domains(pod.node_name),
            *(home.labels.get(key) for key in spread_over if home and key != HOSTNAME),
        )

    def seems_stranded(self, suspects: Iterable[str], anchors: Iterable[str]) -> bool:
        """A quick guess from a few nodes."""
        beliefs = self.beliefs()
        with self._engine.what_if(without=[self.pod.uid]):
            return any(
                self.is_refused(node) and beliefs.answer(node) is not Answer.NO
                for node in self.others(suspects)
            ) and not any(
                not self.is_refused(node) and beliefs.answer(node) is Answer.YES
                for node in self.others(anchors)
            )


@dataclass
class _Search:
    """What is known so far about pods that are alike, so that a node is turned down only once."""

    suspects: Sequence[str]  # the nodes that may yet turn out to mislead an autoscaler
    misleading: str = ""
    untried: deque[str] = field(default_factory=deque)  # anchors
    anchors_seen: int = 0
    spread: Spread | None = None


Arrivals = defaultdict[Hashable, list[Pod]]  # the pods that were given places, by node or domain


class Survey:
    def __init__(self, engine: Engine) -> None:
        self.stranded: set[str] = set()  # UIDs
        self.anchors: list[str] = []
        self._engine, self._nodes = engine, engine.cache.nodes
        self._anchored: set[str] = set()
        self._emptiest_first: list[str] = []
        self._crowds: dict[Hashable, list[Pod]] = defaultdict(list)
        # Any number of lightly used nodes can go at once, so their pods compete for places.
        self._arrivals, self._rivals = Arrivals(list), 0

    def run(self, pods: Iterable[Pod]) -> Iterator[None]:
        """The pods have their whole specs. The same cluster always gives the same result."""
        yield from self._find_anchors()
        workloads: dict[Hashable, list[Pod]] = {}
        by_shapes: dict[Hashable, list[list[Pod]]] = defaultdict(list)  # keeps rivals together
        for pod in pods:
            subject = Subject(self._engine, pod)
            if not (members := workloads.setdefault(workload_of(pod), [])):
                by_shapes[subject.shapes].append(members)
            members.append(pod)
            for group in subject.groups():
                if len(crowd := self._crowds[group]) <= _MAX_PRETENDED:
                    crowd.append(pod)
            yield
        for members in chain.from_iterable(by_shapes.values()):
            if self._rivals > _MAX_RIVALS:
                self._arrivals, self._rivals = Arrivals(list), 0
            yield from self._judge(members)

    def _find_anchors(self) -> Iterator[None]:
        usage = {}
        for name in sorted(self._nodes):
            if node := self._nodes.get(name):
                usage[name] = _usage(node)
                if not node.draining and _will_stay(node, usage[name]):
                    self._anchor(name)
            yield
        self._emptiest_first = sorted(usage, key=usage.__getitem__)

    def _anchor(self, name: str) -> None:
        if name not in self._anchored:
            self._anchored.add(name)
            self.anchors.append(name)

    def _judge(self, members: list[Pod]) -> Iterator[None]:
        yield from self._engine.filters(members[0]).prepare()
        searches: dict[Hashable, _Search] = {}
        own = Arrivals(list)  # for those on anchors, which compete only within their workload
        for pod in members:
            yield
            subject = Subject(self._engine, pod)
            search = searches.setdefault(subject.likeness(), _Search(self._emptiest_first))
            if (yield from self._is_exposed(subject, search)) and not (
                yield from self._find_place(subject, search, own)
            ):
                self.stranded.add(pod.uid)
                if not marks.author_allows_eviction(pod.annotations):
                    self._anchor(pod.node_name)

    def _is_exposed(self, subject: Subject, search: _Search) -> Generator[None, None, bool]:
        home = subject.pod.node_name
        if search.misleading not in ("", home):
            return True
        if found := (yield from self._misleading_node(subject, search.suspects)):
            search.misleading = found
        elif not search.misleading:
            search.suspects = [home] if home in search.suspects else []
        return bool(found)

    def _misleading_node(
        self, subject: Subject, names: Sequence[str]
    ) -> Generator[None, None, str]:
        roomiest: dict[Hashable, str] = {}  # one node of each size, under each set of rules
        for start in range(0, len(names), _NODES_PER_STEP):
            beliefs = subject.beliefs()
            with self._engine.what_if(without=[subject.pod.uid]):
                for node in subject.others(names[start : start + _NODES_PER_STEP]):
                    governed = tuple(rule.host.governs(node) for rule in subject.rules)
                    kind = node.allocatable["cpu"], node.allocatable[_GPU], governed
                    is_new = (
                        any(governed) and len(roomiest) < _NODES_PACKED and kind not in roomiest
                    )
                    refused = subject.is_refused(node)
                    if (refused or is_new) and beliefs.answer(node) is not Answer.NO:
                        if refused:
                            return node.name
                        roomiest[kind] = node.name
            yield
        crowd = self._crowd(subject)
        # The first crowd may keep the pod off the node in a way that the autoscaler knows of.
        meek = [p for p in crowd if not (p.footprint.anti_affinity or p.footprint.host_ports)]
        for name in roomiest.values():
            for pods in [crowd, meek] if len(meek) < len(crowd) else [crowd]:
                if self._misleads_when_packed(subject, name, pods):
                    return name
                yield
        return ""

    def _crowd(self, subject: Subject) -> list[Pod]:
        near = chain.from_iterable(self._crowds.get(group, ()) for group in subject.groups())
        others = {pod.uid: pod for pod in near if pod.uid != subject.pod.uid}
        return list(islice(others.values(), 2 * _MAX_PRETENDED))

    def _misleads_when_packed(self, subject: Subject, name: str, crowd: list[Pod]) -> bool:
        engine, pod, budget = self._engine, subject.pod, _MAX_PRETENDED
        if (node := self._nodes.get(name)) is None:
            return False
        with ExitStack() as packed:
            packed.enter_context(engine.what_if(without=[pod.uid]))
            for other in crowd:
                if budget <= 0 or len(node.pods) + 1 >= node.allocatable["pods"]:
                    break
                if other.node_name == name or not _fit_together(pod, other, node):
                    continue
                budget -= _ALLOCATION_COST if any(r.allocates for r in subject.rules) else 1
                if arrived := engine.assume(other, name):
                    packed.enter_context(engine.what_if(pods=[arrived]))
                    if subject.is_refused(node):
                        return subject.beliefs().answer(node) is not Answer.NO
        return False

    def _find_place(
        self, subject: Subject, search: _Search, own: Arrivals
    ) -> Generator[None, None, bool]:
        pod, untried = subject.pod, search.untried
        untried.extend(self.anchors[search.anchors_seen :])
        if not search.anchors_seen:  # or every workload would crowd the same ones
            untried.rotate(zlib.crc32(pod.key.encode()))
        search.anchors_seen = len(self.anchors)
        spread = search.spread = search.spread or self._engine.filters(pod).spread
        yield
        left = len(untried)
        while left:
            found, beliefs = None, subject.beliefs()
            with self._engine.what_if(without=[pod.uid]):
                for _ in range(min(left, _NODES_PER_STEP)):
                    left -= 1
                    if (name := untried.popleft()) == pod.node_name:
                        untried.append(name)
                    elif (node := self._nodes.get(name)) and (
                        not any(spread.objections(node)) and _suits(subject, node, beliefs)
                    ):
                        found = node
                        break
            yield
            if found and self._take_place(subject, found.name, own):
                untried.append(found.name)
                return True
        return False

    def _take_place(self, subject: Subject, name: str, own: Arrivals) -> bool:
        """If there is one, beside those that were given to others."""
        engine, pod = self._engine, subject.pod
        domains, may_leave = subject.wide_domains(name), pod.node_name not in self._anchored
        ledgers = [own, self._arrivals] if may_leave else [own]
        earlier = {p.uid: p for each in ledgers for k in (name, *domains) for p in each.get(k, ())}
        if len(earlier) > _MAX_PRETENDED or (node := self._nodes.get(name)) is None:
            return False
        with engine.what_if(without=[pod.uid], pods=earlier.values()):
            if earlier and not _suits(subject, node, subject.beliefs()):
                return False
            if (arrived := engine.assume(pod, name)) is None:
                return False
        self._rivals += may_leave
        at_home = subject.wide_domains(pod.node_name)
        for ledger in ledgers:
            for key in name, *(each for each in domains if each not in at_home):
                ledger[key].append(arrived)
        return True


def _suits(subject: Subject, node: Node, filters: Filters) -> bool:
    return not (node.draining or subject.is_refused(node)) and filters.answer(node) is Answer.YES


def _fit_together(pod: Pod, other: Pod, node: Node) -> bool:
    """A resource that the node does not list is for a plugin to hand out."""
    return all(
        node.requests[name] + pod.requests[name] + amount <= node.allocatable[name]
        for name, amount in other.requests.items()
        if node.allocatable[name]
    )


def _usage(node: Node) -> float:
    names = [_GPU] if node.allocatable[_GPU] else ["cpu", "memory"]
    return max(node.requests[name] / (node.allocatable[name] or 1) for name in names)


def _will_stay(node: Node, usage: float) -> bool:
    if any(taint.key == _UNNEEDED for taint in node.taints):
        return False
    return (
        usage >= _BUSY
        or any(node.annotations.get(key) == "true" for key in _NEVER_REMOVED)
        or any(
            marks.author_forbids_eviction(pod.annotations) and not (pod.daemon or pod.terminating)
            for pod in node.pods
            if pod.annotations
        )
    )
