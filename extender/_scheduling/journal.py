"""Tells each pod's story in the log and in Events: a line per decision, with repeats folded."""

from collections import Counter

import numpy as np

from extender._engine.engine import Engine, Filtered, Refusals
from extender._kube.events import EventRecorder, Subject
from extender._model.pod import Pod
from extender._model.reasons import plugin_text, without_prefix
from extender._telemetry import metrics
from extender._telemetry.logs import LogThrottle, log


class Journal:
    def __init__(self, engine: Engine, events: EventRecorder) -> None:
        self._engine = engine
        self._events = events
        self._lines = LogThrottle(interval=300)
        self._pod_events = LogThrottle(interval=60)

    def filtered(self, pod: Pod, result: Filtered) -> None:
        for rule, _, _ in (*result.refused, *result.audited):
            metrics.REFUSALS.labels(rule.name, rule.mode).inc()
        for refusals in result.audited:
            if self._lines.should_log((pod.uid, refusals.rule.name)):
                log.info(
                    "Audit rule would refuse pod",
                    pod=pod.key,
                    rule=refusals.rule.name,
                    nodes=f"{len(refusals.positions)} of {result.feasible.sum()}",
                    figures=self._figures(pod, result, refusals),
                )

    def refused(self, pod: Pod, result: Filtered, attempts: int) -> None:
        reasons = count_reasons(result)
        if not self._lines.should_log(pod.uid, frozenset(reasons)):
            return
        figures = "; ".join(
            f"rule {refusals.rule.name}: {self._figures(pod, result, refusals)}"
            for refusals in result.refused
        )
        log.info(
            "Refused pod",
            pod=pod.key,
            reasons=summarize(reasons),
            figures=figures or None,
            attempts=attempts,
        )
        if figures and self._pod_events.should_log(pod.uid):
            subject = Subject("Pod", pod.namespace, pod.name, pod.uid)
            self._events.record(subject, "Warning", "RuleRefused", figures)

    def _figures(self, pod: Pod, result: Filtered, refusals: Refusals) -> str:
        rule, slots = refusals.rule, result.slots[refusals.positions]
        best = int(rule.scores(pod, slots).argmax())
        node = self._engine.cache.slots.nodes[slots[best]]
        reason = plugin_text(rule.reasons[refusals.codes[best]])
        return f"{rule.host.figures(pod, node) or reason} on the best node, {node.name}"


def count_reasons(result: Filtered) -> Counter[str]:
    reasons = Counter(result.barred.values())
    for rule, _, codes in result.refused:
        counts = np.bincount(codes).tolist()
        reasons.update({rule.reasons[code]: count for code, count in enumerate(counts) if count})
    return reasons


def summarize(reasons: Counter[str]) -> str:
    return "; ".join(
        f"{without_prefix(reason)} ({count} node{'s' * (count != 1)})"
        for reason, count in reasons.most_common()
    )
