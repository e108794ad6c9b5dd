"""Every change to the pods, their claims, the nodes and the plan, as the API server tells it."""

import threading
import time
from datetime import datetime
from typing import NamedTuple

import msgspec
import urllib3
import yaml

from extender.sandbox import wait_until
from tests.support.gpus import LEDGER, REGISTER
from tests.support.replicas import PLAN
from tests.support.volumes import SELECTED, ZONE

ERA = 10**9
PLACEHOLDER = "placeholder"  # as a role


class Pod(NamedTuple):
    uid: str
    role: str
    group: str
    created: float = 0
    node: str | None = None
    refused: bool = False
    priority: int = 0
    claim: str | None = None
    guarded: bool = False  # by a budget that allows no disruption, once it is ready
    ready: bool = False
    evicted: bool = False  # and terminating
    victims: tuple[str, ...] = ()  # the UIDs that the extender says it evicts for this pod
    pool: str | None = None  # it can use only that pool's nodes
    gpu_memory: int = 0  # MiB, on one card
    card: str | None = None
    moving_to: str | None = None
    protected: bool = False  # from scale-down, by the extender


class Claim(NamedTuple):
    node: str | None = None  # as kube-scheduler selected it
    bound: bool = False


class Node(NamedTuple):
    zone: str | None = None
    cordoned: bool = False
    pool: str | None = None
    cards: tuple[tuple[str, int], ...] = ()  # with their MiB


class Cap(NamedTuple):
    max: int
    per_zone: bool = False
    preempt: bool = False
    scale_up: bool = False


class Plan(NamedTuple):
    version: int
    caps: dict[str, Cap]  # by the role that the rule matches


class Change(NamedTuple):
    revision: int  # one etcd stores all kinds, so this orders them all; each restore adds ERA
    time: float
    kind: str
    name: str
    state: Pod | Claim | Node | Plan | None  # None if it is deleted or finished


def _pod(item):
    metadata, status = item["metadata"], item["status"]
    if status["phase"] in ("Succeeded", "Failed"):
        return None
    spec = item["spec"]
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    labels, notes = metadata["labels"], metadata.get("annotations", {})
    record, limits = (
        notes.get("kube-extender/evicting"),
        spec["containers"][0]["resources"].get("limits", {}),
    )
    return Pod(
        metadata["uid"],
        labels.get("role", PLACEHOLDER),
        labels.get("group", ""),
        datetime.fromisoformat(metadata["creationTimestamp"]).timestamp(),
        spec.get("nodeName"),
        refused=conditions.get("PodScheduled", {}).get("reason") == "Unschedulable",
        priority=spec["priority"],
        claim=spec["volumes"][0]["persistentVolumeClaim"]["claimName"]
        if "volumes" in spec
        else None,
        guarded=labels.get("tier") == "guarded",
        ready="Ready" in conditions,
        evicted="DisruptionTarget" in conditions and "deletionTimestamp" in metadata,
        victims=tuple(msgspec.json.decode(record)["victims"]) if record else (),
        pool=spec.get("nodeSelector", {}).get("pool"),
        gpu_memory=int(limits.get("nvidia.com/gpumem", "0").replace("k", "000")),
        card=notes.get(LEDGER, "").partition(",")[0] or None,
        moving_to=notes.get("kube-extender/moving-to", "").partition(" ")[0] or None,
        protected="kube-extender/protected" in notes,
    )


def _claim(item):
    node = item["metadata"].get("annotations", {}).get(SELECTED)
    return Claim(node, "volumeName" in item["spec"])


def _node(item):
    labels, notes = item["metadata"]["labels"], item["metadata"].get("annotations", {})
    cards = tuple((c["id"], c["devmem"]) for c in msgspec.json.decode(notes.get(REGISTER, "[]")))
    return Node(
        labels.get(ZONE), item["spec"].get("unschedulable", False), labels.get("pool"), cards
    )


def _plan(item):
    caps = {
        rule["match"]["podSelector"]["matchLabels"]["role"]: Cap(
            rule["args"]["max"],
            "topologyKey" in rule["args"],
            rule.get("preempt", False),
            rule.get("scaleUp", False),
        )
        for rule in yaml.safe_load(item["data"]["policy.yaml"])["rules"]
        if rule["plugin"] == "GroupCap"
    }
    return Plan(int(item["data"]["version"]), caps)


_KINDS = {
    "Pod": ("/api/v1/pods?", _pod),
    "Claim": ("/api/v1/persistentvolumeclaims?", _claim),
    "Node": ("/api/v1/nodes?", _node),
    "Plan": (f"/api/v1/configmaps?fieldSelector=metadata.name={PLAN}&", _plan),
}


class Recorder:
    """Watches from an empty cluster on. It lists only after a restore of etcd, so any other gap is
    an error and not a hole."""

    def __init__(self, witness, spawn):
        self._witness, self._spawn = witness, spawn
        self._changes = []
        self._current = {kind: {} for kind in _KINDS}
        self._lock = threading.Lock()
        self._era = 0

    def start(self):
        """Nothing may be writing. What exists is recorded as if all had been deleted and created
        again, so that a restore which brings a bound pod back is not taken for a bind."""
        start = int(self._witness.api.request("GET", "/api/v1/pods")["metadata"]["resourceVersion"])
        at = self._era + start, time.time()
        for kind in _KINDS.keys() - {"Plan"}:
            for name in self.current(kind):
                self._record(Change(*at, kind, name, None))
        for kind in _KINDS:
            for name, state in self.fresh_list(kind).items():
                self._record(Change(*at, kind, name, state))
            self._spawn(self._watch, kind, start, self._era)

    def stop(self):
        """Nothing may be writing. Once this returns, the witness can be stopped."""
        wait_until(self.is_complete, "the history to reach the present", timeout=120, interval=0.2)
        self._era += ERA

    def current(self, kind):
        with self._lock:
            return dict(self._current[kind])

    def history(self):
        with self._lock:
            return sorted(self._changes, key=lambda change: change.revision)

    def fresh_list(self, kind):
        path, parse = _KINDS[kind]
        items = self._witness.api.request("GET", path)["items"]
        return {item["metadata"]["name"]: state for item in items if (state := parse(item))}

    def is_complete(self):
        return all(self.current(kind) == self.fresh_list(kind) for kind in _KINDS)

    def _watch(self, kind, revision, era):
        try:
            while era == self._era:
                revision = self._watch_once(kind, revision, era)
        except urllib3.exceptions.HTTPError:
            if era == self._era:
                raise

    def _watch_once(self, kind, revision, era):
        path, parse = _KINDS[kind]
        query = f"watch=true&allowWatchBookmarks=true&resourceVersion={revision}"
        for event in map(msgspec.json.decode, self._witness.stream(path + query)):
            if event["type"] == "ERROR":
                raise RuntimeError(f"the history of {kind} has a gap: {event['object']}")
            metadata = event["object"]["metadata"]
            revision = int(metadata["resourceVersion"])
            if event["type"] != "BOOKMARK":
                state = None if event["type"] == "DELETED" else parse(event["object"])
                self._record(Change(era + revision, time.time(), kind, metadata["name"], state))
        return revision

    def _record(self, change):
        with self._lock:
            self._changes.append(change)
            self._current[change.kind].pop(change.name, None)
            if change.state:
                self._current[change.kind][change.name] = change.state
