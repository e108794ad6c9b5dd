"""Finds the running pods that the rules would keep from their own volumes after a restart."""

from collections.abc import Iterator, Mapping

from extender._engine.engine import Engine
from extender._engine.rule import Rule
from extender._model import reports
from extender._model.claims import Volume
from extender._model.filters import matches_terms, suits
from extender._model.pod import Pod


def find_stranded(engine: Engine, volumes: Mapping[str, Volume]) -> Iterator[reports.Stranded]:
    """`volumes` are by the key of their claim. Rules in audit count, as they are being tried."""
    lasting = [
        rule
        for rule in engine.rules
        if rule.mode != "prefer" and not (rule.spec.plugin.transient or rule.spec.entry.max_wait)
    ]
    enforced = [rule for rule in lasting if rule.mode == "enforce"]
    for pod in sorted(engine.cache.placed.values(), key=lambda pod: pod.key):
        if pod.decode_error or pod.terminating or pod.node_name not in engine.cache.nodes:
            continue
        if engine.exemption(pod) or not (pinned := _pinned(pod, volumes)):
            continue
        for rules in enforced, lasting:
            if names := _keeping_out(engine, pod, list(pinned.values()), rules):
                yield reports.Stranded(pod.key, list(pinned), names, enforced=rules is enforced)
                break


def _pinned(pod: Pod, volumes: Mapping[str, Volume]) -> dict[str, Volume]:
    """By claim. An ephemeral volume is made anew, wherever the next pod goes."""
    ephemeral = {f"{pod.name}-{v.get('name')}" for v in pod.spec.volumes if "ephemeral" in v}
    found = {name: volumes.get(f"{pod.namespace}/{name}") for name in pod.spec.claims}
    return {
        name: volume
        for name, volume in found.items()
        if volume and (volume.terms or volume.zones) and name not in ephemeral
    }


def _keeping_out(engine: Engine, pod: Pod, volumes: list[Volume], rules: list[Rule]) -> list[str]:
    """Those that refuse its own node, if no other node that has its volumes would take it."""
    nodes, rules = engine.cache.nodes, [rule for rule in rules if rule.applies_to(pod)]
    with engine.as_candidate(pod, pod.node_name):
        names = [rule.name for rule in rules if rule.objection(pod, nodes[pod.node_name])]
    if not names:
        return []
    demands = [terms for volume in volumes for terms in (volume.terms, *volume.zones)]
    reachable = [
        node.name
        for node in nodes.values()
        if all(matches_terms(terms, node) for terms in demands) and suits(pod, node)
    ]
    return [] if engine.accepted(pod, reachable, rules) else names
