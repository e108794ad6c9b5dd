"""The second source of the plan: SchedulingRule objects, each accepted or rejected alone."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import msgspec

from extender._clock import Clock
from extender._framework.policy import MAX_RULES, PolicyError, all_in_force
from extender._framework.registry import Registry
from extender._informer.informer import Informer
from extender._informer.source import ApiSource
from extender._kube.client import KubeClient
from extender._kube.errors import ApiError
from extender._kube.events import EventRecorder
from extender._kube.resource import Resource
from extender._plan.rule_status import Readiness, StatusWriter
from extender._plan.scheduling_rule import (
    API_VERSION,
    PLURAL,
    SchedulingRule,
    decode_scheduling_rule,
    parse_rule,
)
from extender._plan.stored import Revision

SCHEDULING_RULES = Resource(API_VERSION, PLURAL)

_MAX_BYTES = 512 * 1024  # of all objects. With the largest policy, they fit a ConfigMap's 1 MiB.


class _Verdict(NamedTuple):
    revision: Revision
    mistakes: str | None
    tolerable: bool  # while that spec is in force


class RuleObjects:
    def __init__(
        self, client: KubeClient, registry: Registry, events: EventRecorder, clock: Clock
    ) -> None:
        self.rejected: dict[str, Readiness] = {}  # by name
        self._source = ApiSource(client, SCHEDULING_RULES, decode_scheduling_rule)
        self._registry = registry
        self._statuses = StatusWriter(client, events, clock)
        self._listed: list[SchedulingRule] | None = None  # oldest first
        self._list_error: str | None = None
        self._verdicts: dict[str, _Verdict] = {}  # by name

    @property
    def error(self) -> str | None:
        """A fault that no object's status can show."""
        return self._list_error or self._statuses.error

    def informer(
        self, max_staleness: float, changed: Callable[[], None]
    ) -> Informer[SchedulingRule]:
        def on_change(old: SchedulingRule | None, new: SchedulingRule | None) -> None:
            # Not on a new status: replicas that disagree would answer each other without pause.
            if old is None or new is None or _revision(old) != _revision(new):
                changed()

        informer = Informer(PLURAL, self._source, max_staleness)
        informer.add_handler("plan", on_change)
        return informer

    async def run(self) -> None:
        await self._statuses.run()

    async def read(self) -> None:
        try:
            found = {each.key: each async for page in self._source.list() for each in page.items}
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            # Without the right, the rules stay as they are. Without the CRD, there are none.
            self._listed = None if error.status == 403 else []
            self._list_error = f"SchedulingRules are not followed: {error}"
            return
        self._listed = sorted(found.values(), key=lambda o: (o.metadata.creation_timestamp, o.key))
        self._list_error, judged, self._verdicts = None, self._verdicts, {}
        for revision in map(_revision, self._listed):
            known = judged.get(revision.name)
            if known is None or known.revision != revision:
                known = self._judge(revision)
                await asyncio.sleep(0)  # each builds a plugin, and requests must not wait for all
            self._verdicts[revision.name] = known

    def select(self, taken: Collection[str], in_force: Sequence[Revision]) -> tuple[Revision, ...]:
        """What the plan should hold, beside a policy whose rules have the names `taken`."""
        self.rejected = {}
        if self._listed is None:
            kept = [each for each in in_force if each.name not in taken]
            return tuple(kept[: MAX_RULES - len(taken)])
        room, last_good = _Room(taken), {each.uid: each for each in in_force}
        # Those in force go first, so that no newcomer takes their room.
        for each in self._listed:
            if each.uid in last_good:
                room.add(last_good[each.uid])
        for each in self._listed:
            revision, mistakes, tolerable = self._verdicts[each.key]
            if tolerable and each.uid in last_good and last_good[each.uid].spec == revision.spec:
                mistakes = None
            if rejection := Readiness("Invalid", mistakes) if mistakes else room.add(revision):
                self.rejected[each.key] = rejection
        return tuple(room.chosen[name] for name in sorted(room.chosen))

    def report(self, in_force: Sequence[Revision], delay: str | None, publisher: bool) -> None:
        """`delay` says why the plan is overdue. Other replicas leave the rest to the publisher."""
        stored, wanted = {each.uid: each for each in in_force}, []
        for each in self._listed or ():
            last_good, rejection = stored.get(each.uid), self.rejected.get(each.key)
            if last_good == _revision(each):
                readiness = Readiness.in_force(self._verdicts[each.key].mistakes)
            elif rejection:
                readiness = rejection.with_last_good(last_good)
            elif delay:
                readiness = Readiness("NotPublished", delay).with_last_good(last_good)
            else:
                continue
            unanswered = each.status.get("observedGeneration") != each.metadata.generation
            if publisher or (delay and unanswered):
                wanted.append((each, readiness))
        self._statuses.want(wanted)

    def _judge(self, revision: Revision) -> _Verdict:
        try:
            rule = parse_rule(revision.name, revision.spec, self._registry, all_in_force)
        except PolicyError as error:
            return _Verdict(revision, str(error), tolerable=False)
        return _Verdict(revision, "; ".join(rule.warnings) or None, tolerable=True)


class _Room:
    """The names and the space that the policy leaves in the plan."""

    def __init__(self, taken: Collection[str]) -> None:
        self.chosen: dict[str, Revision] = {}
        self._taken = taken
        self._sizes: dict[str, int] = {}

    def add(self, revision: Revision) -> Readiness | None:
        """Add it, in place of an earlier generation, or say why not."""
        if revision.name in self._taken:
            return Readiness("NameTaken", "the policy ConfigMap has a rule with this name")
        sizes = self._sizes | {revision.name: len(msgspec.json.encode(revision))}
        if len(self._taken) + len(sizes) > MAX_RULES:
            return Readiness("LimitExceeded", f"the plan is full: it can have {MAX_RULES} rules")
        if sum(sizes.values()) > _MAX_BYTES:
            limit = f"SchedulingRules can take {_MAX_BYTES // 1024} KiB in all"
            return Readiness("LimitExceeded", f"the plan is full: {limit}")
        self.chosen[revision.name], self._sizes = revision, sizes
        return None


def _revision(rule: SchedulingRule) -> Revision:
    return Revision(rule.key, rule.uid, rule.metadata.generation, rule.spec)
