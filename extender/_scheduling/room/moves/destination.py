"""Chooses the node for a pod's successor."""

from collections.abc import Sequence

from extender._engine.engine import Engine
from extender._model.filters import Answer
from extender._model.node import Node
from extender._model.pod import Pod

_CHOICE = 100  # as many as kube-scheduler would choose from


def destination_for(engine: Engine, successor: Pod, *, pack: bool) -> str | None:
    """Every rule accepts it there, and the model says yes.

    The pod's preferences count first, and then the rules' scores. With `pack` it takes the fullest
    node, so that large gaps are left for the pods after it.
    """
    nodes = engine.cache.nodes
    accepted = [nodes[name] for name in engine.accepted(successor, list(nodes))]
    sure: list[str] = []
    with engine.as_candidate(successor):
        filters = engine.filters(successor)
        distaste = {node.name: filters.preferences.distaste(node) for node in accepted}
        accepted.sort(key=lambda node: (distaste[node.name], _free_share(node) * (2 * pack - 1)))
        for node in accepted:
            is_worse = sure and distaste[node.name] > distaste[sure[0]]
            if is_worse or (len(sure) == _CHOICE and not any(r.allocates for r in engine.rules)):
                break
            if filters.answer(node) is Answer.YES:
                sure.append(node.name)
    return _best(engine, successor, engine.filter(successor, sure).feasible) if sure else None


def _best(engine: Engine, pod: Pod, names: Sequence[str]) -> str | None:
    scores = dict(zip(names, engine.scores(pod, names), strict=True))
    return max(scores, key=scores.__getitem__, default=None)


def _free_share(node: Node) -> float:
    return 1 - node.requests["cpu"] / (node.allocatable["cpu"] or 1)
