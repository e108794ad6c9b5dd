"""Submits pods, plays the rest of the cluster, and tells when nothing more can change.

A pod's condition may be older than the last bind, and nothing in it says so. So once all is still,
one pending pod of each sort is created anew. kube-scheduler reads pods from one ordered watch, so
its verdict on that pod rests on all that happened before. If these all fail, and nothing has
changed meanwhile, the answer is final.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any

from extender import _manifests
from extender._manifests import Manifest
from extender._simulation import kinds
from extender._simulation.admission import Refusal
from extender._simulation.budgets import refresh_budgets
from extender._simulation.cluster import Cluster
from extender._simulation.controllers import Controllers
from extender._simulation.devices import release_devices
from extender._simulation.errors import SimulationError
from extender._simulation.kinds import POD, key_of
from extender._simulation.kubelet import condition, is_ready, release_node_lock, started
from extender._simulation.moves import Moves
from extender._simulation.reasons import Reason, reasons_in
from extender._simulation.result import Outcome, Stop
from extender._simulation.snapshot import timestamp
from extender._simulation.volumes import Volumes
from extender._simulation.workloads import Origin, Workload, controller_of, workload_of
from extender.sandbox import Extender, Server

Progress = Callable[[str, int, int], None]  # what is being done, how much is, and of how much
Row = tuple[Workload, Origin]

_TICK = 0.1
_STALL = 120.0
# The extender notes on a pod why it evicts nobody, but for 2 s it repeats an earlier finding.
_EVICTION_PATIENCE, _NOTE_PATIENCE = 3.0, 20.0
# A hold that rests on no evidence ends within 15 s. One that lasts longer is part of the answer.
_HOLD_PATIENCE = 17.0
_GATED = "it has scheduling gates"
_MARKER = "kube-extender-marker"


class Placement:
    def __init__(
        self,
        cluster: Cluster,
        controllers: Controllers,
        volumes: Volumes,
        moves: Moves,
        servers: tuple[Extender, Server],
        progress: Progress,
        *,
        transient: Collection[str],
        preempting: Collection[str],
    ) -> None:
        """`transient` and `preempting` are names of rules."""
        self._cluster, self._controllers, self._volumes = cluster, controllers, volumes
        self._extender, self._scheduler = servers
        self._progress, self._transient, self._preempting = progress, transient, preempting
        self._pods, self._moves = cluster[POD], moves
        # These hold pods' keys.
        self._rows: dict[str, Row] = {}
        self._pending: set[str] = set()
        self._untried: set[str] = set()
        self._starting: set[str] = set()
        self._delayed: dict[str, set[str]] = defaultdict(set)
        self._evicted: Counter[Row] = Counter()
        self._moved: Counter[Row] = Counter()
        self._refused: dict[Row, Counter[str]] = defaultdict(Counter)
        self._stale_budgets = {each["metadata"]["namespace"] for each in self._pods.values()}
        self._changes = 0
        self._changed_at = self._heard_at = time.monotonic()
        self._marker_seen = False
        self._first_wave = True
        watched = [POD, kinds.CLAIM, kinds.VOLUME, kinds.BUDGET]
        for kind in watched + [kinds.DEVICE_CLAIM] * bool(cluster[kinds.DEVICE_SLICE]):
            cluster.watch(kind)
        self._refresh_budgets()
        self._catch_up()

    def submit(self, pods: Iterable[tuple[Row, Manifest | Refusal]]) -> None:
        submitted = []
        for row, pod in pods:
            if isinstance(pod, Refusal):
                self._refused[row][pod.reason] += 1
                continue
            self._rows[key_of(pod)] = row
            if key_of(pod) not in self._pods:  # or it runs already, and is only counted
                submitted.append(pod)
        self._create(submitted)

    def settle(self) -> None:
        while True:
            self._wait_until_still()
            self._run_until(self._are_moves_over)  # before a retry would take a plan's pod away
            if not self._pending:
                return
            changes = self._changes
            self._catch_up()
            self._retry(self._one_of_each_sort())
            self._wait_until_still()
            if self._blames(self._preempting, self._pending):
                self._wait_for_eviction(changes)
            self._catch_up()
            if self._changes == changes and not self._start_copied_pods():
                return

    def pending(self, row: Row) -> list[Manifest]:
        return [self._pods[key] for key in self._pending if self._rows[key] == row]

    def is_stopped(self, row: Row) -> bool:
        return row in self._refused or bool(self.pending(row))

    def outcomes(self) -> list[Outcome]:
        nodes: dict[Row, Counter[str]] = defaultdict(Counter)
        delays: dict[Row, Counter[str]] = defaultdict(Counter)
        messages: dict[Row, Counter[str]] = defaultdict(Counter)
        tried_last = self._one_of_each_sort()
        latest = {self._sort_of(key): _why_pending(self._pods[key]) for key in tried_last}
        for key, row in self._rows.items():
            if key in self._pending:
                messages[row][latest.get(self._sort_of(key), _GATED)] += 1
            else:
                nodes[row][self._pods[key]["spec"]["nodeName"]] += 1
                delays[row].update(self._delayed.get(key, ()))
        unhelped = {self._rows[k]: why for k in tried_last if (why := self._moves.unhelped.get(k))}
        outcomes = []
        for row in dict.fromkeys(
            [*self._rows.values(), *self._refused, *self._evicted, *self._moved]
        ):
            stops: Counter[tuple[Any, ...]] = Counter()
            for message, count in messages[row].items():
                stops[tuple(reasons_in(message))] += count
            for reason, count in self._refused.get(row, {}).items():
                stops[(Reason(reason, filter="Admission"),)] += count
            outcomes.append(
                Outcome(
                    *row[0],
                    origin=row[1],
                    placed=nodes[row].total(),
                    pending=stops.total(),
                    evicted=self._evicted[row],
                    moved=self._moved[row],
                    unhelped=unhelped.get(row),
                    delayed=dict(delays[row]),
                    stops=[Stop(count, list(reasons)) for reasons, count in stops.most_common()],
                    nodes=dict(sorted(nodes[row].items())),
                )
            )
        return outcomes

    def _create(self, pods: list[Manifest]) -> None:
        # kube-scheduler starts on the first pod before it has heard of the last.
        pods.sort(key=lambda pod: -pod["spec"].get("priority", 0))
        for pod in pods:
            self._pending.add(key := key_of(pod))
            if not pod["spec"].get("schedulingGates"):
                self._untried.add(key)
            self._stale_budgets.add(pod["metadata"]["namespace"])
        self._cluster.put(POD, pods)
        self._changed_at = time.monotonic()

    def _retry(self, keys: list[str]) -> None:
        pods = [self._pods[key] for key in keys]
        self._cluster.delete(POD, pods)
        release_devices(self._cluster, pods)
        self._create([self._controllers.again(pod) for pod in pods])

    def _sort_of(self, key: str) -> Hashable:
        pod = self._pods[key]
        spec = pod["spec"]
        claims = [each.get("persistentVolumeClaim") for each in spec.get("volumes", ())]
        resources = [container.get("resources") for container in spec["containers"]]
        own = pod["metadata"].get("labels"), claims, resources, spec.get("resourceClaims")
        placed_by = spec.get("affinity"), spec.get("schedulingGates")  # a DaemonSet's differ
        return self._rows[key], repr((own, placed_by))

    def _one_of_each_sort(self) -> list[str]:
        """The first by name, which therefore has the latest verdict of its sort."""
        keys = (key for key in self._pending if not self._pods[key]["spec"].get("schedulingGates"))
        return sorted({self._sort_of(key): key for key in sorted(keys, reverse=True)}.values())

    def _blames(self, rules: Collection[str], keys: Iterable[str]) -> bool:
        messages = {_why_pending(self._pods[key]) for key in self._pending.intersection(keys)}
        return any(reason.rule in rules for each in messages for reason in reasons_in(each))

    def _start_copied_pods(self) -> bool:
        """Those that were starting when the copy was taken, if a throttle waits for them."""
        if self._blames(self._transient, self._pending):
            bound = (key for key, pod in self._pods.items() if pod["spec"].get("nodeName"))
            self._starting.update(key for key in bound if not is_ready(self._pods[key]))
            self._cluster.put(POD, [started(self._pods[k], timestamp()) for k in self._starting])
            effect = "made Ready, so that a throttle does not wait for them"
            self._cluster.notes.add("Pods that were not Ready", effect, *self._starting)
        return bool(self._starting)

    def _wait_until_still(self) -> None:
        self._run_until(self._is_still)

    def _wait_for_eviction(self, changes: int) -> None:
        def is_decided() -> bool:
            if self._changes != changes or self._still_for(_NOTE_PATIENCE):
                return True
            return self._still_for(_EVICTION_PATIENCE) and not self._blames(
                self._preempting,
                (each["pod"] for each in self._extender.status()["waiting"] if not each["notes"]),
            )

        self._run_until(is_decided)
        self._wait_until_still()

    def _are_moves_over(self) -> bool:
        if self._untried or self._starting:
            return False
        still_for = time.monotonic() - self._changed_at
        return self._moves.are_over(self._extender, self._one_of_each_sort(), still_for)

    def _still_for(self, seconds: float) -> bool:
        return time.monotonic() - self._changed_at >= seconds

    def _is_still(self) -> bool:
        if self._untried or self._starting:
            return False
        if not self._pending:
            return True
        if not self._still_for(_TICK):
            return False
        status = self._extender.status()
        nominated = any("nominatedNodeName" in self._pods[key]["status"] for key in self._pending)
        if (nominated or status["holds"]) and not self._still_for(_HOLD_PATIENCE):
            return False
        binding = self._scheduler.metric("scheduler_goroutines", operation="binding")
        return not (binding or status["reservations"])

    def _catch_up(self) -> None:
        """Wait until we and the extender have seen every write to a pod so far."""
        self._marker_seen = False
        name = f"{_MARKER}-{time.monotonic_ns()}"
        marker = _manifests.pod(name, namespace="kube-system", node=_MARKER)
        self._cluster.put(POD, [marker])
        del self._pods[key_of(marker)]
        orphan = {"pod": key_of(marker), "node": _MARKER}
        self._run_until(
            lambda: self._marker_seen and orphan in self._extender.status()["orphans"], 0.02
        )
        self._cluster.delete(POD, [marker])

    def _run_until(self, is_done: Callable[[], bool], tick: float = _TICK) -> None:
        self._heard_at = time.monotonic()
        while not is_done():
            self._step(tick)
            for server in self._extender, self._scheduler:
                if not server.running:
                    raise SimulationError(f"{server.name} exited: {_last_line(server)}")
            if time.monotonic() - self._heard_at > _STALL:
                last = _last_line(self._extender)
                raise SimulationError(f"nothing has happened for {_STALL:g}s; the last was: {last}")

    def _step(self, timeout: float) -> None:
        for kind, change, manifest in self._cluster.events(timeout):
            self._heard_at = time.monotonic()
            if kind is POD:
                self._on_pod(manifest, deleted=change == "DELETED")
            elif kind is kinds.CLAIM:
                self._volumes.on_claim(manifest)
            elif kind is kinds.VOLUME:
                self._volumes.on_volume(manifest)
            elif change != "DELETED":
                self._cluster[kind][key_of(manifest)] = manifest
                self._stale_budgets.add(manifest["metadata"]["namespace"])
        self._refresh_budgets()
        # No pod is Ready until each has had a turn, so that a throttle's delay always shows.
        self._first_wave &= bool(self._untried) or not self._rows
        if not self._first_wave:
            self._start_pods()
        self._progress("Placing pods", len(self._rows) - len(self._untried), len(self._rows))

    def _start_pods(self) -> None:
        # Each version is written once. Whether the write wins or loses, the watch brings another.
        pods = [self._pods[key] for key in self._starting]
        unwritten = [pod for pod in pods if "resourceVersion" in pod["metadata"]]
        self._cluster.replace(POD, [started(pod, timestamp()) for pod in unwritten])
        for pod in unwritten:
            del pod["metadata"]["resourceVersion"]

    def _refresh_budgets(self) -> None:
        refresh_budgets(self._cluster, self._stale_budgets)
        self._stale_budgets.clear()

    def _on_pod(self, pod: Manifest, *, deleted: bool) -> None:
        key, metadata = key_of(pod), pod["metadata"]
        if pod["spec"].get("nodeName") == _MARKER:
            self._marker_seen |= not deleted
        if (known := self._pods.get(key)) is None or known["metadata"]["uid"] != metadata["uid"]:
            return  # one that we removed ourselves, or no workload's, such as a placeholder
        self._pods[key] = pod
        if deleted:
            self._on_evicted(pod)
        elif not pod["spec"].get("nodeName"):
            if message := _why_pending(pod):
                self._untried.discard(key)
                rules = (reason.rule for reason in reasons_in(message) if reason.rule)
                self._delayed[key].update(rule for rule in rules if rule in self._transient)
        elif key in self._pending:
            self._pending.remove(key)
            self._untried.discard(key)
            self._starting.add(key)
            release_node_lock(self._cluster.api, pod)
            self._note_change(pod)
        elif key in self._starting and is_ready(pod):
            self._starting.remove(key)
            self._note_change(pod)

    def _on_evicted(self, pod: Manifest) -> None:
        key = key_of(pod)
        del self._pods[key]
        for keys in self._pending, self._untried, self._starting:
            keys.discard(key)
        move = self._moves.record(self._extender, pod)
        row = self._rows.pop(key, (workload_of(pod), "moved" if move else "evicted"))
        (self._moved if move else self._evicted)[row] += 1
        release_devices(self._cluster, [pod])
        self._note_change(pod)
        if controller_of(pod) and not (move and self._moves.is_rollout(move, pod)):
            self.submit([(row, self._controllers.successor(pod))])

    def _note_change(self, pod: Manifest) -> None:
        self._changes += 1
        self._changed_at = time.monotonic()
        self._stale_budgets.add(pod["metadata"]["namespace"])


def _why_pending(pod: Manifest) -> str:
    scheduled = condition(pod, "PodScheduled")
    return str(scheduled.get("message", "unknown")) if scheduled.get("status") == "False" else ""


def _last_line(server: Server) -> str:
    return server.log.strip().rpartition("\n")[2]
