"""The cluster as kube-scheduler's filters read it, indexed so that none looks at every pod."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from extender._model.footprint import PodTerm
from extender._model.metadata import Metadata
from extender._model.node import Node
from extender._model.pod import Pod

_MAX_INDEXED_KEYS, _MAX_KEYS_TRIED = 64, 3

Label = tuple[str, str]


@dataclass(eq=False)
class Cluster:
    """The mappings are live views. Whoever owns them calls `pod_added` and `pod_removed`."""

    nodes: Mapping[str, Node]
    pods: Mapping[str, Pod]  # by UID, whether or not their nodes are known
    namespaces: Mapping[str, Metadata]
    dead: Mapping[str, Mapping[str, Pod]]  # by node and UID; only kube-scheduler still counts them
    nominated: Mapping[str, Pod]  # by UID
    undecodable: Collection[str]  # the nodes that have such a pod
    # By label key, value and UID. A key is indexed from when a selector first needs it.
    _labelled: dict[str, dict[str, dict[str, Pod]]] = field(default_factory=dict)
    _unfinished: dict[str, list[str]] = field(default_factory=dict)  # by key: the nodes still to do
    # By a label that a pod needs to be repelled, then by term: how many have it in each domain.
    _repelling: dict[Label | None, dict[PodTerm, Counter[str]]] = field(default_factory=dict)

    def pod_added(self, pod: Pod, node: Node) -> None:
        for key, by_value in self._labelled.items():
            if key in pod.labels:
                by_value.setdefault(pod.labels[key], {})[pod.uid] = pod
        for term in pod.footprint.anti_affinity:
            self._count(term, node, 1)

    def pod_removed(self, pod: Pod, node: Node) -> None:
        for key, by_value in self._labelled.items():
            if key in pod.labels and (group := by_value.get(pod.labels[key])):
                group.pop(pod.uid, None)
                if not group:
                    del by_value[pod.labels[key]]
        for term in pod.footprint.anti_affinity:
            self._count(term, node, -1)

    def matches(self, term: PodTerm, pod: Pod) -> bool:
        namespace = self.namespaces.get(pod.namespace)
        return term.matches(pod.labels, pod.namespace, namespace.labels if namespace else {})

    def matching(self, term: PodTerm, but: str) -> Iterator[tuple[Pod, Node]]:
        """The placed pods that the term matches, but for the one of that UID."""
        verdicts: dict[tuple[str, int], bool] = {}  # replicas share their labels
        for pod in (*self._candidates(term.selector), *self._dead()):
            if (verdict := verdicts.get(alike := (pod.namespace, id(pod.labels)))) is None:
                verdict = verdicts[alike] = self.matches(term, pod)
            if verdict and pod.uid != but and (node := self.nodes.get(pod.node_name)):
                yield pod, node

    def prepare(self, term: PodTerm) -> Iterator[None]:
        """Builds what `matching` needs a node at a time, where it would take all pods at once."""
        for key, _ in _demands(term.selector or {})[:_MAX_KEYS_TRIED]:
            yield from self._build_index(key)

    def repelling(self, pod: Pod) -> Iterator[Label]:
        """The domains that other pods' anti-affinity closes to this one."""
        counted = self.pods.get(pod.uid)
        home = self.nodes.get(counted.node_name) if counted else None
        for label in None, *pod.labels.items():
            for term, counts in self._repelling.get(label, {}).items():
                if self.matches(term, pod):
                    own = counted.footprint.anti_affinity.count(term) if counted else 0
                    here = home.labels.get(term.topology_key) if home else None
                    for value, count in counts.items():
                        if value != here or count > own:
                            yield term.topology_key, value
        for other in self._dead():
            labels = self.nodes[other.node_name].labels
            for term in other.footprint.anti_affinity:
                if term.topology_key in labels and other.uid != pod.uid and self.matches(term, pod):
                    yield term.topology_key, labels[term.topology_key]

    def _dead(self) -> list[Pod]:
        dead = (pods for name, pods in self.dead.items() if name in self.nodes)
        return [pod for pods in dead for uid, pod in pods.items() if uid not in self.pods]

    def _candidates(self, selector: Mapping[str, Any] | None) -> Iterable[Pod]:
        if selector is None:
            return ()
        options = [
            [self._index(key).get(value, {}) for value in values]
            for key, values in _demands(selector)[:_MAX_KEYS_TRIED]
        ]
        if not options:
            return self.pods.values()
        narrowest = min(options, key=lambda groups: sum(map(len, groups)))
        return [pod for group in narrowest for pod in group.values()]

    def _index(self, key: str) -> dict[str, dict[str, Pod]]:
        for _ in self._build_index(key):
            pass
        return self._labelled[key]

    def _build_index(self, key: str) -> Iterator[None]:
        if key not in self._labelled:
            if len(self._labelled) >= _MAX_INDEXED_KEYS:
                oldest = next(iter(self._labelled))
                del self._labelled[oldest], self._unfinished[oldest]
            self._labelled[key], self._unfinished[key] = {}, list(self.nodes)
        while names := self._unfinished.get(key):
            node, by_value = self.nodes.get(names.pop()), self._labelled[key]
            for pod in node.pods if node else ():
                if key in pod.labels:
                    by_value.setdefault(pod.labels[key], {})[pod.uid] = pod
            yield

    def _count(self, term: PodTerm, node: Node, change: int) -> None:
        if term.selector is None or (domain := node.labels.get(term.topology_key)) is None:
            return
        # Equal selectors may list their labels in any order, and must be filed alike.
        key, values = max(_demands(term.selector), key=lambda each: each[0], default=("", ()))
        labels: list[Label | None] = [(key, value) for value in values]
        for label in labels or [None]:
            terms = self._repelling.setdefault(label, {})
            if (counts := terms.get(term)) is None:
                counts = terms[term] = Counter()
            counts[domain] += change
            if not counts[domain]:
                del counts[domain]
                if not counts:
                    del terms[term]
                if not terms:
                    del self._repelling[label]


def _demands(selector: Mapping[str, Any]) -> list[tuple[str, Collection[str]]]:
    """Label keys, each with the values of which a pod must have one."""
    labels, expressions = selector.get("matchLabels") or {}, selector.get("matchExpressions") or ()
    return [
        *((key, (value,)) for key, value in labels.items()),
        *(
            (each.get("key", ""), set(each.get("values") or ()))
            for each in expressions
            if each.get("operator") == "In"
        ),
    ]
