"""Lets the extender move pods, records each move, and tells when it will make no more."""

import time
from collections.abc import Collection, Sequence

from extender._framework.policy import Policy
from extender._manifests import SCHEDULER_NAME, Manifest
from extender._scheduling.room.moves.departures import MOVING
from extender._scheduling.room.moves.movable import MOVABLE
from extender._simulation.cluster import Cluster
from extender._simulation.kinds import NAMESPACE, POD, key_of
from extender._simulation.result import Move
from extender._simulation.workloads import workload_of
from extender.sandbox import Extender

# Of stillness. The extender scans for breaches each second, and repeats a finding for 2 s.
_SETTLED_SECONDS, _PATIENCE = 4.0, 30.0
_MAX_SECONDS = 60.0  # from the first move
_FINAL = "No move would help", "Nothing is moved"


class Moves:
    """No pod is moved before `allow`, or after `forbid`."""

    def __init__(self, cluster: Cluster, rules: Policy) -> None:
        self.made: list[Move] = []
        self.unhelped: dict[str, str] = {}  # by a pending pod's key: why no move would help
        self.unrepaired: dict[str, str] = {}  # likewise, by rule
        self._cluster = cluster
        self._moving = {rule.entry.name for rule in rules if rule.entry.move}
        self._repairing = {rule.entry.name for rule in rules if rule.entry.repair}
        self.are_asked_for = bool(self._moving or self._repairing)
        self._namespaces = list(cluster[NAMESPACE].values()) if self.are_asked_for else []
        self._first_at: float | None = None
        self._answered: set[str] = set()  # pods' keys, since the cluster last changed
        self.forbid()

    def allow(self) -> None:
        self._is_allowed = self.are_asked_for
        self._cluster.put(NAMESPACE, self._namespaces)

    def forbid(self) -> None:
        self._is_allowed = False
        self._cluster.put(NAMESPACE, map(_pinning, self._namespaces))

    def adopt_default_scheduler(self, added: Sequence[Manifest]) -> None:
        """Where no pod names our scheduler, the policy must be meant for the default one."""
        pods = list(self._cluster[POD].values())
        if any(pod["spec"].get("schedulerName") == SCHEDULER_NAME for pod in (*pods, *added)):
            return
        pods = [pod for pod in pods if pod["spec"]["schedulerName"] == "default-scheduler"]
        effect = "may be moved here, but in the cluster only if it calls the extender"
        self._cluster.notes.add("Pods of the default scheduler", effect, *map(key_of, pods))
        ours = {"schedulerName": SCHEDULER_NAME}
        self._cluster.put(POD, [pod | {"spec": pod["spec"] | ours} for pod in pods])

    def record(self, extender: Extender, pod: Manifest) -> Move | None:
        """For a pod that has just left. Its move is listed until we create its successor."""
        if MOVING not in pod["metadata"].get("annotations", {}):
            return None
        listed = next((m for m in extender.status()["moves"] if m["pod"] == key_of(pod)), None)
        if listed is None:
            return None
        fields = (listed[field] for field in ("pod", "source", "node", "rule", "waitingPod"))
        self.made.append(move := Move(*fields))
        self._first_at = self._first_at or time.monotonic()
        if time.monotonic() - self._first_at > _MAX_SECONDS:
            self._stop(f"stopped after {_MAX_SECONDS:g}s, and more may follow", move.rule)
        return move

    def is_rollout(self, move: Move, pod: Manifest) -> bool:
        """Then the waiting pod is itself the successor."""
        waiting = self._cluster[POD].get(move.waiting_pod or "")
        return waiting is not None and workload_of(waiting) == workload_of(pod)

    def are_over(self, extender: Extender, pending: Collection[str], still_for: float) -> bool:
        """`pending` has one pod of each sort."""
        if not self.are_asked_for or not (self._is_allowed or self.made):
            return True
        if still_for > _PATIENCE:
            effect = "the extender had not decided, and more may follow"
            self._stop(effect, *self._moving, *self._repairing)
            return True
        has_reason = self._is_allowed and (self._repairing or pending)
        if has_reason and still_for < _SETTLED_SECONDS:
            self._answered.clear()
            return False
        if (status := extender.status())["moves"]:
            return False
        if not has_reason:
            return True
        return self._are_repairs_over(status) and all(self._is_told(extender, k) for k in pending)

    def _are_repairs_over(self, status: Manifest) -> bool:
        self.unrepaired = status["unrepaired"]
        rules = (r for r in status["rules"] if r["name"] in self._repairing and not r["silenced"])
        return all(
            rule["name"] in self.unrepaired or (rule["breaches"] and not rule["breaches"]["pods"])
            for rule in rules
        )

    def _is_told(self, extender: Extender, key: str) -> bool:
        """Whether the extender has said why it moves nothing for the pod, or never will."""
        if self._moving and key not in self._answered:
            namespace, _, name = key.partition("/")
            report = extender.explain(name, namespace)
            if any(rule["applies"] and rule["name"] in self._moving for rule in report["rules"]):
                if not (notes := [each for each in report["notes"] if each.startswith(_FINAL)]):
                    return False
                self.unhelped[key] = notes[0]
            self._answered.add(key)
        return True

    def _stop(self, effect: str, *rules: str) -> None:
        if self._is_allowed:
            self._cluster.notes.add("Moves", effect, *rules)
            self.forbid()


def _pinning(namespace: Manifest) -> Manifest:
    annotations = namespace["metadata"].get("annotations", {}) | {MOVABLE: "false"}
    return namespace | {"metadata": namespace["metadata"] | {"annotations": annotations}}
