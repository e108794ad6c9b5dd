"""Tallies what each rule in audit would have done, for the decision to enforce it."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from extender._engine.arrays.slots import NodeSet
from extender._engine.engine import Engine
from extender._engine.rule import Rule
from extender._model import reports
from extender._model.pod import Pod
from extender._model.workload import workload_of
from extender._telemetry import metrics

_MAX_WORKLOADS, _SHOWN = 1000, 10
_VERDICTS = ("pass", "would_refuse", "no_node")


@dataclass
class _Tally:
    since: float
    verdicts: Counter[str] = field(default_factory=Counter)
    workloads: Counter[str] = field(default_factory=Counter)


class AuditTally:
    """An edit of a rule starts its tally again."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tallies: dict[Rule, _Tally] = {}
        self._first_bind = math.inf  # a standby sees none, so its time is no evidence

    def follow_policy(self) -> None:
        audited = [rule for rule in self._engine.rules if rule.mode == "audit"]
        self._tallies = {r: self._tallies.get(r) or _Tally(self._engine.now()) for r in audited}
        for rule in audited:  # a series must exist at 0 for rate() to see its first increase
            for verdict in _VERDICTS:
                metrics.AUDIT_BINDS.labels(rule.name, verdict)

    def judge(
        self, pod: Pod, objecting: Collection[Rule], nodes: NodeSet | None
    ) -> dict[Rule, str]:
        """At its reservation: in a burst, its filter did not yet count the pods before it."""
        engine = self._engine
        verdicts = dict.fromkeys(engine.rules_for(pod, "audit") if self._tallies else (), "pass")
        for rule in verdicts.keys() & objecting:
            elsewhere = engine.accepted(pod, engine.unpack(nodes), [rule])
            verdicts[rule] = "would_refuse" if elsewhere else "no_node"
        return verdicts

    def note_bind(self, pod: Pod, verdicts: dict[Rule, str]) -> None:
        self._first_bind = min(self._first_bind, self._engine.now())
        for rule in verdicts.keys() & self._tallies:
            verdict, tally = verdicts[rule], self._tallies[rule]
            if verdict != "pass":
                tally.workloads[workload_of(pod)] += 1
                if len(tally.workloads) > _MAX_WORKLOADS:
                    tally.workloads = Counter(
                        dict(tally.workloads.most_common(_MAX_WORKLOADS // 2))
                    )
            tally.verdicts[verdict] += 1
            metrics.AUDIT_BINDS.labels(rule.name, verdict).inc()

    def report(self, rule: Rule) -> reports.Audit | None:
        if (tally := self._tallies.get(rule)) is None:
            return None
        return reports.Audit(
            seconds=round(max(0, self._engine.now() - max(tally.since, self._first_bind))),
            binds=tally.verdicts.total(),
            would_refuse=tally.verdicts["would_refuse"] + tally.verdicts["no_node"],
            no_node=tally.verdicts["no_node"],
            workloads=dict(tally.workloads.most_common(_SHOWN)),
        )
