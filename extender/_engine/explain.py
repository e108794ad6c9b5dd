"""Each rule's verdict, figures and score for one pod on every node, computed afresh."""

from extender._cache.placements import Hold
from extender._engine import picking
from extender._engine.engine import Engine
from extender._engine.rule import Rule
from extender._model import reports
from extender._model.node import Node
from extender._model.pod import Pod
from extender._model.reasons import Refusal


def explain(engine: Engine, pod: Pod) -> reports.Explanation:
    cache = engine.cache
    placed, hold = cache.placed.get(pod.uid), cache.holds.get(pod.uid)
    applying = [rule for rule in engine.rules if rule.applies_to(pod)]
    with engine.as_candidate(pod):
        nodes = [_on_node(engine, applying, pod, cache.nodes[name]) for name in sorted(cache.nodes)]
    return reports.Explanation(
        pod=pod.key,
        scheduler_name=pod.scheduler_name,
        node=placed.node_name if placed else pod.node_name or None,
        reserved=pod.uid in cache.reservations,
        exempt=engine.exemption(pod),
        scheduling_message=pod.scheduling_message,
        rules=[
            reports.RuleExplanation(*rule.spec.summary, rule in applying, _note(rule, pod))
            for rule in engine.rules
        ],
        nodes=nodes,
        terminating=pod.terminating,
        scheduling_gates=[] if pod.node_name else list(pod.spec.scheduling_gates),
        claims=[] if pod.node_name else [*pod.spec.claims, *pod.spec.resource_claims],
        hold=describe_hold(hold, engine.now()) if hold else None,
    )


def describe_hold(hold: Hold, now: float) -> reports.Hold:
    left, victims = round(max(0, hold.until - now), 1), [victim.key for victim in hold.victims]
    return reports.Hold(hold.pod.key, hold.pod.node_name, hold.kind, left, victims)


def rejected_nodes(engine: Engine) -> list[reports.RejectedNode]:
    return [reports.RejectedNode(*each) for each in sorted(engine.rejected_nodes.items())]


def _note(rule: Rule, pod: Pod) -> str | None:
    if not rule.host.matches(pod):
        return "its match does not select the pod"
    return rule.silence or ("the pod has waited past maxWait" if rule.is_overdue(pod) else None)


def _on_node(engine: Engine, rules: list[Rule], pod: Pod, node: Node) -> reports.NodeVerdicts:
    with engine.as_candidate(pod, node.name):
        refusal = engine.check(pod, node.name) or _lacks_devices(rules, pod, node)
        enforced = engine.rules_for(pod)
        return reports.NodeVerdicts(
            node=node.name,
            feasible=refusal is None,
            reason=str(refusal) if refusal else None,
            score=engine.score(pod, node),
            rules=[_verdict(r, pod, node, r in enforced) for r in rules if r.host.governs(node)],
            refused_by=refusal.rule if refusal else None,
        )


def _lacks_devices(rules: list[Rule], pod: Pod, node: Node) -> Refusal | None:
    """kube-scheduler never offers such a node, so to list it as accepted would mislead."""
    wanted = sorted(name for name in pod.requests if "/" in name)
    if node.name == pod.node_name or any(node.allocatable[name] for name in wanted):
        return None
    for rule in rules:
        if rule.allocates and not rule.host.governs(node) and rule.host.needs_allocation(pod):
            for name in wanted:
                if name not in rule.host.plugin.unadvertised_resources:
                    return Refusal(f"the node has no {name}")
    return None


def _verdict(rule: Rule, pod: Pod, node: Node, enforced: bool) -> reports.Verdict:
    score = round(rule.score(pod, node)) if picking.scores(rule, pod) else None
    verdict = reports.Verdict(rule.name, "pass", None, rule.host.figures(pod, node), score)
    if objection := rule.objection(pod, node):
        verdict.reason = objection.text
        if not enforced:
            verdict.verdict = "would refuse"
        else:
            verdict.verdict = "refuse" if rule.refusal(pod, node) else "overdue"
    return verdict
