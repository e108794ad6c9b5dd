"""One rule of the policy in force: its plugin's verdicts, under its mode and its `maxWait`.

Each verdict comes twice: for one node, computed afresh, and for many, from the memo.
"""

import time
from collections.abc import Callable, Hashable

from extender._cache.cluster import ClusterCache
from extender._cache.slots import Indexes
from extender._engine.arrays.memo import Bytes, Memo
from extender._engine.host import PluginHost
from extender._framework.feeds import Feed
from extender._framework.plugin import overrides
from extender._framework.policy import RuleSpec
from extender._model.duration import format_duration
from extender._model.node import Node
from extender._model.pod import Pod
from extender._model.reasons import rule_reason
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle, log

_UNGOVERNED = 100  # the score of a node outside `match`: the rule has nothing against it
_MAX_PACE = 30.0
_MAX_REASONS = 255
_SLOW = 0.1


class Rule:
    def __init__(self, spec: RuleSpec, cache: ClusterCache, now: Callable[[], float]) -> None:
        self.spec = spec
        self.name, self.mode, self.weight = spec.entry.name, spec.entry.mode, spec.entry.weight
        self.host = PluginHost(spec, cache, now)
        self.feeds = {n: f for n, f in vars(self.host.plugin).items() if isinstance(f, Feed)}
        self.scores_nodes = self.weight > 0 and (
            self.mode == "prefer" or (self.mode == "enforce" and overrides(spec.plugin, "score"))
        )
        self.reasons = ["", rule_reason(self.name, "refused")]  # by code; 0 is a pass
        self._codes: dict[str, int] = {}
        self._now = now
        self._max_wait = spec.entry.max_wait
        self._pace = min(self._max_wait or 0, _MAX_PACE)
        domains = self.host.domains
        self._objections = Memo(domains, self._code, self.host.expires, ungoverned=0)
        self._scores = Memo(domains, self._score, self.host.expires, ungoverned=_UNGOVERNED)
        self._placements: dict[str, tuple[Hashable, float]] = {}  # by node: as of when, the latest
        self._labels = {"rule": self.name, "plugin": spec.entry.plugin}
        self._durations = {
            point: metrics.PLUGIN_DURATION.labels(**self._labels, extension_point=point)
            for point in ("filter", "score")
        }
        self._slow = LogThrottle(interval=60)
        for feed in self.feeds.values():
            feed._changed = self._forget

    @property
    def silenced(self) -> bool:
        return bool(self.feeds) and any(feed._not_ready_reason() for feed in self.feeds.values())

    def applies_to(self, pod: Pod) -> bool:
        return self.host.matches(pod) and not self.silenced

    def is_overdue(self, pod: Pod) -> bool:
        return self._max_wait is not None and 0 < pod.created <= self._now() - self._max_wait

    def shape(self, pod: Pod) -> Hashable | None:
        return self.host.shape(pod)

    def objection(self, pod: Pod, node: Node) -> str | None:
        """The plugin's reason against the node, whatever the mode and however long the wait."""
        return self.reasons[self._code(pod, node)] or None if self.host.governs(node) else None

    def refusal(self, pod: Pod, node: Node) -> str | None:
        reason = self.objection(pod, node)
        return None if reason and self.is_overdue(pod) and self._may_admit_overdue(node) else reason

    def refusals(self, pod: Pod, slots: Indexes) -> Bytes:
        """For each slot, the code of its refusal in `reasons`."""
        codes = self._look_up(self._objections, "filter", pod, slots)
        if self.is_overdue(pod):
            nodes, refused = self.host.domains.slots.nodes, codes.nonzero()[0]
            codes[refused[[self._may_admit_overdue(nodes[s]) for s in slots[refused].tolist()]]] = 0
        return codes

    def score(self, pod: Pod, node: Node) -> int:
        return self._score(pod, node) if self.host.governs(node) else _UNGOVERNED

    def scores(self, pod: Pod, slots: Indexes) -> Bytes:
        return self._look_up(self._scores, "score", pod, slots)

    def _look_up(self, memo: Memo, point: str, pod: Pod, slots: Indexes) -> Bytes:
        started = time.perf_counter()
        verdicts = memo.look_up(pod, self.host.shape(pod), slots, self._now())
        elapsed = time.perf_counter() - started
        self._durations[point].observe(elapsed)
        if elapsed > _SLOW:
            metrics.PLUGIN_SLOW.labels(**self._labels).inc()
            if self._slow.should_log(point):
                took = {"extensionPoint": point, "duration": format_duration(elapsed)}
                log.warning("Plugin was slow", **self._labels, **took, nodes=len(slots))
        return verdicts

    def _code(self, pod: Pod, node: Node) -> int:
        if (text := self.host.filter(pod, node)) is None:
            return 0
        if text not in self._codes:
            if len(self.reasons) > _MAX_REASONS:  # it puts figures in its reasons: stop the storm
                return 1
            self._codes[text] = len(self.reasons)
            self.reasons.append(rule_reason(self.name, text))
        return self._codes[text]

    def _score(self, pod: Pod, node: Node) -> int:
        if self.mode == "prefer" and self.host.filter(pod, node):
            return 0
        return self.host.score(pod, node)

    def _may_admit_overdue(self, node: Node) -> bool:
        """Paces overdue pods. It is read off the cache, so it holds across restarts too."""
        domains = self.host.domains
        domain = domains.by_node[node.name]
        generation = domain, int(domains.generations[domain])
        known = self._placements.get(node.name)
        if known is None or known[0] != generation:
            if len(self._placements) > 2 * len(domains.by_node):
                self._placements.clear()  # sheds the nodes that have gone
            times = [p.scheduled or p.created for p in node.pods if self.host.matches(p)]
            known = self._placements[node.name] = generation, max(times, default=0.0)
        return known[1] <= self._now() - self._pace

    def _forget(self) -> None:
        self._objections.clear()
        self._scores.clear()
