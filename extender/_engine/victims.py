"""Chooses the pods that must go before the rules accept another."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property

from extender._engine.engine import Engine
from extender._model.budget import Budget
from extender._model.pod import Pod
from extender._model.topology import relies_on


class Allowances:
    """How many more pods each disruption budget can spare. `doomed` are as good as gone."""

    def __init__(self, engine: Engine, budgets: Iterable[Budget], doomed: Collection[str]) -> None:
        self._cache, self._doomed = engine.cache, doomed
        self._budgets: dict[str, list[Budget]] = defaultdict(list)  # by namespace
        self._allowed: dict[str, int] = {}
        for budget in budgets:
            self._budgets[budget.metadata.namespace].append(budget)

    def beyond(self, pods: Iterable[Pod], charged: Iterable[Pod]) -> list[Pod]:
        """Those for which nothing is left, once `charged` and the earlier ones are paid for."""
        spent = Counter(b.metadata.key for pod in charged for b in self._covering(pod))
        unaffordable = []
        for pod in pods:
            budgets = self._covering(pod)
            if any(spent[b.metadata.key] >= self._allowance(b) for b in budgets):
                unaffordable.append(pod)
            else:
                spent.update(b.metadata.key for b in budgets)
        return unaffordable

    def _covering(self, pod: Pod) -> list[Budget]:
        if pod.terminating or pod.uid in self._doomed:
            return []
        return [budget for budget in self._budgets.get(pod.namespace, ()) if budget.protects(pod)]

    def _allowance(self, budget: Budget) -> int:
        if (key := budget.metadata.key) not in self._allowed:
            pods = list(filter(budget.covers, self._staying[budget.metadata.namespace]))
            self._allowed[key] = budget.allowance(sum(pod.ready for pod in pods) or len(pods))
        return self._allowed[key]

    @cached_property
    def _staying(self) -> dict[str, list[Pod]]:
        by_namespace = defaultdict(list)
        for pod in self._cache.placed.values():
            if pod.namespace in self._budgets and not (pod.terminating or pod.uid in self._doomed):
                by_namespace[pod.namespace].append(pod)
        return by_namespace


def may_evict(engine: Engine, pod: Pod, node_name: str, victim: Pod) -> bool:
    cache = engine.cache
    return (
        victim.priority < pod.priority
        and cache.is_bound(victim.uid)
        and victim.node_name in cache.nodes
        and not victim.decode_error
        and not engine.exemption(victim)
        and not relies_on(pod, cache.nodes[node_name], victim, cache.nodes[victim.node_name])
    )


def choose_victims(
    engine: Engine,
    pod: Pod,
    node_name: str,
    pool: Sequence[Pod],
    allowances: Allowances,
    charged: Sequence[Pod] = (),
) -> list[Pod] | None:
    """Victims from `pool` whose highest priority is least, and of which none can be spared.

    Terminating pods cost nothing. Among equals, the earlier in `pool` go first. `charged` are the
    victims of others' choosing, which the caller has taken out already.
    """
    leaving = [each for each in pool if each.terminating]
    affordable = [p for p in pool if not p.terminating and not allowances.beyond([p], charged)]
    affordable.sort(key=lambda each: each.priority)
    for highest in -math.inf, *sorted({each.priority for each in affordable}):
        running = [each for each in affordable if each.priority <= highest]
        excess = allowances.beyond(running, charged)
        uids = {each.uid for each in excess}
        within = [each for each in running if each.uid not in uids]
        victims = indispensable(engine, pod, node_name, [*excess[::-1], *within[::-1], *leaving])
        if victims is not None and not allowances.beyond(victims, charged):
            return victims
    return None


def indispensable(engine: Engine, pod: Pod, node_name: str, pods: list[Pod]) -> list[Pod] | None:
    """Take them all out, and put each back in turn if the candidate still passes.

    Returns those that stay out, or None if it does not pass even without them all.
    """
    victims = []
    with ExitStack() as spared:
        spared.enter_context(engine.what_if(without=[each.uid for each in pods]))
        if engine.check(pod, node_name):
            return None
        for each in pods:
            with ExitStack() as trial:
                trial.enter_context(engine.what_if(pods=[each]))
                if engine.check(pod, node_name):
                    victims.append(each)
                else:
                    spared.push(trial.pop_all())
    return victims
