"""The one search for the pods that must leave before another is accepted.

kube-scheduler's preemption, eviction for a rule and moves all use it. It knows no plugin: it asks
the rules what they would say with some pods gone.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from extender._engine.allowances import Allowances
from extender._engine.engine import Engine
from extender._engine.rule import Rule
from extender._engine.steps import Steps
from extender._model.pod import Pod

Fits = Callable[[Sequence[Pod]], bool]  # whether the candidate is accepted with these pods gone

_BATCH = 100  # the pods that a rule is asked about at once
_MAX_SINGLES = 150


class Cost(NamedTuple):
    """Of some victims. Those that are terminating already cost nothing."""

    highest_priority: float
    loss: float  # one for each pod, and whatever the plugins add to that
    priorities: int
    pods: int

    @classmethod
    def of(cls, engine: Engine, victims: Iterable[Pod]) -> "Cost":
        running = [each for each in victims if not each.terminating]
        priorities = [each.priority for each in running]
        loss = sum(1 + _worth(engine, each) for each in running)
        return cls(max(priorities, default=-math.inf), loss, sum(priorities), len(running))


def may_disturb(engine: Engine, victim: Pod) -> bool:
    cache = engine.cache
    # Evicting the mirror of a static pod stops nothing.
    is_mirror = "kubernetes.io/config.mirror" in victim.annotations
    return (
        cache.is_bound(victim.uid)
        and victim.node_name in cache.nodes
        and not (victim.decode_error or is_mirror or engine.exemption(victim))
    )


def may_evict(engine: Engine, pod: Pod, victim: Pod) -> bool:
    return victim.priority < pod.priority and may_disturb(engine, victim)


def passes_without(engine: Engine, pod: Pod, node_name: str, gone: Sequence[str] = ()) -> Fits:
    def fits(victims: Sequence[Pod]) -> bool:
        with engine.what_if(without=[*gone, *(each.uid for each in victims)]):
            return engine.check(pod, node_name) is None

    return fits


def neighbours(rule: Rule, pod: Pod, node_name: str) -> list[Pod]:
    """The pods on other nodes that the rule may count against the candidate."""
    host = rule.host
    nodes = host.domains.members.get(host.domains.by_node.get(node_name, 0), {})
    pods = [each for name, node in nodes.items() if name != node_name for each in node.pods]
    return pods + [each for each in host.group_pods(pod) if each.node_name != node_name]


def pods_in_the_way(
    engine: Engine, pod: Pod, node_name: str, rules: Sequence[Rule], may_go: Callable[[Pod], bool]
) -> Steps[list[Pod]]:
    """Those of the node, and those elsewhere that these rules count. The youngest come first."""
    node = engine.cache.nodes.get(node_name)
    pool = {each.uid: each for each in (node.pods if node else ()) if may_go(each)}
    for rule in rules:
        others, candidates = neighbours(rule, pod, node_name), []
        for batch in _batches(others, 10 * _BATCH):
            yield
            candidates += [each for each in batch if rule.host.matches(each) and may_go(each)]
        counted = yield from _counted(engine, rule, pod, node_name, candidates)
        pool |= {each.uid: each for each in counted}
    return sorted(pool.values(), key=lambda each: -(each.scheduled or each.created))


def choose_victims(
    engine: Engine,
    pool: Sequence[Pod],
    fits: Fits,
    allowances: Allowances | None,
    charged: Sequence[Pod] = (),
    *,
    fewest: bool = False,
) -> Steps[list[Pod] | None]:
    """Victims whose highest priority is least, of which none can be spared, and which cost little.

    Among equals, the earlier in `pool` go first. `charged` are the victims of others' choosing.
    With `fewest`, their number counts before their priority.
    """
    if allowances:
        pool = [each for each in pool if not allowances.beyond([each], charged)]
    order = sorted(pool, key=lambda p: (not p.terminating, p.priority, _worth(engine, p)))
    best = yield from _affordable(order, fits, allowances, charged)
    if not best or (cost := Cost.of(engine, best)).loss <= 1:
        return best

    def rank(victims: list[Pod]) -> tuple[float, ...]:
        each = Cost.of(engine, victims)
        return (each.pods, each.loss, *each) if fewest else each

    # Many small victims can cost more than one or two large ones.
    highest = math.inf if fewest else cost.highest_priority
    leaving = [each for each in order if each.terminating]
    running = [each for each in order if not each.terminating and each.priority <= highest]
    largest_first = sorted(running, key=lambda each: -_size(engine, each))
    options = [best, (yield from _affordable(leaving + largest_first, fits, allowances, charged))]
    for each in sorted(running[:_MAX_SINGLES], key=lambda each: rank([each])):
        if rank([each]) >= rank(best):
            break
        yield
        if fits([*leaving, each]):
            options.append((yield from indispensable([*leaving, each], fits)))
            break
    return min(filter(None, options), key=rank)


def indispensable(order: Sequence[Pod], fits: Fits) -> Steps[list[Pod] | None]:
    """Pods that suffice, and are all needed, from as early in `order` as can be.

    The last pod of the shortest beginning that suffices is needed. The search goes on before it.
    """
    if fits([]):
        return []
    too_few, enough = 0, 1
    while not fits(order[:enough]):
        if enough >= len(order):
            return None
        too_few, enough = enough, min(4 * enough, len(order))
        yield
    needed: list[Pod] = []
    middle = (too_few + enough) // 2
    while order:
        while enough - too_few > 1:
            yield
            if fits([*needed, *order[:middle]]):
                enough = middle
            else:
                too_few = middle
            middle = (too_few + enough) // 2
        needed.append(order[enough - 1])
        order = order[: enough - 1]
        yield
        if fits(needed):
            return needed[::-1]
        too_few, enough, middle = 0, len(order), len(order) - 1  # needed pods often stand together
    return None  # the cluster has changed


def _affordable(
    order: Sequence[Pod], fits: Fits, allowances: Allowances | None, charged: Sequence[Pod]
) -> Steps[list[Pod] | None]:
    while (victims := (yield from indispensable(order, fits))) and allowances:
        if not (excess := allowances.beyond(victims[::-1], charged)):
            break
        # Their budgets are spent on the others, so every further pod of those budgets stays.
        paid = [each for each in victims if each not in excess]
        order = [p for p in order if p in paid or not allowances.beyond([p], [*charged, *paid])]
    return victims


def _counted(
    engine: Engine, rule: Rule, pod: Pod, node_name: str, pods: list[Pod]
) -> Steps[list[Pod]]:
    """Of many pods, the batches that show in the rule's figures. If none does, any may count."""
    if len(pods) <= _BATCH:
        return pods
    counted: list[Pod] = []
    for batch in _batches(sorted(pods, key=lambda each: id(each.labels)), _BATCH):
        yield
        if (node := engine.cache.nodes.get(node_name)) is None or not rule.host.governs(node):
            return []
        figures = rule.host.figures(pod, node)
        with engine.what_if(without=[each.uid for each in batch]):
            counted += batch if rule.host.figures(pod, node) != figures else ()
    return counted or pods


def _worth(engine: Engine, pod: Pod) -> float:
    return sum(rule.host.victim_cost(pod) for rule in engine.rules if rule.mode == "enforce")


def _size(engine: Engine, pod: Pod) -> float:
    node = engine.cache.nodes.get(pod.node_name)
    allocatable = node.allocatable if node else {}
    shares = (pod.requests[name] / has for name, has in allocatable.items() if has)
    return _worth(engine, pod) + sum(shares)


def _batches(pods: list[Pod], size: int) -> Iterable[list[Pod]]:
    return (pods[start : start + size] for start in range(0, len(pods), size))
