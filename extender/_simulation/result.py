"""The answer, as `-o json` prints it."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any

import msgspec

from extender._model.node import decode_node
from extender._model.pod import decode_pod
from extender._simulation import kinds
from extender._simulation.cluster import Cluster
from extender._simulation.errors import Note
from extender._simulation.reasons import Reason
from extender._simulation.volumes import ZONE
from extender._simulation.workloads import Origin


class _Json(msgspec.Struct, rename="camel"):
    pass


class Stop(_Json):
    """Some pods of a workload that are pending for the same reasons."""

    pods: int
    reasons: list[Reason]


class Outcome(_Json):
    kind: str
    namespace: str
    name: str
    origin: Origin
    placed: int = 0
    pending: int = 0
    evicted: int = 0
    moved: int = 0
    delayed: dict[str, int] = {}  # by rule: those of the placed that had to wait for it
    stops: list[Stop] = []  # for a fill, why the next pod does not fit
    nodes: dict[str, int] = {}  # where the placed went
    unhelped: str | None = None  # why no move would help the pending


class Move(_Json):
    pod: str
    source: str
    node: str
    rule: str
    waiting_pod: str | None  # that it makes room for


class Use(_Json):
    nodes: int = 0
    pods: int = 0
    requests: dict[str, int | float] = {}
    allocatable: dict[str, int | float] = {}


class State(_Json):
    zones: dict[str, Use]
    reports: dict[str, list[dict[str, Any]]]  # by rule: its plugin's rows, such as one for each GPU


class Result(_Json):
    """`placed` and `pending` count the pods that were added, displaced or filled in."""

    policy: str
    placed: int
    pending: int
    evicted: int
    moved: int
    moves: list[Move]
    unrepaired: dict[str, str]  # by rule, why its breach stays
    removed_nodes: list[str]
    workloads: list[Outcome]
    before: State
    after: State
    notes: list[Note]


def state_of(cluster: Cluster, status: dict[str, Any], without: Collection[str] = ()) -> State:
    zone_of: dict[str, str] = {}
    allocatable: dict[str, dict[str, float]] = {}  # by node
    requests: dict[str, Counter[str]] = defaultdict(Counter)
    for manifest in (each for name, each in cluster[kinds.NODE].items() if name not in without):
        node = decode_node(msgspec.json.encode(manifest))
        zone_of[node.name] = node.labels.get(ZONE, "")
        allocatable[node.name] = dict(node.allocatable)
    pods: Counter[str] = Counter()
    for manifest in cluster[kinds.POD].values():
        if (zone := zone_of.get(name := manifest["spec"].get("nodeName", ""))) is not None:
            requests[name].update(decode_pod(msgspec.json.encode(manifest)).requests)
            pods[zone] += 1
    used: dict[str, dict[str, float]] = {name: dict(requests[name]) for name in zone_of}
    for name, resource, *amounts in (each for rule in status["rules"] for each in rule["usage"]):
        if name in zone_of:  # a plugin counts it in its own way, as GPUs in cards and not in slots
            used[name][resource], allocatable[name][resource] = amounts

    def total(by_node: dict[str, dict[str, float]], zone: str) -> dict[str, float]:
        sums: dict[str, float] = defaultdict(int)
        for name in (name for name in by_node if zone_of[name] == zone):
            for resource, amount in by_node[name].items():
                sums[resource] += amount
        return {resource: round(amount, 2) for resource, amount in sums.items() if amount > 0}

    zones = {
        zone: Use(nodes, pods[zone], total(used, zone), total(allocatable, zone))
        for zone, nodes in sorted(Counter(zone_of.values()).items())
    }
    reports = {
        rule["name"]: [row for row in rule["report"] if row.get("node") not in without]
        for rule in status["rules"]
        if rule.get("report")
    }
    return State(zones, reports)
