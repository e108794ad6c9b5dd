"""Whether moves get an eight-card pod its node, on the GPU trace under churn at 90% load.

GPU_TRACE names the trace's folder, and GPU_SEEDS chooses another number of seeds.
"""

import os
import random
import statistics
from pathlib import Path

from msgspec.structs import replace

from bench import figures, gpu_trace
from bench.gpu_churn import LARGE_JOB, Churn
from bench.gpu_cluster import RULE, Placed, TraceCluster
from extender._engine.allowances import Allowances
from extender._engine.steps import finish
from extender._manifests import SCHEDULER_NAME
from extender._model.frozen import FrozenMap
from extender._model.pod import Owner
from extender._scheduling.room.moves.census import Census
from extender._scheduling.room.moves.movable import MOVABLE, TOLD_TO_STAY, Movable
from extender._scheduling.room.moves.proposal import holds_of
from extender._scheduling.room.moves.room_search import RoomSearch

LOAD, PINNED_SHARES = 0.9, (0, 0.4)
PODS_PER_SEED = 25  # at most


def run(rounds):
    if not (folder := os.environ.get("GPU_TRACE")):
        print("\nThe benchmark of GPU moves is left out, as GPU_TRACE names no folder.")
        return
    nodes = gpu_trace.machines(folder := Path(folder))[::8]
    listed, costs = gpu_trace.pod_list(folder, "default"), {each: [] for each in PINNED_SHARES}
    for seed in range(int(os.environ.get("GPU_SEEDS", 4))):
        _Probing(_Cluster(RULE | {"move": True}, nodes), listed, seed, costs).measure()
    figures.table(
        f"An eight-card pod that does not fit, on {len(nodes)} nodes at {LOAD:.0%} load",
        *("Pods pinned", "Gets its node", "Moves, mean", "Moves, most"),
    )
    for share, tried in costs.items():
        moves = list(filter(None, tried))
        cost = (f"{statistics.mean(moves):.1f}", max(moves)) if moves else ("", "")
        figures.row(f"{share:.0%}", f"{len(moves)} of {len(tried)}", *cost)


class _Cluster(TraceCluster):
    """Each pod is a Ready workload of its own, whose author lets it move."""

    def __init__(self, rule, machines):
        super().__init__(rule, machines)
        self._specs = {}

    def candidate(self, task):
        pod = super().candidate(task)
        annotations = FrozenMap({**pod.annotations, MOVABLE: "true"})
        return replace(pod, owner=Owner("ReplicaSet", pod.name, pod.name), annotations=annotations)

    def bind(self, candidate, name, *, ready=True):
        self._specs[candidate.uid] = candidate.spec
        return super().bind(candidate, name, ready=ready)

    def with_spec(self, pod):
        return replace(pod, spec=self._specs[pod.uid])

    def audit(self, leaving, arriving):
        """Fails if that would overcommit a card or a node, by books that are not the extender's."""
        changes = [(each, -1) for each in leaving] + [(each, 1) for each in arriving]
        for placed, sign in changes:
            self._account(placed, sign)
        for placed, sign in reversed(changes):
            self._account(placed, -sign)


class _Probing(Churn):
    """No plan is carried out, so no probe finds the cluster tidied by an earlier one."""

    def __init__(self, cluster, listed, seed, costs):
        super().__init__(cluster, listed, LOAD, seed)
        self._seed, self._costs, self._left = seed, costs, PODS_PER_SEED

    def would_admit(self, task):
        if not (fits := super().would_admit(task)) and self._left:
            self._left -= 1
            pods = [each.pod for each in self.running]
            lots = {pod.uid: random.Random(f"{self._seed} {pod.name}").random() for pod in pods}
            for share, tried in self._costs.items():
                tried.append(self._moves([uid for uid, lot in lots.items() if lot < share]))
        return fits

    def _moves(self, pinned):
        """How many it takes, or None."""
        engine, waiting = self.cluster.engine, self.cluster.candidate(LARGE_JOB)
        finish((census := Census()).take(engine.cache))
        movable = Movable(
            engine=engine,
            census=census,
            schedulers={SCHEDULER_NAME},
            allowances=Allowances(engine, [], []),
            with_spec=self.cluster.with_spec,
            resting=dict.fromkeys(pinned, TOLD_TO_STAY),
        )
        if not (proposal := finish(RoomSearch(engine, waiting, engine.rules, movable).run())):
            return None
        by_uid = {each.pod.uid: each for each in self.running}
        leaving = [by_uid[route.pod.uid] for route in proposal.routes]
        tasks = [LARGE_JOB, *(each.task for each in leaving)]
        held = (hold.pod for hold in holds_of(engine, proposal))
        self.cluster.audit(leaving, [Placed(*each) for each in zip(tasks, held, strict=True)])
        return len(leaving)
