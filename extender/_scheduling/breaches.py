"""Keeps track of the running pods that break an enforced rule, in the loop's spare time."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from extender._clock import Clock
from extender._engine.breaches import Breach, BreachScan
from extender._engine.engine import Engine
from extender._engine.findings import summarize
from extender._engine.rule import Rule
from extender._engine.trial import missing_data
from extender._framework.plugin import overrides
from extender._kube.errors import ApiError
from extender._model import reports
from extender._model.pod import Pod
from extender._telemetry.logs import log

_INTERVAL = 1.0
_SLICE, _PAUSE = 0.002, 0.006
_MAX_FETCHES = 200  # after one scan
_SHARE = 0.05  # of the loop's time, at most, for keeping up with a cluster that keeps changing


class SpecSource(Protocol):
    def known(self, pod: Pod) -> Pod | None: ...

    async def fetch(self, pod: Pod) -> Pod | None: ...


@dataclass
class _Watched:
    scan: BreachScan
    report: reports.Breaches | None = None
    rests_until: float = -math.inf
    fetched: set[str] = field(default_factory=set)  # UIDs, so that none is asked for in vain again


class BreachWatch:
    """Every replica has one, so that a standby's status and metrics are as good as the binder's."""

    def __init__(self, engine: Engine, clock: Clock, specs: SpecSource | None = None) -> None:
        self._engine, self._clock, self._specs = engine, clock, specs
        self._watched: dict[Rule, _Watched] = {}
        self._broken: set[str] = set()  # by name, which outlasts an edit

    def of(self, rule: Rule) -> Sequence[Breach]:
        """As of the last scan, which may be seconds old: ask `is_in_excess` before acting."""
        found = self._watched[rule].scan.breaches if self.report(rule) else ()
        return [each for each in found if not each.refusal.plugin_failed]

    def report(self, rule: Rule) -> reports.Breaches | None:
        """None if the rule is not enforced, lacks its data, or has not been scanned yet."""
        watched = self._watched.get(rule)
        return watched.report if watched and self._is_watched(rule) else None

    async def run(self, is_current: Callable[[], bool]) -> None:
        while True:
            await self._clock.until(is_current)
            await self._scan_all()
            await self._clock.sleep(_INTERVAL)

    async def _scan_all(self) -> None:
        rules = list(filter(self._is_watched, self._engine.rules))
        self._watched = {
            rule: self._watched.get(rule) or _Watched(BreachScan(self._engine, rule))
            for rule in rules
        }
        self._broken &= {rule.name for rule in self._engine.rules if rule.mode == "enforce"}
        outdated = [(rule, each) for rule, each in self._watched.items() if each.scan.is_outdated]
        for rule, each in outdated:
            if each.rests_until <= self._clock.monotonic():
                is_first, work = each.report is None, await self._scan(rule, each)
                rest = 0 if is_first else work * len(outdated) / _SHARE
                each.rests_until = self._clock.monotonic() + rest
                if self._specs and each.report and each.report.unjudged:
                    await self._fetch_specs(self._specs, each)

    async def _scan(self, rule: Rule, watched: _Watched) -> float:
        """Returns the seconds of work."""
        steps, work, ended = watched.scan.update(), 0.0, False
        while not ended and self._is_watched(rule):  # one that has left the plan counts no more
            started = time.perf_counter()
            ended = all(time.perf_counter() - started < _SLICE for _ in steps)
            work += time.perf_counter() - started
            await self._clock.sleep(_PAUSE)
        if ended:
            watched.report = summarize(watched.scan.breaches)
            self._log_change(rule, watched.report)
        return work

    async def _fetch_specs(self, specs: SpecSource, watched: _Watched) -> None:
        """A plugin may read any of a candidate's spec, of which the cache keeps little."""
        failed = [each for each in watched.scan.breaches if each.refusal.plugin_failed]
        watched.fetched &= self._engine.cache.placed.keys()
        requests, is_news = 0, False
        for index, pod in enumerate(pod for each in failed for pod in each.pods):
            if index % 100 == 0:
                await self._clock.sleep(_PAUSE)
            if pod.uid in watched.fetched:
                continue
            if requests == _MAX_FETCHES:
                break
            requests += specs.known(pod) is None
            is_news = True
            try:
                await specs.fetch(pod)
            except ApiError:  # the informers report a server that fails, and the next scan retries
                break
            watched.fetched.add(pod.uid)
        if is_news:
            watched.scan.retry_failures(specs.known)

    def _log_change(self, rule: Rule, report: reports.Breaches) -> None:
        if report.excess and rule.name not in self._broken:
            self._broken.add(rule.name)
            log.warning("Found rule broken", rule=rule.name, pods=report.pods, excess=report.excess)
        elif not report.pods and rule.name in self._broken:
            self._broken.remove(rule.name)
            log.info("Found rule kept again", rule=rule.name)

    def _is_watched(self, rule: Rule) -> bool:
        refuses = rule.mode == "enforce" and overrides(rule.spec.plugin, "filter")
        return refuses and rule in self._engine.rules and not missing_data(rule)
