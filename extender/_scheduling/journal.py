"""Tells each pod's story in the log and in Events: a line per decision, with repeats folded."""

from collections import defaultdict

from extender._engine.engine import Engine, Filtered, Refused
from extender._kube.events import EventRecorder, Severity, Subject
from extender._model.pod import Pod
from extender._model.reasons import Refusal
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle, log


class Journal:
    def __init__(self, engine: Engine, events: EventRecorder) -> None:
        self._engine = engine
        self._events = events
        self._lines = LogThrottle(interval=300)
        self._pod_events = LogThrottle(interval=60)

    def filtered(self, pod: Pod, result: Filtered) -> None:
        for rule in {refusal.rule for refusal in result.refused if refusal.rule}:
            metrics.REFUSALS.labels(rule, "enforce").inc()
        for rule, nodes in _by_rule(result.audited).items():
            metrics.REFUSALS.labels(rule, "audit").inc()
            if self._lines.should_log((pod.uid, rule)):
                log.info(
                    "Audit rule would refuse pod",
                    pod=pod.key,
                    rule=rule,
                    nodes=f"{len(nodes)} of {len(result.passed)}",
                    figures=self._figures(pod, rule, nodes),
                )

    def refused(self, pod: Pod, result: Filtered, attempts: int) -> None:
        if not self._lines.should_log(pod.uid, frozenset(result.refused)):
            return
        figures = "; ".join(
            f"rule {rule}: {self._figures(pod, rule, nodes)}"
            for rule, nodes in _by_rule(result.refused).items()
        )
        log.info(
            "Refused pod",
            pod=pod.key,
            reasons=summarize(result.refused),
            figures=figures or None,
            attempts=attempts,
        )
        if figures and self._pod_events.should_log(pod.uid):
            self.event(pod, "Warning", "RuleRefused", figures)

    def considered(self, pod: Pod, remedy: str, text: str) -> None:
        """What is being done to make room for a pod, or why nothing is."""
        if self._lines.should_log((pod.uid, text)):
            log.info("Considered making room", pod=pod.key, by=remedy, outcome=text)
            self.event(pod, "Normal", "MakingRoom", text)

    def event(self, pod: Pod, severity: Severity, reason: str, message: str) -> None:
        subject = Subject("Pod", pod.namespace, pod.name, pod.uid)
        self._events.record(subject, severity, reason, message)

    def _figures(self, pod: Pod, rule_name: str, nodes: dict[str, Refusal]) -> str:
        rule = next(rule for rule in self._engine.rules if rule.name == rule_name)
        node, figures = self._engine.best_figures(pod, rule, list(nodes))
        return f"{figures or nodes[node].text} on the best node, {node}"


def _by_rule(refused: Refused) -> dict[str, dict[str, Refusal]]:
    """For each rule, its refusal of each node."""
    rules: dict[str, dict[str, Refusal]] = defaultdict(dict)
    for refusal, nodes in refused.items():
        if refusal.rule:
            rules[refusal.rule] |= dict.fromkeys(nodes, refusal)
    return rules


def summarize(refused: Refused) -> str:
    return "; ".join(
        f"{refusal.summary} ({len(nodes)} node{'s' * (len(nodes) != 1)})"
        for refusal, nodes in sorted(refused.items(), key=lambda each: -len(each[1]))
    )
