"""Notices when kube-scheduler's configuration no longer fits the policy.

The policy can be edited at any time, and kube-scheduler reads its configuration only at its start.
"""

from collections.abc import Sequence

from extender._engine.engine import Engine, Filtered
from extender._engine.picking import scores
from extender._model.filters import Answer
from extender._model.pod import Pod
from extender._scheduling.pending.sample import LEAST_SAMPLE
from extender._telemetry.logs import LogThrottle, log

_INTERVAL = 60.0
_MARGIN = 10  # nodes, which it may have refused for pods that we have not seen yet
_REMEDY = "Upgrade the chart with this policy, or run `extender scheduler-config` for it."
_SAMPLED = f"A rule chooses among all nodes, but kube-scheduler offers only a sample. {_REMEDY}"
_UNSCORED = f"A rule scores nodes, but kube-scheduler does not ask for scores. {_REMEDY}"


class ConfigurationCheck:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._is_sampled = self._is_unscored = self._was_asked_to_score = False
        self._to_be_scored: set[str] = set()  # UIDs
        self._checked_at = 0.0
        self._lines = LogThrottle(interval=3600)

    @property
    def warnings(self) -> list[str]:
        rules = self._engine.rules
        sampled = self._is_sampled and any(rule.spec.needs_all_nodes for rule in rules)
        unscored = self._is_unscored and any(rule.scores_nodes for rule in rules)
        return [_SAMPLED] * sampled + [_UNSCORED] * unscored

    def note_filter(self, pod: Pod, names: Sequence[str], result: Filtered) -> None:
        engine = self._engine
        if result.shortlist and len(names) >= LEAST_SAMPLE:
            self._check_offer(pod, names)
        is_open = not self._was_asked_to_score and len(self._to_be_scored) < 100
        if is_open and len(result.feasible) > 1 and any(scores(r, pod) for r in engine.rules):
            self._to_be_scored.add(pod.uid)

    def note_prioritize(self) -> None:
        self._was_asked_to_score, self._is_unscored = True, False
        self._to_be_scored.clear()

    def note_bind(self, uid: str) -> None:
        if uid in self._to_be_scored:
            self._to_be_scored.remove(uid)
            self._is_unscored = True
            self._warn(_UNSCORED)

    def _check_offer(self, pod: Pod, names: Sequence[str]) -> None:
        nodes, now = self._engine.cache.nodes, self._engine.now()
        if now - self._checked_at >= _INTERVAL:
            self._checked_at, filters = now, self._engine.filters(pod)
            left_out = [nodes[name] for name in nodes.keys() - names][:1000]
            self._is_sampled = sum(filters.answer(n) is Answer.YES for n in left_out) > _MARGIN
            if self._is_sampled:
                self._warn(_SAMPLED)

    def _warn(self, warning: str) -> None:
        if self._lines.should_log(warning):
            log.warning("Found kube-scheduler's configuration outdated", err=warning)
