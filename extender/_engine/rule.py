"""One rule of the policy in force: its plugin's verdicts, under its mode and its `maxWait`.

Each verdict comes twice: for one node, computed afresh, and for many, from the memo.
"""

import time
from collections.abc import Hashable

import numpy as np

from extender._engine.arrays.memo import Memo, Values
from extender._engine.arrays.slots import Indexes
from extender._engine.host import Failed, PluginHost, Surroundings
from extender._framework.feeds import Feed
from extender._framework.plugin import overrides
from extender._framework.policy import RuleSpec
from extender._model.duration import format_duration
from extender._model.node import Node
from extender._model.pod import Pod
from extender._model.reasons import Refusal
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle

_UNGOVERNED = 100  # the score of a node outside `match`: the rule has nothing against it
_MAX_PACE = 30.0
_MAX_REASONS, _MAX_REASON_LENGTH = 255, 1000
_SLOW = 0.1
_TOO_MANY_REASONS, _FAILED, _NO_DATA = 1, 2, 3


class Rule:
    def __init__(self, spec: RuleSpec, host: PluginHost, surroundings: Surroundings) -> None:
        self.spec, self.host = spec, host
        self.name, self.mode, self.weight = spec.entry.name, spec.entry.mode, spec.weight
        self.scores_nodes = spec.scores_nodes
        self.allocates = self.mode == "enforce" and overrides(spec.plugin, "allocate")
        self.makes_room = spec.entry.move or spec.entry.preempt or spec.entry.scale_up
        self.failure = Refusal("its plugin failed", self.name, plugin_failed=True)
        self.by_code: list[Refusal | None] = [
            None,
            Refusal("refused", self.name),
            self.failure,
            Refusal("its feed is not current", self.name, plugin_failed=True),
        ]
        enforced = self.mode == "enforce"
        self._vital_feeds = [feed for feed in host.feeds.values() if feed.required and enforced]
        self._is_selective = overrides(spec.plugin, "needs_allocation")
        self._codes: dict[str, int] = {}
        self._surroundings, self._now = surroundings, surroundings.now
        self._max_wait = spec.entry.max_wait
        self._pace = min(self._max_wait or 0, _MAX_PACE)
        self._score = self._preference if self.mode == "prefer" else host.score
        expires = host.expires if overrides(spec.plugin, "expires") else None
        self._objections = Memo(host.domains, self._code, expires, ungoverned=0)
        self._scores = Memo(host.domains, self._score, expires, ungoverned=_UNGOVERNED)
        self._placements: dict[str, tuple[Hashable, float]] = {}  # by node: as of when, the latest
        self._durations = {
            point: metrics.PLUGIN_DURATION.labels(**host.labels, extension_point=point)
            for point in ("filter", "score")
        }
        self._slow = LogThrottle(interval=60)

    @property
    def silence(self) -> str | None:
        """Why it neither refuses nor scores for now."""
        if self.lacks_data():
            return None
        for name, feed in self.host.feeds.items():
            if reason := feed._status().not_ready_reason:
                return f"silenced by its feed {name}: {reason}"
        return None

    def needs(self, feed: Feed) -> bool:
        """Whether the gate closes without it."""
        return feed.required and self.mode != "audit" and feed._status().syncing

    def applies_to(self, pod: Pod) -> bool:
        if self._is_selective and self.lacks_data() and not self.host.needs_allocation(pod):
            return False  # it asks for nothing, so it need not wait
        return self.host.matches(pod) and not (self.host.feeds and self.silence)

    def is_overdue(self, pod: Pod) -> bool:
        return self._max_wait is not None and 0 < pod.created <= self._now() - self._max_wait

    def objection(self, pod: Pod, node: Node) -> Refusal | None:
        """The plugin's reason against the node, whatever the mode and however long the wait."""
        if not self.host.governs(node):
            return None
        return self.by_code[_NO_DATA if self.lacks_data() else self._code(pod, node)]

    def refusal(self, pod: Pod, node: Node) -> Refusal | None:
        found = self.objection(pod, node)
        return None if found and self.is_overdue(pod) and self._may_admit_overdue(node) else found

    def refusals(self, pod: Pod, slots: Indexes) -> Values:
        """For each slot, the index of its refusal in `by_code`."""
        if self.lacks_data():
            codes = self._by_scope(slots, governed=_NO_DATA, ungoverned=0)
        else:
            codes = self._look_up(self._objections, "filter", pod, slots)
        if self.is_overdue(pod):
            nodes, names = self._surroundings.cache.nodes, self._surroundings.slots.names
            refused = codes.nonzero()[0]
            admitted = [self._may_admit_overdue(nodes[names[s]]) for s in slots[refused].tolist()]
            codes[refused[admitted]] = 0
        return codes

    def score(self, pod: Pod, node: Node) -> float:
        if not self.host.governs(node):
            return _UNGOVERNED
        return 0 if self.lacks_data() else self._score(pod, node)

    def scores(self, pod: Pod, slots: Indexes) -> Values:
        if self.lacks_data():
            return self._by_scope(slots, governed=0, ungoverned=_UNGOVERNED)
        return self._look_up(self._scores, "score", pod, slots)

    def lacks_data(self) -> bool:
        """The plugin cannot be asked, so the pods that the rule matches wait."""
        feeds = self._vital_feeds
        return bool(feeds) and any(feed._status().not_ready_reason for feed in feeds)

    def _by_scope(self, slots: Indexes, *, governed: float, ungoverned: float) -> Values:
        return np.where(self.host.domains.of(slots), float(governed), float(ungoverned))

    def _look_up(self, memo: Memo, point: str, pod: Pod, slots: Indexes) -> Values:
        started = time.perf_counter()
        shape, generation = self.host.shape(pod), self.host.group_generation(pod)
        verdicts = memo.look_up(pod, shape, generation, slots, self._now())
        elapsed = time.perf_counter() - started
        self._durations[point].observe(elapsed)
        if elapsed > _SLOW:
            labels = self.host.labels
            metrics.PLUGIN_SLOW.labels(**labels).inc()
            if self._slow.should_log(point):
                took = {"extensionPoint": point, "duration": format_duration(elapsed)}
                self._surroundings.log.warning(
                    "Plugin was slow", **labels, **took, nodes=len(slots)
                )
        return verdicts

    def _code(self, pod: Pod, node: Node) -> int:
        if (text := self.host.filter(pod, node)) is None:
            return 0
        if isinstance(text, Failed):
            return _FAILED
        if (text := text[:_MAX_REASON_LENGTH]) not in self._codes:
            if len(self._codes) >= _MAX_REASONS - 1:  # it puts figures in them: stop the storm
                return _TOO_MANY_REASONS
            self._codes[text] = len(self.by_code)
            self.by_code.append(Refusal(text, self.name))
        return self._codes[text]

    def _preference(self, pod: Pod, node: Node) -> float:
        return 0 if self.host.filter(pod, node) else self.host.score(pod, node)

    def _may_admit_overdue(self, node: Node) -> bool:
        """Paces overdue pods. It is read off the cache, so it holds across restarts too."""
        domains = self.host.domains
        generation = domains.generations.item(domains.by_node[node.name])
        known = self._placements.get(node.name)
        if known is None or known[0] != generation:
            if len(self._placements) > 2 * len(domains.by_node):
                self._placements.clear()  # sheds the nodes that have gone
            times = [p.scheduled or p.created for p in node.pods if self.host.matches(p)]
            known = self._placements[node.name] = generation, max(times, default=0.0)
        return known[1] <= self._now() - self._pace
