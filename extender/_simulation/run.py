"""One simulation, from an empty sandbox to the result."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import urllib3

from extender._framework.policy import Policy
from extender._manifests import SCHEDULER_NAME, Manifest
from extender._server.scheduler_config import scheduler_config
from extender._simulation.admission import Admission, Refusal
from extender._simulation.apply import Applier
from extender._simulation.cluster import Cluster, message_of
from extender._simulation.controllers import Controllers
from extender._simulation.devices import device_flags, release_devices
from extender._simulation.errors import Notes, SimulationError
from extender._simulation.kinds import COPIED, NODE, POD, QUOTA, key_of
from extender._simulation.moves import Moves
from extender._simulation.placement import Placement, Progress, Row
from extender._simulation.plugin_data import copy_plugin_data
from extender._simulation.quotas import Quotas
from extender._simulation.result import Outcome, Result, state_of
from extender._simulation.rollout import Rollout
from extender._simulation.snapshot import Snapshot
from extender._simulation.volumes import Volumes
from extender._simulation.workloads import (
    MAX_PODS,
    Release,
    Template,
    Workload,
    controller_of,
    workload_of,
)
from extender.sandbox import ApiError, Extender, Sandbox, Server, wait_until

_API_SERVER_FLAGS = (
    "--allow-privileged",
    "--disable-admission-plugins=ResourceQuota",  # it needs its controller; see quotas.py
    "--enable-priority-and-fairness=false",
)
_BACKOFF = {"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 1}
_ALL_NODES = {"percentageOfNodesToScore": 100}  # so that one refusal is final
_FEED_PATIENCE = 10.0
_FIRST_BATCH, _LAST_BATCH = 16, 512


@dataclass(frozen=True)
class Question:
    snapshot: Snapshot
    added: Release = field(default_factory=Release)
    filler: Release | None = None
    without_nodes: Sequence[str] = ()  # label selectors

    @property
    def templates(self) -> list[Template]:
        return self.added.templates + (self.filler.templates if self.filler else [])


@dataclass(frozen=True)
class Candidate:
    """A policy to try."""

    name: str
    rules: Policy
    text: str
    plugins: Sequence[str] = ()


def simulate(question: Question, candidate: Candidate, progress: Progress) -> Result:
    progress("Starting a control plane", 0, 0)
    gates = device_flags(question.snapshot, (each.manifest for each in question.templates))
    with Sandbox(api_server_flags=[*_API_SERVER_FLAGS, *gates]) as sandbox:
        try:
            return _Run(sandbox, question, candidate, progress).answer(gates)
        except ApiError as error:
            raise SimulationError(f"the sandbox's API server: {message_of(error)}") from error
        except urllib3.exceptions.HTTPError as error:
            ended = ", ".join(each.name for each in sandbox.processes if not each.running)
            cause = f"{ended} exited; is memory short?" if ended else error
            raise SimulationError(f"the sandbox stopped answering: {cause}") from error


class _Run:
    def __init__(
        self, sandbox: Sandbox, question: Question, candidate: Candidate, progress: Progress
    ) -> None:
        self._sandbox, self._question, self._candidate = sandbox, question, candidate
        self._progress = progress
        self._notes = Notes(question.snapshot.notes)
        self._cluster = Cluster(sandbox, self._notes)
        progress("Loading the copy", 0, 0)
        self._cluster.restore(question.snapshot)
        self._applier = Applier(sandbox, self._cluster, question.snapshot)
        self._admission = Admission(self._cluster, question.snapshot)
        self._volumes = Volumes(self._cluster)
        self._quotas = Quotas(question.snapshot.all(QUOTA), self._notes)
        self._controllers = Controllers(self._cluster, self._admission, self._volumes, self._quotas)

    def answer(self, gates: Sequence[str]) -> Result:
        cluster, question, rules = self._cluster, self._question, self._candidate.rules
        self._complete_copy()
        added = self._applier.apply(question.added)
        fillers = self._applier.create(question.filler) if question.filler else []
        waiting = self._remove([p for p in cluster[POD].values() if not p["spec"].get("nodeName")])
        moves = Moves(cluster, rules)
        if moves.are_asked_for:
            moves.adopt_default_scheduler([each.pod for each in (*added, *fillers)])
            self._controllers.make_up_owners([*cluster[POD].values(), *waiting])
        self._progress("Starting the scheduler", 0, 0)
        extender = self._start_extender()
        removed = self._nodes_to_remove()
        self._wait_until_ready(extender)
        before = state_of(cluster, extender.status(), without=question.snapshot.added_nodes)
        pods = self._rearrange(added, removed, waiting)
        placement = Placement(
            cluster,
            self._controllers,
            self._volumes,
            moves,
            (extender, self._start_scheduler(extender, gates)),
            self._progress,
            transient={rule.entry.name for rule in rules if rule.plugin.transient},
            preempting={rule.entry.name for rule in rules if rule.entry.preempt},
        )
        moves.allow()
        placement.submit(pods)
        placement.settle()
        moves.forbid()  # a fill asks what fits as things are
        self._note_order(placement, added)
        for template in fillers:
            self._fill(placement, template)
        outcomes = placement.outcomes()
        self._note_rules(outcomes, status := extender.status())
        for outcome in outcomes:
            if outcome.origin == "fill":  # the pods that did not fit only found the limit
                outcome.pending, outcome.stops = 0, outcome.stops[:1]
                for stop in outcome.stops:
                    stop.pods = 0
        asked = [each for each in outcomes if each.origin in ("added", "displaced", "fill")]
        return Result(
            policy=self._candidate.name,
            placed=sum(each.placed for each in asked),
            pending=sum(each.pending for each in asked),
            evicted=sum(each.evicted for each in outcomes),
            moved=len(moves.made),
            moves=moves.made,
            unrepaired=moves.unrepaired,
            removed_nodes=sorted(removed),
            workloads=outcomes,
            before=before,
            after=state_of(cluster, status),
            notes=self._notes.summary(),
        )

    def _complete_copy(self) -> None:
        cluster, question = self._cluster, self._question
        namespaces = {template.workload.namespace for template in question.templates}
        for kind in filter(lambda each: each.namespaced, COPIED):
            namespaces |= {each["metadata"]["namespace"] for each in cluster[kind].values()}
        cluster.ensure_namespaces(namespaces)
        copy_plugin_data(cluster, question.snapshot, self._candidate.rules)
        self._volumes.adopt()
        pods = list(cluster[POD].values())
        by_hand = [pod for pod in pods if "priority" not in pod["spec"]]
        for pod in by_hand:
            pod["spec"] |= self._admission.priority(pod["spec"])
        cluster.put(POD, [pod for pod in by_hand if pod["spec"]["priority"]])
        bound = (pod for pod in pods if pod["spec"].get("nodeName"))
        orphans = self._remove([p for p in bound if p["spec"]["nodeName"] not in cluster[NODE]])
        self._notes.add("Pods on nodes that are not in the copy", "left out", *map(key_of, orphans))
        ours = "v{}.{}.".format(*self._sandbox.version)
        theirs = {n["status"]["nodeInfo"]["kubeletVersion"] or ours for n in cluster[NODE].values()}
        if not any(version.startswith(ours) for version in theirs):
            effect = f"scheduled here by {ours[:-1]}; set EXTENDER_KUBERNETES_VERSION to match"
            self._notes.add("Nodes of another version", effect, *theirs)

    def _nodes_to_remove(self) -> set[str]:
        names: set[str] = set()
        for selector in self._question.without_nodes:
            try:
                nodes = self._cluster.api.list("Node", labels=selector)
            except ApiError as error:
                raise SimulationError(f"--without-nodes: {message_of(error)}") from error
            if not nodes:
                raise SimulationError(f"--without-nodes: no node matches {selector!r}")
            names.update(map(key_of, nodes))
        return names

    def _rearrange(
        self, templates: list[Template], removed: set[str], waiting: list[Manifest]
    ) -> list[tuple[Row, Manifest | Refusal]]:
        """Take nodes and superseded pods away. Returns the pods to count, the oldest first."""
        cluster, controllers = self._cluster, self._controllers
        lost = self._remove([p for p in cluster[POD].values() if p["spec"]["nodeName"] in removed])
        cluster.delete(NODE, [cluster[NODE][name] for name in removed])
        waiting = sorted(waiting, key=lambda pod: pod["metadata"]["creationTimestamp"])
        existing: dict[Workload, list[Manifest]] = {each.workload: [] for each in templates}
        for pod in *cluster[POD].values(), *waiting:
            existing.get(workload_of(pod), []).append(pod)
        controllers.free_names([pod for pod in lost if workload_of(pod) in existing])
        rollouts = [Rollout.of(each, existing[each.workload], cluster) for each in templates]
        for rollout in rollouts:
            controllers.free_names(self._remove(rollout.leaving))

        others = (pod for pod in waiting if workload_of(pod) not in existing)
        moved: list[tuple[Row, Manifest]] = [
            ((workload_of(pod), "waiting"), controllers.again(pod)) for pod in others
        ]
        moved += self._displaced([pod for pod in lost if workload_of(pod) not in existing])
        for rollout in rollouts:
            row: Row = rollout.template.workload, "added"
            moved += [
                (row, pod if key_of(pod) in cluster[POD] else controllers.again(pod))
                for pod in rollout.staying
            ]
        self._quotas.count((cluster[POD] | {key_of(pod): pod for _, pod in moved}).values())

        pods: list[tuple[Row, Manifest | Refusal]] = [*moved]
        new_nodes = self._question.snapshot.added_nodes - removed
        for template in self._applier.daemon_sets(besides=existing) if new_nodes else ():
            daemons = controllers.daemons(template, new_nodes)
            pods += [((template.workload, "added"), pod) for pod in daemons]
        for rollout in rollouts:
            new = controllers.pods(rollout.template, rollout.staying, revision=rollout.revision)
            pods += [((rollout.template.workload, "added"), pod) for pod in new]
        return pods

    def _displaced(self, lost: list[Manifest]) -> Iterator[tuple[Row, Manifest]]:
        for pod in lost:
            workload, annotations = workload_of(pod), pod["metadata"].get("annotations", {})
            if (
                workload.kind in ("DaemonSet", "Node")
                or "kubernetes.io/config.mirror" in annotations
            ):
                self._notes.add("DaemonSet and static pods", "gone with their node", key_of(pod))
                continue
            if not controller_of(pod):
                effect = "placed again here, but in a cluster nothing would recreate them"
                self._notes.add("Pods without a controller", effect, key_of(pod))
            yield (workload, "displaced"), self._controllers.successor(pod)

    def _remove(self, pods: list[Manifest]) -> list[Manifest]:
        self._cluster.delete(POD, pods)
        release_devices(self._cluster, pods)
        return pods

    def _fill(self, placement: Placement, template: Template) -> None:
        row: Row = template.workload, "fill"
        supply = self._controllers.more_pods(template)
        size, total = _FIRST_BATCH, 0
        while not placement.is_stopped(row):
            if total >= MAX_PODS:
                effect = f"stopped at {total:,} pods, and more may fit"
                self._notes.add("The fill", effect, str(template.workload))
                return
            batch = list(itertools.islice(supply, size))
            for pod in (each for each in batch if not isinstance(each, Refusal)):
                pod["spec"]["preemptionPolicy"] = "Never"  # the question is what fits as it is
            placement.submit((row, pod) for pod in batch)
            placement.settle()
            size, total = min(2 * size, _LAST_BATCH), total + size

    def _start_extender(self) -> Extender:
        flags = ["--max-staleness=1h"]  # on a busy machine, a closed gate would only add errors
        flags += ["--trust-owners", "--max-moves=20"]  # moves at once change only the time taken
        flags += [f"--plugin={plugin}" for plugin in self._candidate.plugins]
        # A plugin that makes a client of its own must find the sandbox, and not the real cluster.
        env = {"KUBECONFIG": str(self._sandbox.kubeconfig), "KUBERNETES_SERVICE_HOST": ""}
        return self._sandbox.start_extender(
            *flags, policy=self._candidate.text, env=env, wait=False
        )

    def _wait_until_ready(self, extender: Extender) -> None:
        """Until its gate is open and, within reason, its feeds have their data."""
        extender.wait_listening(120)
        deadline = None

        def is_ready() -> bool:
            nonlocal deadline
            status = extender.status()
            failing = [check for check in status["checks"] if not check["ok"]]
            if any(not check["name"].startswith("feed") for check in failing):
                return False
            deadline = deadline or time.monotonic() + _FEED_PATIENCE
            if time.monotonic() < deadline:
                return all(feed["ok"] for feed in status["feeds"])
            vital = tuple(f"feed {r['name']}/" for r in status["rules"] if not r["silenced"])
            failing += [f for f in status["feeds"] if not f["ok"] and f["name"].startswith(vital)]
            for check in failing:
                detail = " ".join(check["detail"].split())
                raise SimulationError(f"{check['name']} has no data in the sandbox: {detail}")
            return True

        wait_until(is_ready, "the extender to read the copy", timeout=600)

    def _start_scheduler(self, extender: Extender, flags: Sequence[str]) -> Server:
        rules = self._candidate.rules
        unadvertised = {
            name for rule in rules for name in rule.build_plugin().unadvertised_resources
        }
        config = scheduler_config(scheduler_name=SCHEDULER_NAME, unadvertised=unadvertised)
        return self._sandbox.start_scheduler(
            extender, config={"profiles": config["profiles"], **_ALL_NODES, **_BACKOFF}, flags=flags
        )

    def _note_order(self, placement: Placement, added: list[Template]) -> None:
        for template in added:
            if template.spec.get("podManagementPolicy") == "OrderedReady" and template.replicas:
                last = f"{template.workload.name}-{template.ordinals[-1]}"
                pending = placement.pending((template.workload, "added"))
                if any(pod["metadata"]["name"] != last for pod in pending):
                    effect = "all their pods are tried, where the first pending one stops the rest"
                    self._notes.add("StatefulSets in order", effect, str(template.workload))

    def _note_rules(self, outcomes: list[Outcome], status: Manifest) -> None:
        blamed = {r.rule for each in outcomes for stop in each.stops for r in stop.reasons}
        for entry in (rule.entry for rule in self._candidate.rules):
            if entry.name in blamed and entry.max_wait:
                effect = "not waited for; in time they would let their pending pods through"
                self._notes.add("Rules with a maxWait", effect, entry.name)
            if entry.name in blamed and entry.scale_up:
                effect = "no node is added here, where an autoscaler might add one"
                self._notes.add("Rules with scaleUp", effect, entry.name)
            if entry.mode == "audit":
                effect = "they refuse nothing; try them with mode: enforce"
                self._notes.add("Rules in audit", effect, entry.name)
        silent = [rule["name"] for rule in status["rules"] if rule["silenced"]]
        self._notes.add("Rules whose feed has no data", "they refuse nothing", *silent)
        rejected = [each["node"] for each in status["rejected"]]
        self._notes.add("Nodes that a plugin rejects", "they take no pods", *rejected)
