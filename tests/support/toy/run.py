"""One seed: real extenders in a toy cluster, under random events, until all has come to rest.

`PYTHONHASHSEED=0 python -m tests.support.toy.run SEED [MUTATION]` prints its whole story.
"""

import asyncio
import random
import sys
from collections import Counter
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import NamedTuple
from unittest.mock import patch

import structlog

from extender import _clock
from extender._app import Extender, Settings
from extender._framework.registry import load_plugins
from extender._plugins import BUILT_IN
from extender._scheduling.gate import Gate
from extender._scheduling.room import outcome, scale_down
from tests.support.model import make_policy
from tests.support.toy import mutations, virtual_time
from tests.support.toy.api_server import ApiServer, Client, merged
from tests.support.toy.controllers import Autoscaler, Controllers, Workload, node_manifest
from tests.support.toy.facts import PLACEHOLDER, Cluster
from tests.support.toy.judge import EVICTING, MOVING, Judge
from tests.support.toy.scenarios import KINDS
from tests.support.toy.scheduler import Scheduler
from tests.support.toy.virtual_time import now

_STEPS = 10
_REST, _LONGEST = 35, 900
MOVE_TIMEOUT = 40


class _FoundError(Exception):
    """It ends the run, so that the story ends with the fault."""


class Result(NamedTuple):
    faults: list[str]
    counts: Counter
    story: list[str]


class Replica:
    def __init__(self, server, rules, dice, tasks):
        self.client = Client(server, dice, lag=dice.choice([0.01, 0.01, 0.2, 1]))
        settings = Settings(
            registry=load_plugins(BUILT_IN),
            policy=make_policy(rules),
            policy_config_map=None,
            rule_objects=False,
            binder_lease=("own", "binder"),
            no_binder_lease=False,
            placeholder_namespace=None,
            placeholder_form="cluster-autoscaler",
            scale_down_protection=True,
            trust_owners=False,
            scheduler_names=(),
            max_moves=5,
            move_timeout=MOVE_TIMEOUT,
            sync_timeout=4,
            max_staleness=60,
            plan_check_interval=60,
        )
        self.extender, self.stop = Extender(self.client, settings), asyncio.Event()
        self._running = tasks.create_task(self.extender.run(self.stop))

    def kill(self):
        self.client.is_cut_off = True
        self._running.cancel()


class Run:
    def __init__(self, seed, story, scenario=None):
        self._dice, self._story = random.Random(seed), story
        self._scenario = scenario or KINDS[seed % len(KINDS)](self._dice)
        self.server = ApiServer()
        self.cluster = cluster = Cluster(self.server)
        self.judge = Judge(cluster, self._say)
        self._controllers = Controllers(cluster, self._dice)
        groups = self._scenario.node_groups
        self._autoscaler = Autoscaler(cluster, self._dice, groups, self.judge.note_new_node)
        self._replicas, self._scheduling = [], None
        self._failovers_left = 0 if scenario else self._dice.choice([1, 2, 3])
        cluster.observers.append(self._send_rivals)
        cluster.observers.insert(0, self._fail_over_at_a_bad_time)  # before the judge closes a debt

    @property
    def binder(self):
        return self._replicas[0].extender

    async def play(self):
        async with self.running():
            with suppress(_FoundError):
                await self.wait(20)
                await self._disturb()
                await self.come_to_rest()
                await self._consolidate()
                await self._take_all_back()

    @asynccontextmanager
    async def running(self):
        self.server.create("namespaces", {"metadata": {"name": "default"}})
        for index, each in enumerate(self._scenario.nodes):
            self.server.create("nodes", node_manifest(f"node-{index}", *each))
        self.apply(self._scenario.rules)
        async with asyncio.TaskGroup() as self._tasks:
            self._replicas = [self._start() for _ in range(self._dice.choice([1, 1, 1, 2]))]
            self._lead()
            autoscaling = self._tasks.create_task(self._autoscaler.run())
            for workload in self._scenario.residents:
                self.add(workload)
                await asyncio.sleep(1)
            yield self
            for task in autoscaling, self._scheduling:
                task.cancel()
            for replica in self._replicas:
                replica.kill()

    async def _disturb(self):
        others = [self._edit_rule, self._scale, self._roll_out, self._sicken, self._remove_node]
        others += 2 * [self._delete_pod, self._end_arrival, self.fail_over]
        steps = [self._arrive] * len(self._scenario.arrivals)
        steps += self._dice.choices(others, k=_STEPS - len(steps))
        steps += [self._tighten] * any(rule.get("repair") for rule in self.judge.rules)
        steps.pop(0)()  # the scenario's first arrivals meet the cluster as it was laid out
        await self.wait(15)
        for step in self._dice.sample(steps, len(steps)):
            self._say(step.__name__)
            step()
            await self.wait(self._dice.choice([0.1, 2, 5, 10, 20]))

    # Events.

    def add(self, workload):
        self._say(str(workload))
        self._controllers.apply(workload)

    def _arrive(self):
        for index, workload in enumerate(self._scenario.arrivals.pop(0)):
            delay = index * self._dice.choice([0.7, 1, 2])
            asyncio.get_running_loop().call_later(delay, self.add, workload)

    def _edit_rule(self):
        rules = list(self.judge.rules)
        rule = rules[index := self._dice.randrange(len(rules))]
        if most := rule.get("args", {}).get("max"):
            step = self._dice.choice([-1, -1, 1]) if most > 1 else 1
            rules[index] = merged(rule, {"args": {"max": most + step}})
            self.apply(rules)
        else:
            rules[index] = rule | {"weight": self._dice.randint(1, 9)}
            self.apply(rules)

    def _tighten(self):
        self.apply(
            [merged(r, {"args": {"max": max(1, r["args"]["max"] - 1)}}) for r in self.judge.rules]
        )

    def _send_rivals(self, old, new):
        """For the places of a move, as its pod starts terminating. They do not stay long."""
        is_moved = new and new.terminating and not old.terminating and MOVING in new.annotations
        if is_moved and self._dice.random() < 0.7:
            sizes = {"cpu": new.cpu, "gpu_memory": new.gpu_memory, "priority": new.priority}
            rivals = Workload(f"rival{self.server.revision}", new.role, 4, "Pod", **sizes)
            later = asyncio.get_running_loop().call_later
            later(self._dice.uniform(0, 1), self.add, rivals)
            later(self._dice.uniform(15, 40), self._delete_all, rivals.name)

    def _delete_all(self, app):
        for pod in [each for each in self.cluster.pods.values() if each.app == app]:
            self.server.delete_pod(pod.name)

    def _scale(self):
        workload = self._dice.choice(self._scenario.residents)
        workload.replicas = max(1, workload.replicas + self._dice.choice([-1, 1, 2]))
        self._edit(workload)

    def _roll_out(self):
        workload = self._dice.choice(self._scenario.residents)
        workload.revision = 2
        self._edit(workload)

    def _edit(self, workload):
        self.judge.excuse_app(workload.name)
        self.add(workload)

    def _sicken(self):
        self._dice.choice(self._scenario.residents).is_sick = True

    def _delete_pod(self):
        pod = self._dice.choice([p for p in self.cluster.pods.values() if p.role != PLACEHOLDER])
        self.judge.excuse_app(pod.app)
        self.server.delete_pod(pod.name)

    def _end_arrival(self):
        if pods := [
            p for p in self.cluster.pods.values() if p.app.startswith("new-") and not p.owner
        ]:
            self.server.delete_pod(self._dice.choice(pods).name)

    def _remove_node(self):
        if self._scenario.node_groups and (node := self._autoscaler.unneeded_node()):
            self.judge.excuse_all("a node was removed")
            self._autoscaler.remove(node)

    def _fail_over_at_a_bad_time(self, old, new):
        """As a plan is written on a pod, or a victim starts or finishes terminating."""
        debts = self.judge.debts
        is_last = new is None and len(debts) > 1 and any(d.victims == {old.uid} for d in debts)
        is_victim = any((old or new).uid in debt.victims for debt in debts)
        is_noted = old and new and {EVICTING, MOVING} & (new.annotations.keys() - old.annotations)
        if (
            self._failovers_left
            and (is_victim or is_noted)
            and self._dice.random() < (0.7 if is_last else 0.1)
        ):
            self._failovers_left -= 1
            delay = 0.01 if is_last else self._dice.choice([0.01, 0.1, 0.3, 2])
            asyncio.get_running_loop().call_later(delay, self.fail_over)

    def fail_over(self, *, may_be_graceful=True):
        old, is_graceful = self._replicas.pop(0), may_be_graceful and self._dice.random() < 0.3
        self._say(f"failover, graceful: {is_graceful}")
        self._scheduling.cancel()
        old.stop.set() if is_graceful else old.kill()
        self._replicas.append(self._start())
        self._lead()
        self.judge.note_failover()

    def _start(self):
        return Replica(self.server, self.judge.rules, self._dice, self._tasks)

    def _lead(self):
        verbs = self.binder.scheduler
        scheduler = Scheduler(
            self.cluster, verbs, self._dice, self.judge.note_preemption, packs=self._scenario.packs
        )
        self._scheduling = self._tasks.create_task(scheduler.run())

    def apply(self, rules):
        self._say(f"rules: {rules}")
        self.judge.counts["rule edits"] += bool(self._replicas)
        self.judge.note_policy(rules)
        for replica in self._replicas:
            replica.extender._apply(make_policy(rules), version=0)

    # The end.

    async def come_to_rest(self):
        judge, started = self.judge, now()
        while judge.debts or self._is_moving() or now() < max(started, judge.active_at) + _REST:
            if now() > started + _LONGEST:
                judge.fault("the cluster does not come to rest")
                return
            await self.wait(5)
        self._failovers_left = 0
        pending = {pod.uid: pod for pod in self.cluster.pending()}
        for pod in pending.values():
            if self.cluster.has_room(pod, judge.rules):
                judge.fault(f"{pod.name} has room, and is left pending")
        for replica in self._replicas:
            for hold in replica.extender.engine.cache.holds.values():
                # One whose cap was lowered under its new volume keeps its claim on that zone.
                if not (hold.kind == "claim" and hold.pod.uid in pending):
                    judge.fault(f"the {hold.kind} hold of {hold.pod.name} has outlived its reason")
        for pod in self.cluster.pods.values():
            if MOVING in pod.annotations and not pod.terminating:
                judge.fault(f"{pod.name} is still marked as moving")

    def _is_moving(self):
        terminating = any(pod.terminating for pod in self.cluster.pods.values())
        # A hold whose room was taken lasts for its victims' whole grace period.
        holds = self.binder.engine.cache.holds.values()
        is_evicting = any(hold.kind == "eviction" for hold in holds)
        return terminating or is_evicting or self.binder.room.moves.under_way.ledger.plans

    async def _consolidate(self):
        """A node that our marks let go must strand nobody."""
        cluster = self.cluster
        if cluster.pending() or not (node := self._autoscaler.unneeded_node()):
            return
        self._say(f"removing {node}")
        self.judge.counts["nodes removed at rest"] += 1
        displaced = cluster.on(node)
        self._autoscaler.remove(node)
        await self.wait(15)
        for pod in cluster.pending():
            fits = (
                n
                for n in cluster.nodes
                if cluster.suits(pod, n) and cluster.fits(pod, n, cluster.on(n))
            )
            # Where several leave, kube-scheduler may give one the only place of another.
            if len(displaced) == 1 and any(fits) and not cluster.has_room(pod, self.judge.rules):
                self.judge.fault(f"{pod.name} was stranded by the removal of {node}")

    async def _take_all_back(self):
        self.apply([])
        await self.wait(10)
        for pod in self.cluster.pods.values():
            is_marked = "kube-extender/protected" in pod.annotations and not pod.terminating
            if is_marked or pod.role == PLACEHOLDER:
                self.judge.fault(f"{pod.name} is a mark or a placeholder that outlived its rule")

    async def wait(self, seconds):
        end = now() + seconds
        while now() < end:
            await asyncio.sleep(min(1, seconds))
            self.judge.review()
            if self.judge.faults:
                raise _FoundError(self.judge.faults)

    def _say(self, text):
        self._story.append(f"{now():7.2f} {text}")


def run(seed, mutation=None):
    """It changes how the process logs, so it wants one of its own."""
    story = []

    def tell(logger, level, event):
        details = " ".join(f"{k}={v}" for k, v in event.items() if k != "event" and v is not None)
        story.append(f"{now():7.2f}     {event['event']} {details}")
        raise structlog.DropEvent

    async def play():
        await (played := Run(seed, story)).play()
        return Result(played.judge.faults, played.judge.counts, story)

    structlog.configure([tell], structlog.make_filtering_bound_logger("info"))
    random.seed(seed)
    with (
        getattr(mutations, mutation)() if mutation else nullcontext(),
        # As on a large cluster. Searches that find nothing would take most of the time.
        patch.object(outcome, "_RETRY_SECONDS", 8),
        patch.object(scale_down, "_SHORTEST_REST", 6),
        patch.object(_clock, "_POLL_INTERVAL", 0.04),
        patch.object(Gate, "narrate", lambda _: asyncio.sleep(0)),
    ):
        return virtual_time.run(play())


if __name__ == "__main__":
    result = run(int(sys.argv[1]), *sys.argv[2:])
    print(*result.story, dict(result.counts), *result.faults, sep="\n")
