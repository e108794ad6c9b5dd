"""Finds where the pods that are already placed break a rule, for any plugin, in small steps.

Each pod is lifted out, and the rule is asked about the node that it came from. Exempt pods, and
nodes that are being removed, are left out: no rule holds them to account.
"""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from extender._engine.engine import Engine
from extender._engine.excess import (
    SMALL_STEPS,
    Budget,
    ExcessSearch,
    in_steps,
    newest_first,
)
from extender._engine.rule import Rule
from extender._engine.steps import Steps
from extender._engine.trial import Trial, Whole
from extender._framework.plugin import overrides
from extender._model.pod import Pod
from extender._model.reasons import Refusal

_MAX_AGE = 600.0  # a plugin that has promised nothing may go by the clock
_MAX_CARRIED = 100
_EVERYWHERE = object()  # in place of a domain


@dataclass(eq=False)
class Breach:
    """Pods that break a rule together, such as one group in one zone, as they were when judged."""

    refusal: Refusal
    figures: str | None  # those that the first pod would meet if it arrived now
    tally: str | None  # the plugin's figures with all of them in place
    pods: list[Pod] = field(default_factory=list)  # newest first
    excess: Sequence[Pod] = ()  # the fewest that would have to leave, newest first
    complete: bool = True  # or `excess` is only the first of them


class _Finding(NamedTuple):
    version: Hashable  # of what it rests on
    until: float
    breaches: list[Breach]
    judged: int


class BreachScan:
    """One rule's breaches. Each `update` judges only the domains that have changed."""

    def __init__(self, engine: Engine, rule: Rule, budget: Budget = SMALL_STEPS) -> None:
        self.breaches: list[Breach] = []  # with those where the plugin failed, and gave no verdict
        self.judged = 0  # pods
        self._engine, self._rule, self._host, self._budget = engine, rule, rule.host, budget
        self._trial = Trial(engine, rule)
        self._is_local = self._trial.is_local
        self._findings: dict[Hashable, _Finding] = {}  # by domain
        self._version: Hashable = None
        self._until = -math.inf

    @property
    def is_outdated(self) -> bool:
        return self._version != self._latest() or self._until <= self._engine.now()

    def update(self) -> Steps[None]:
        """The rule must stay in force until it has ended, or is dropped."""
        version, exemptions, findings = self._latest(), self._exemptions(), {}
        domains = self._host.domains
        for key, nodes in domains.as_declared().items() if self._is_local else ():
            yield
            if self._is_local:
                numbers = {domains.by_node.get(name, 0) for name in nodes}
                stamp = frozenset(map(domains.generations.item, numbers)), exemptions
                found = self._findings.get(key)
                if found is None or found.version != stamp or found.until <= self._engine.now():
                    found = yield from self._examine(nodes, stamp)
                findings[key] = found
        if not self._is_local:
            findings = {_EVERYWHERE: (yield from self._examine(set(domains.by_node), version))}
        self._findings, self._version = findings, version
        self._until = min((each.until for each in findings.values()), default=math.inf)
        self.breaches = list(chain.from_iterable(each.breaches for each in findings.values()))
        self.judged = sum(each.judged for each in findings.values())

    def retry_failures(self, whole: Whole) -> None:
        """Have the next update judge those pods again, with their specs."""
        self._trial.whole, self._is_local, self._version = whole, self._trial.is_local, None
        self._findings = {
            key: found
            for key, found in self._findings.items()
            if not any(each.refusal.plugin_failed for each in found.breaches)
        }

    def _latest(self) -> Hashable:
        return int(self._host.domains.generations.max()), self._exemptions()

    def _exemptions(self) -> Hashable:
        classes = self._engine.cache.priority_classes.values()
        return hash(tuple((each.key, each.resource_version) for each in classes))

    def _examine(self, nodes: Collection[str], version: Hashable) -> Steps[_Finding]:
        trial, plugin, now = self._trial, self._rule.spec.plugin, self._engine.now()
        until, judged = now + _MAX_AGE, 0
        suspects: list[Pod] = []
        leaving: list[str] = []
        for name in nodes:
            yield
            if (node := self._engine.cache.nodes.get(name)) is None or not self._host.governs(node):
                continue
            if overrides(plugin, "expires"):
                until = min(until, self._host.expires(node))
            leaving += [pod.uid for pod in node.pods if pod.terminating]
            for each in list(filter(self._host.matches, node.pods)):
                if pod := trial.current(each):
                    judged += 1
                    self._is_local = self._is_local and trial.shape(pod) is not None
                    if self._is_suspect(pod):
                        insort(suspects, pod, key=newest_first)
                    yield
        inquiry = _Inquiry(trial)
        yield from in_steps(
            trial,
            suspects,
            lambda: trial.holds_on(nodes),
            lambda p, _: inquiry.file(p),
            self._budget,
        )
        if not plugin.transient:  # whose breaches end with nobody leaving
            yield from self._find_excess(inquiry.breaches, nodes, leaving)
        return _Finding(version, until, inquiry.breaches, judged)

    def _is_suspect(self, pod: Pod) -> bool:
        # A pod only adds to a load, which changes so often that lifting every pod would not pay.
        if self._rule.spec.plugin.transient:
            return self._trial.objection(pod) is not None
        with self._trial.without([pod.uid]):
            return self._trial.objection(pod) is not None

    def _find_excess(
        self, breaches: list[Breach], nodes: Collection[str], leaving: list[str]
    ) -> Steps[None]:
        """One breach's excess may relieve another: of another limit, or beyond the domain."""
        chosen: dict[Refusal, list[str]] = defaultdict(list)
        for breach in breaches:
            if breach.refusal.plugin_failed:
                continue
            carried = [
                uid
                for refusal, uids in chosen.items()
                if refusal != breach.refusal or not self._is_local
                for uid in uids[-_MAX_CARRIED:]
            ]
            yield
            carried = carried[-_MAX_CARRIED:]
            gone = leaving + carried if self._bear_on(carried, breach) else leaving
            search = ExcessSearch(self._trial, nodes, gone, self._budget)
            breach.excess, breach.complete = yield from search.among(breach.pods)
            chosen[breach.refusal] += [pod.uid for pod in breach.excess]

    def _bear_on(self, uids: list[str], breach: Breach) -> bool:
        """Whether those pods may count in it. Mostly they do not, and lifting them is dear."""
        pod = self._trial.current(breach.pods[0])
        if not uids or pod is None or (figures := self._trial.figures(pod)) is None:
            return True
        with self._trial.without(uids):
            return self._trial.figures(pod) != figures


class _Inquiry:
    """Pods break a rule together if they are judged alike, or if one shows in another's figures."""

    def __init__(self, trial: Trial) -> None:
        self.breaches: list[Breach] = []
        self._trial = trial
        self._alike: dict[Hashable, Breach] = {}
        self._begun: dict[tuple[str, Refusal], list[Breach]] = {}  # by the first pod's node

    def file(self, pod: Pod) -> None:
        if (offence := self._trial.offence(pod)) is None:
            return
        refusal, figures = offence
        key = refusal, self._kind(pod, has_figures=bool(figures) and not refusal.plugin_failed)
        if key not in self._alike:
            self._alike[key] = self._join(pod, refusal) or self._begin(pod, offence)
        self._alike[key].pods.append(pod)

    def _kind(self, pod: Pod, has_figures: bool) -> Hashable:
        domain = self._trial.rule.host.domains.key_of(pod.node_name)
        if not has_figures:  # so nothing tells its pods apart
            return domain
        if (group := self._trial.group(pod)) is not None:
            return _EVERYWHERE, group
        return domain, pod.uid if (shape := self._trial.shape(pod)) is None else shape

    def _join(self, pod: Pod, refusal: Refusal) -> Breach | None:
        trial, begun = self._trial, self._begun.get((pod.node_name, refusal), ())
        firsts = [(each, first) for each in begun if (first := trial.current(each.pods[0]))]
        before = [trial.figures(first) for _, first in firsts]
        with trial.without([pod.uid]):
            for (breach, first), figures in zip(firsts, before, strict=True):
                if trial.figures(first) != figures:
                    return breach
        return None

    def _begin(self, pod: Pod, offence: tuple[Refusal, str | None]) -> Breach:
        breach = Breach(*offence, self._trial.tally(pod))
        self.breaches.append(breach)
        self._begun.setdefault((pod.node_name, breach.refusal), []).append(breach)
        return breach
