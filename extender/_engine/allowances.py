"""What the PodDisruptionBudgets can spare."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property

from extender._engine.engine import Engine
from extender._model.budget import Budget
from extender._model.pod import Pod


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
