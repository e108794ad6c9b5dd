"""Each rule's verdict, figures and score for one pod on every node, computed afresh."""

from typing import Any

from extender._engine.engine import Engine
from extender._engine.rule import Rule
from extender._model.node import Node
from extender._model.pod import Pod
from extender._model.reasons import plugin_text


def explain(engine: Engine, pod: Pod) -> dict[str, Any]:
    cache = engine.cache
    placed = cache.placed.get(pod.uid)
    applying = [rule for rule in engine.rules if rule.applies_to(pod)]
    with cache.without([pod.uid]):
        nodes = [_on_node(engine, applying, pod, cache.nodes[n]) for n in sorted(cache.nodes)]
    return {
        "pod": pod.key,
        "schedulerName": pod.scheduler_name,
        "node": placed.node_name if placed else pod.node_name or None,
        "reserved": pod.uid in cache.reservations,
        "exempt": engine.exemption(pod),
        "schedulingMessage": pod.scheduling_message,
        "rules": [
            {**describe_rule(rule), "applies": rule in applying, "note": _note(rule, pod)}
            for rule in engine.rules
        ],
        "nodes": nodes,
    }


def describe_rule(rule: Rule) -> dict[str, Any]:
    plugin = rule.spec.entry.plugin
    return {"name": rule.name, "plugin": plugin, "mode": rule.mode, "weight": rule.weight}


def silence(rule: Rule) -> str | None:
    for name, feed in rule.feeds.items():
        if awaited := feed._not_ready_reason():
            return f"silenced by its feed {name}: {awaited}"
    return None


def _note(rule: Rule, pod: Pod) -> str | None:
    if not rule.host.matches(pod):
        return "its match does not select the pod"
    return silence(rule) or ("the pod has waited past maxWait" if rule.is_overdue(pod) else None)


def _on_node(engine: Engine, rules: list[Rule], pod: Pod, node: Node) -> dict[str, Any]:
    reason, exempt = engine.check(pod, node.name), bool(engine.exemption(pod))
    return {
        "node": node.name,
        "feasible": reason is None,
        "reason": reason,
        "score": engine.score(pod, node),
        "rules": [_verdict(rule, pod, node, exempt) for rule in rules if rule.host.governs(node)],
    }


def _verdict(rule: Rule, pod: Pod, node: Node, exempt: bool) -> dict[str, Any]:
    if (objection := rule.objection(pod, node)) is None:
        verdict = "pass"
    elif exempt or rule.mode != "enforce":
        verdict = "would refuse"
    else:
        verdict = "refuse" if rule.refusal(pod, node) else "overdue"
    return {
        "rule": rule.name,
        "verdict": verdict,
        "reason": objection and plugin_text(objection),
        "figures": rule.host.figures(pod, node),
        "score": rule.score(pod, node) if rule.scores_nodes else None,
    }
