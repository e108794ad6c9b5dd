"""The moves that the rules would cause, by the searches that `extender serve` runs."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from msgspec.structs import replace

from extender import _manifests
from extender._engine.allowances import Allowances
from extender._engine.breaches import BreachScan
from extender._engine.engine import Engine
from extender._engine.rule import Rule
from extender._engine.steps import finish
from extender._manifests import SCHEDULER_NAME, Manifest
from extender._model.budget import Budget
from extender._model.filters import Answer
from extender._model.pod import Pod
from extender._scheduling.room.moves.census import Census
from extender._scheduling.room.moves.ledger import Ledger
from extender._scheduling.room.moves.movable import Movable
from extender._scheduling.room.moves.proposal import Proposal, holds_of, standing
from extender._scheduling.room.moves.repair_search import find_repair
from extender._scheduling.room.moves.room_search import RoomSearch


class Move(NamedTuple):
    pod: str  # namespace/name
    source: str
    destination: str


def replicas(name: str, nodes: Sequence[str], **options: Any) -> list[Manifest]:
    """A ReplicaSet's Ready pods, `name-0` and so on, one for each entry of `nodes`.

    Other keywords are those of `pod`.
    """
    pods = [_manifests.pod(f"{name}-{n}", node=node, **options) for n, node in enumerate(nodes)]
    for pod in pods:
        uid = f"{pod['metadata']['namespace']}.{name}"
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": uid}
        pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        pod["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return pods


class Rehearsal:
    """For one question. It leaves the cluster as it was."""

    def __init__(
        self, engine: Engine, budgets: Sequence[Budget], with_spec: Callable[[Pod], Pod]
    ) -> None:
        self.obstacles: set[str] = set()
        self._engine, self._budgets, self._with_spec = engine, budgets, with_spec
        self._ledger = Ledger()

    def make_room(self, pod: Pod) -> list[Move]:
        engine = self._engine
        rules = [rule for rule in engine.rules_for(pod) if rule.spec.entry.move]
        if not rules or any(standing(engine, pod, n) is Answer.YES for n in engine.cache.nodes):
            return []
        movable = self._movable()
        if proposal := finish(RoomSearch(engine, pod, rules, movable).run()):
            return _moves_of(proposal)
        self.obstacles |= movable.reasons
        return []

    def repair(self) -> list[Move]:
        moves, cache = [], self._engine.cache
        with ExitStack() as undo:
            for rule in (each for each in self._engine.rules if each.spec.entry.repair):
                while (found := self._next_repair(rule)) and (
                    held := holds_of(self._engine, found)
                ):
                    moves += _moves_of(found)
                    old, new = (
                        cache.placed[found.routes[0].pod.uid],
                        replace(held[0].pod, ready=True),
                    )
                    self._ledger.moved[new.uid] = 0
                    for before, after in (old, None), (None, new):
                        cache.on_pod(before, after)
                        undo.callback(cache.on_pod, after, before)
        return moves

    def _next_repair(self, rule: Rule) -> Proposal | None:
        scan, movable = BreachScan(self._engine, rule), self._movable()
        scan.retry_failures(self._with_spec)
        finish(scan.update())
        breaches = [each for each in scan.breaches if not each.refusal.plugin_failed]
        if (proposal := finish(find_repair(self._engine, rule, breaches, movable))) is None:
            self.obstacles |= movable.reasons
        return proposal

    def _movable(self) -> Movable:
        finish((census := Census()).take(self._engine.cache))
        return Movable(
            engine=self._engine,
            census=census,
            schedulers={SCHEDULER_NAME},
            allowances=Allowances(self._engine, self._budgets, ()),
            with_spec=self._with_spec,
            resting=self._ledger.resting(),
        )


def _moves_of(proposal: Proposal) -> list[Move]:
    return [Move(pod.key, pod.node_name, node) for pod, node in proposal.routes]
