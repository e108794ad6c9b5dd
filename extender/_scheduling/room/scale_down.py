"""Marks the pods that an autoscaler would strand, and takes each mark back when that ends.

A sweep judges all pods afresh, so nothing has to be remembered across a restart. Between sweeps, a
quick guess puts the marks on a new pod with its Binding.
"""

import math
import time
from collections.abc import Callable, Collection, Hashable, Mapping
from itertools import islice

from extender._clock import Clock
from extender._engine.engine import Engine
from extender._engine.stranding import Subject, Survey, lasting_rules, workload_of
from extender._kube.errors import ApiError
from extender._model import marks
from extender._model.pod import Pod
from extender._scheduling.pending.claims import ClaimWatch
from extender._scheduling.pods import PodClient
from extender._scheduling.room.specs import Specs
from extender._telemetry.logs import LogThrottle, log

_SLICE = 0.002  # of work, after which the loop is left to the verbs for several times as long
_REST_PER_WORK, _SHORTEST_REST, _LONGEST_REST = 4, 1.0, 120.0
_IDLE_REST = 10.0  # with no rule to protect against, there are only stray marks to look for
_REQUESTS_PER_SECOND = 50
_SAMPLE, _SLOW_GUESS, _MAX_WORKLOADS = 8, 0.001, 1000


class _InterruptedError(Exception):
    """The policy has changed, or this replica may no longer write."""


class ScaleDownProtection:
    def __init__(
        self,
        engine: Engine,
        pods: PodClient,
        specs: Specs,
        claims: ClaimWatch,
        clock: Clock,
        *,
        schedulers: Collection[str],
        may_write: Callable[[], bool],
        enabled: bool,
    ) -> None:
        """`schedulers` is a live view of the names of those that call us."""
        self._engine, self._pods, self._specs, self._clock = engine, pods, specs, clock
        self._schedulers, self._may_write = schedulers, may_write
        self._claims, self._enabled = claims, enabled
        self._rules = engine.rules  # as of the last sweep
        self._spared: set[str] = set()  # UIDs of marked pods that the last sweep found safe
        self._resumed_at = self._worked = 0.0
        self._failures = LogThrottle(interval=60)
        # For the quick guess.
        self._anchors: list[str] = []
        self._marked_workloads: set[Hashable] = set()
        self._last_nodes: dict[Hashable, str] = {}  # by workload
        self._next_guess = 0.0

    def marks_for(self, pod: Pod) -> dict[str, str]:
        """For the Binding of a pod that has its node and its whole spec."""
        if not (self._enabled and _can_be_evicted(pod) and lasting_rules(self._engine, pod)):
            return {}
        if (workload := workload_of(pod)) not in self._marked_workloads:
            if len(self._last_nodes) >= _MAX_WORKLOADS:
                self._last_nodes.clear()
            last, self._last_nodes[workload] = self._last_nodes.get(workload, ""), pod.node_name
            if not self._guess(pod, last):
                return {}
            self._marked_workloads.add(workload)
        return marks.to_add(pod.annotations)

    async def run(self) -> None:
        due, known = -math.inf, set[str]()
        while True:
            await self._clock.sleep(_SHORTEST_REST / 2)
            changed = self._rules is not self._engine.rules or known != set(self._schedulers)
            if not self._may_write():
                due = -math.inf
            elif changed or self._clock.monotonic() >= due:
                known = set(self._schedulers)
                rest = await self.sweep()
                due = self._clock.monotonic() + rest

    async def sweep(self) -> float:
        """Returns how long the next one can wait."""
        self._rules, self._worked, self._resumed_at = self._engine.rules, 0, time.thread_time()
        try:
            await self._sweep()
        except _InterruptedError:
            return 0
        if not (self._enabled and lasting_rules(self._engine)):
            return _IDLE_REST
        return min(max(_SHORTEST_REST, 10 * _REST_PER_WORK * self._worked), _LONGEST_REST)

    def _guess(self, pod: Pod, last_node: str) -> bool:
        if (started := time.perf_counter()) < self._next_guess:
            return False
        suspects = [last_node, *islice(self._engine.cache.nodes, _SAMPLE)]
        stranded = Subject(self._engine, pod).seems_stranded(suspects, self._anchors)
        if (took := time.perf_counter() - started) > _SLOW_GUESS:  # binds come first
            self._next_guess = started + 20 * took
        return stranded

    async def _sweep(self) -> None:
        marked, governed = await self._gather()
        whole, unread = [], set()
        for pod in governed:
            if found := self._specs.known(pod) or await self._fetch(pod):
                self._claims.want(found)
            if not (found and self._can_judge(found)):
                unread.add(pod.uid)  # it stays as it is
            elif lasting_rules(self._engine, found):
                whole.append(found)
            await self._pause()
        survey = Survey(self._engine)
        for _ in survey.run(whole) if whole else ():
            await self._pause()
        self._anchors = survey.anchors[:: len(survey.anchors) // _SAMPLE + 1]
        self._specs.keep_only(self._engine.cache.placed)

        workloads = set()
        for pod in whole:
            if pod.uid in survey.stranded and self._can_judge(pod):
                workloads.add(workload_of(pod))
                await self._write(pod.uid, marks.to_add, "Protected pod from scale-down")
            await self._pause()
        self._marked_workloads = workloads
        # A place that shows for a moment, as in a rollout, ends no protection.
        safe, judged = marked - survey.stranded - unread, {pod.uid for pod in governed}
        due, self._spared = (safe & self._spared) | (safe - judged), safe
        for uid in due:
            await self._write(uid, marks.to_remove, "Stopped protecting pod from scale-down")

    def _can_judge(self, pod: Pod) -> bool:
        """A rule without its data refuses every node, which would have all its pods marked."""
        blind = any(rule.lacks_data() for rule in lasting_rules(self._engine, pod))
        return not (blind or (pod.spec.claims and self._claims.is_loading))

    async def _gather(self) -> tuple[set[str], list[Pod]]:
        """The UIDs of the pods that have our marks, and the pods that are to be judged."""
        cache, marked, governed = self._engine.cache, set(), []
        schedulers = set(self._schedulers)
        rules = lasting_rules(self._engine) if self._enabled else []
        for name in sorted(cache.registry.residents):
            for pod in sorted(cache.registry.pods_naming(name), key=lambda each: each.uid):
                # The marks on another scheduler's pod are another installation's.
                is_ours = pod.scheduler_name in schedulers
                if is_ours and cache.is_bound(pod.uid) and _can_be_evicted(pod):
                    if marks.OURS in pod.annotations:
                        marked.add(pod.uid)
                    if any(rule.host.matches(pod) for rule in rules):
                        governed.append(pod)
            await self._pause()
        return marked, governed

    async def _fetch(self, pod: Pod) -> Pod | None:
        await self._rest(1 / _REQUESTS_PER_SECOND)
        try:
            return await self._specs.fetch(pod)
        except ApiError as error:
            self._report(pod, error)
            return None
        finally:
            self._resumed_at = time.thread_time()

    async def _write(
        self, uid: str, change: Callable[[Mapping[str, str]], Mapping[str, str | None]], told: str
    ) -> None:
        """A pod that has just changed is left to the next sweep: its author may have written."""
        await self._pause()
        cache = self._engine.cache
        if cache.is_bound(uid) and (annotations := change((pod := cache.placed[uid]).annotations)):
            try:
                if await self._pods.annotate(pod, annotations=annotations, if_unchanged=True):
                    log.info(told, pod=pod.key, node=pod.node_name)
            except ApiError as error:
                self._report(pod, error)
            self._resumed_at = time.thread_time()
            await self._rest(1 / _REQUESTS_PER_SECOND)

    def _report(self, pod: Pod, error: ApiError) -> None:
        if error.status != 409 and self._failures.should_log(None):
            log.warning("Failed to update scale-down protection", pod=pod.key, err=str(error))

    async def _pause(self) -> None:
        if (busy := time.thread_time() - self._resumed_at) > _SLICE:
            await self._rest(_REST_PER_WORK * busy)

    async def _rest(self, seconds: float) -> None:
        self._worked += time.thread_time() - self._resumed_at
        await self._clock.sleep(seconds)
        self._resumed_at = time.thread_time()
        if self._rules is not self._engine.rules or not self._may_write():
            raise _InterruptedError


def _can_be_evicted(pod: Pod) -> bool:
    """By an autoscaler, and so that another pod must be scheduled in its stead."""
    is_static = pod.owner is not None and pod.owner.kind == "Node"
    return not (pod.daemon or is_static or pod.terminating or pod.decode_error)
