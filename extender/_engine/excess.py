"""Finds the fewest pods that would have to leave for a breach to end.

A plugin gives verdicts and no sizes, so pods are taken out in some order until it accepts the rest.
The newest go first, unless an order that starts with the larger ones takes fewer. That is exact
for a count and for one resource. Otherwise it is the least that was found.
"""

import math
import time
from collections import deque
from collections.abc import (
    Callable,
    Collection,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import ExitStack
from typing import NamedTuple

from msgspec.structs import replace

from extender._engine.engine import Engine
from extender._engine.rule import Rule
from extender._engine.steps import Steps
from extender._engine.trial import Trial, missing_data
from extender._model.pod import Pod

_MAX_REORDERED = 256  # pods in a breach, which is more than a node has
_MAX_SHAPES = 16


class Budget(NamedTuple):
    """For one step, which has to lift every pod that it takes to be gone."""

    seconds: float
    lifted: float


SMALL_STEPS, UNLIMITED = Budget(0.002, 250), Budget(math.inf, math.inf)


class Excess(NamedTuple):
    pods: Sequence[Pod] = ()  # newest first
    complete: bool = True  # or more would have to leave than a step can lift


def newest_first(pod: Pod) -> tuple[float, str, str]:
    return -pod.created, pod.namespace, pod.name


def is_in_excess(engine: Engine, rule: Rule, pod: Pod, gone: Iterable[str] = ()) -> bool:
    """Whether this placed pod's leaving would reduce a breach of the rule, as things are now.

    Terminating pods, holds and the UIDs in `gone` do not count. It is true of every pod of a group
    that is over its cap, since any of them would do. In doubt, it is false: so also
    if the plugin reads a part of the spec that `pod` lacks.
    """
    trial, gone = Trial(engine, rule, lambda each: replace(each, spec=pod.spec)), set(gone)
    placed = trial.current(pod)
    if placed is None or placed.terminating or placed.uid in gone:
        return False
    if rule.spec.plugin.transient or missing_data(rule):
        return False
    domains = rule.host.domains
    nodes: Collection[str] = domains.by_node
    if trial.is_local and trial.shape(placed) is not None:
        nodes = domains.as_declared()[domains.key_of(placed.node_name)]
    leaving = [p.uid for name in nodes for p in engine.cache.nodes[name].pods if p.terminating]
    if len(leaving) > SMALL_STEPS.lifted:
        return False
    with trial.without([*gone, *leaving, *trial.holds_on(nodes)]):
        offence = trial.offence(placed)
    return offence is not None and not offence[0].plugin_failed


def in_steps(
    trial: Trial,
    pods: Iterable[Pod],
    gone: Callable[[], Iterable[str]],
    visit: Callable[[Pod, ExitStack], bool | None],
    budget: Budget,
) -> Steps[None]:
    """Visit each pod that is still there, without those `gone`, until a visit returns True."""
    queue = deque(pods)
    while queue:
        yield
        with ExitStack() as step:
            step.enter_context(trial.without(gone()))
            deadline = time.perf_counter() + budget.seconds
            while queue:
                if (pod := trial.current(queue.popleft())) and visit(pod, step):
                    return
                if time.perf_counter() > deadline:
                    break


class ExcessSearch:
    """On these nodes, once the pods with the UIDs `leaving` have gone."""

    def __init__(
        self, trial: Trial, nodes: Collection[str], leaving: Sequence[str], budget: Budget
    ) -> None:
        self._trial, self._nodes, self._leaving, self._budget = trial, nodes, leaving, budget

    def among(self, pods: Sequence[Pod]) -> Steps[Excess]:
        """`pods` break the rule together, and come newest first."""
        if (most := self._budget.lifted - len(self._leaving)) <= 0:
            return Excess(complete=False)
        best = yield from self._take(pods, most)
        if not best.complete or len(best.pods) < 2 or len(pods) > _MAX_REORDERED:
            return best
        shapes = {p.uid: p.uid if (s := self._trial.shape(p)) is None else s for p in pods}
        if len(set(shapes.values())) == 1:
            return best
        fewest = yield from self._spare(best.pods)
        for order in _other_orders(pods, shapes):
            if len(fewest) < 2:
                break
            if (found := (yield from self._take(order, len(fewest) - 1))).complete:
                fewest = found.pods
        return Excess(sorted(fewest, key=newest_first))

    def _take(self, order: Iterable[Pod], most: float) -> Steps[Excess]:
        taken: list[Pod] = []

        def visit(pod: Pod, step: ExitStack) -> bool:
            if self._trial.refuses(pod):
                taken.append(pod)
                step.enter_context(self._trial.without([pod.uid]))
            return len(taken) > most

        yield from in_steps(self._trial, order, lambda: self._gone(taken), visit, self._budget)
        return Excess(taken[:-1], complete=False) if len(taken) > most else Excess(taken)

    def _spare(self, taken: Sequence[Pod]) -> Steps[Sequence[Pod]]:
        """Put back, oldest first, each that fits now that the others are out."""
        needed = list(taken)
        for pod in reversed(taken):
            yield
            placed = self._trial.current(pod)
            with self._trial.without(self._gone(needed)):
                if placed is None or not self._trial.refuses(placed):
                    needed.remove(pod)
        return needed

    def _gone(self, taken: Iterable[Pod]) -> list[str]:
        return [*self._leaving, *self._trial.holds_on(self._nodes), *(pod.uid for pod in taken)]


def _other_orders(pods: Sequence[Pod], shapes: Mapping[str, Hashable]) -> Iterator[list[Pod]]:
    """Each shape first, and then the largest in each resource."""
    for first in list(dict.fromkeys(shapes.values()))[:_MAX_SHAPES]:
        yield sorted(pods, key=lambda pod: shapes[pod.uid] != first)
    for name in sorted({name for pod in pods for name in pod.limits_or_requests}):
        yield sorted(pods, key=lambda pod: -pod.requests[name])
        yield sorted(pods, key=lambda pod: -pod.limits_or_requests[name])
