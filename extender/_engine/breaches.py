"""Finds where the pods that are already placed break a policy, for any plugin.

Each pod is lifted out, and the rule is asked about the node that it came from. The pod breaks the
rule if the rule objects and the pod is part of the cause: the plugin's figures differ with and
without it, or there are none. So a node that is merely full, or closed by others, is not reported.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from extender._engine.engine import Engine
from extender._engine.explain import rejected_nodes
from extender._engine.rule import Rule
from extender._model import reports
from extender._model.pod import Pod
from extender._model.reasons import Refusal


@dataclass
class _Breach:
    refusal: Refusal
    figures: str | None
    pods: list[Pod] = field(default_factory=list)


def find_breaches(engine: Engine) -> reports.Findings:
    """Nodes that are being removed and exempt pods are left out: no rule holds them to account."""
    nodes = engine.cache.nodes
    serving = [node for node in nodes.values() if not node.leaving]
    placed = [pod for node in serving for pod in node.pods]
    pods = [pod for pod in placed if not pod.decode_error and not engine.exemption(pod)]
    pods.sort(key=lambda pod: (-pod.created, pod.key))  # the newest is the one that overfilled
    inquiries = [_Inquiry(engine, rule) for rule in engine.rules]
    for pod in pods:
        concerned = [each for each in inquiries if each.concerns(pod)]
        with engine.what_if(without=[pod.uid] if concerned else []):
            objections = [(each, each.judge(pod)) for each in concerned]
        for inquiry, breach in objections:
            if breach:
                inquiry.file(pod, breach)
    findings = [inquiry.findings() for inquiry in inquiries]
    draining = len(nodes) - len(serving)
    return reports.Findings(len(serving), len(placed), draining, rejected_nodes(engine), findings)


class _Inquiry:
    """One rule's. Pods break it together if judged alike, or if one shows in another's figures."""

    def __init__(self, engine: Engine, rule: Rule) -> None:
        self._engine, self._rule, self._host = engine, rule, rule.host
        self._judged = 0
        self._breaches: list[_Breach] = []
        self._alike: dict[Hashable, _Breach] = {}
        # By node and refusal: the breaches whose first pod is there, with its figures in place.
        self._begun: dict[tuple[str, Refusal], list[tuple[_Breach, str | None]]] = defaultdict(list)

    def concerns(self, pod: Pod) -> bool:
        node = self._engine.cache.nodes[pod.node_name]
        return self._rule.applies_to(pod) and self._host.governs(node)

    def judge(self, pod: Pod) -> _Breach | None:
        self._judged += 1
        objection = self._rule.objection(pod, self._engine.cache.nodes[pod.node_name])
        return _Breach(objection, self._figures(pod)) if objection else None

    def file(self, pod: Pod, breach: _Breach) -> None:
        kind: Hashable = None  # without figures, nothing tells groups apart
        if breach.figures is not None and not breach.refusal.plugin_failed:
            if breach.figures == self._figures(pod):
                return
            kind = pod.uid if (shape := self._host.shape(pod)) is None else shape
        key = self._host.domains.by_node[pod.node_name], breach.refusal, kind
        if key not in self._alike:
            self._alike[key] = self._join(pod, breach.refusal) or self._begin(pod, breach)
        self._alike[key].pods.append(pod)

    def findings(self) -> reports.RuleFindings:
        self._breaches.sort(key=lambda breach: (-len(breach.pods), breach.pods[0].node_name))
        breaches = [
            reports.Breach(
                each.refusal.text,
                each.figures,
                nodes=sorted({pod.node_name for pod in each.pods}),
                pods=[pod.key for pod in each.pods],
            )
            for each in self._breaches
        ]
        rule = self._rule
        return reports.RuleFindings(*rule.spec.summary, rule.silence, self._judged, breaches)

    def _join(self, pod: Pod, refusal: Refusal) -> _Breach | None:
        with self._engine.what_if(without=[pod.uid]):
            for breach, figures in self._begun[pod.node_name, refusal]:
                if self._figures(breach.pods[0]) != figures:
                    return breach
        return None

    def _begin(self, pod: Pod, breach: _Breach) -> _Breach:
        self._breaches.append(breach)
        self._begun[pod.node_name, breach.refusal].append((breach, self._figures(pod)))
        return breach

    def _figures(self, pod: Pod) -> str | None:
        return self._host.figures(pod, self._engine.cache.nodes[pod.node_name])
