"""A rollout at its cap: a Deployment's new pod waits for a slot that its own old pod has.

The Deployment removes an old pod only when a new one is Ready, so neither ever goes.
"""

from collections.abc import Iterator, Sequence

from extender._engine.engine import Engine
from extender._engine.victims import may_disturb
from extender._model.filters import Answer
from extender._model.pod import Pod

_MAX_TRIED = 25


def other_revisions(pod: Pod, siblings: Sequence[Pod]) -> list[Pod]:
    """Their placed pods, the cheapest first. None while a new pod is starting, which frees one."""
    placed = [each for each in siblings if each.node_name]
    if any(each.owner == pod.owner and not each.ready for each in placed):
        return []
    others = [each for each in placed if each.owner != pod.owner]
    return sorted(others, key=lambda each: (each.ready, -each.created))


def slots_of(engine: Engine, pod: Pod, others: Sequence[Pod]) -> Iterator[tuple[Pod, str] | None]:
    """Each old pod whose leaving is all that it takes, with the node. None is a place to pause."""
    for old in others[:_MAX_TRIED]:
        yield None
        if not may_disturb(engine, old):
            continue
        with engine.what_if(without=[old.uid]):
            names = engine.accepted(pod, list(engine.cache.nodes))
            filters, nodes = engine.filters(pod), engine.cache.nodes
            sure = (name for name in names if filters.answer(nodes[name]) is Answer.YES)
            node = next(sure, None)
        if node and _is_at_a_cap(engine, pod, node):
            yield old, node


def _is_at_a_cap(engine: Engine, pod: Pod, node: str) -> bool:
    """A rollout that lacks only resources waits for an autoscaler, as it would without us."""
    rules = engine.refusing_rules(pod, node)
    is_passing = any(rule.spec.plugin.transient for rule in rules)
    return not is_passing and any(not rule.host.plugin.redundant for rule in rules)
