"""What a seed stands for: nodes, rules and workloads. Each kind crowds a few features together."""

from dataclasses import dataclass, field

from tests.support.toy.controllers import Workload
from tests.support.toy.facts import ZONE

_MOVABLE = {"kind": "ReplicaSet", "annotations": {"kube-extender/movable": "true"}}


@dataclass
class Scenario:
    nodes: list  # the zone and CPUs of each, and whether it has cards
    rules: list
    residents: list
    arrivals: list  # in groups, which come together
    node_groups: list = field(default_factory=list)
    packs: bool = False  # kube-scheduler fills one node after the other


def _rule(role, plugin, args, *remedies):
    match = {"podSelector": {"matchLabels": {"role": role}}}
    rule = {"name": role, "plugin": plugin, "match": match, "args": args}
    return rule | dict.fromkeys(remedies, True)


def cap(role, most, *remedies, per_zone=False):
    args = {"max": most} | ({"topologyKey": ZONE} if per_zone else {})
    return _rule(role, "GroupCap", args, *remedies)


def limits_rule():
    return _rule("big", "LimitsOvercommit", {"ratios": {"memory": 1}}, "preempt")


def _nodes(number, cpu, has_cards=False):
    return [("ab"[index % 2], cpu, has_cards) for index in range(number)]


def _residents(random, role, number, size, sizes, replicas=(2, 3), **fields):
    return [
        Workload(
            f"{role}{index}",
            role,
            random.choice(replicas),
            grace=random.choice([2, 10, 100]),
            max_unavailable=random.choice([None, None, None, 0, 1, 1]),
            annotations=random.choice(
                [{}] * 4
                + [{"kube-extender/movable": "true"}] * 2
                + [{"kube-extender/movable": "false"}]
            ),
            **{size: random.choice(sizes)} | fields,
        )
        for index in range(number)
    ]


def _arrivals(random, role, size, sizes, priorities, groups=4, **fields):
    return [
        [
            Workload(
                f"new-{role}{group}{letter}",
                role,
                1,
                priority=random.choice(priorities),
                **{"kind": "Pod", size: random.choice(sizes)} | fields,
            )
            for letter in "abc"[: random.randint(2, 3)]
        ]
        for group in range(groups)
    ]


def preemptors_of_many_sizes(random):
    """The first node has a gap, which a large pod needs besides the room of a slow victim."""
    residents = [
        Workload("slow", "big", 2, memory_limit=6, grace=100, max_unavailable=1),
        Workload("quick", "big", 4, memory_limit=8, grace=random.choice([2, 10])),
    ]
    large_first = [
        Workload(f"new-big{index}", "big", 1, "Pod", priority=100, memory_limit=size)
        for index, size in enumerate([10, 4])
    ]
    return Scenario(
        _nodes(3, 16),
        [limits_rule()],
        residents,
        [large_first, *_arrivals(random, "big", "memory_limit", [3, 4, 8], [10, 100], groups=2)],
        packs=True,
    )


def preemptors_in_one_zone(random):
    """Slow and quick victims alternate."""
    residents = [
        Workload(
            f"batch{i}",
            "batch",
            1,
            priority=i,
            grace=random.choice([100, 120] if i % 2 == 0 else [2, 5]),
        )
        for i in range(6)
    ]
    return Scenario(
        [("a", 16, False)] * 2,
        [cap("batch", 6, "preempt", per_zone=True)],
        residents,
        _arrivals(random, "batch", "cpu", [1], [100], groups=2),
    )


def preemptors_with_volumes(random):
    stores = _arrivals(random, "store", "cpu", [1, 2], [10, 100], groups=2, kind="StatefulSet")
    return Scenario(
        _nodes(4, 5),
        [cap("store", 3, "preempt", per_zone=True), cap("batch", 2, "preempt")],
        _residents(random, "store", 3, "cpu", [1], kind="StatefulSet")
        + _residents(random, "batch", 4, "cpu", [1, 2]),
        stores + _arrivals(random, "batch", "cpu", [1, 3], [10, 100], groups=2),
    )


def large_pods(random):
    return Scenario(
        _nodes(6, 8),
        [cap("large", 2, "move"), cap("web", 4, "move", "repair")],
        _residents(random, "web", 3, "cpu", [2, 3], replicas=(3,))
        + _residents(random, "store", 1, "cpu", [2], kind="StatefulSet"),
        _arrivals(random, "large", "cpu", [6, 7, 8], [0], groups=1)
        + _arrivals(random, "web", "cpu", [1, 2, 5], [0], groups=3, **_MOVABLE),
    )


def tightened_caps(random):
    remedies = "move", "repair"
    return Scenario(
        _nodes(8, 6),
        [cap("web", 3, *remedies), cap("store", 2, *remedies)],
        _residents(random, "web", 2, "cpu", [1, 2], replicas=(2, 3, 5))
        + _residents(random, "store", 2, "cpu", [1], kind="StatefulSet"),
        _arrivals(random, "other", "cpu", [2, 3, 4], [0], groups=2),
        packs=True,
    )


def shared_cards(random):
    remedies = random.choice([["move"], ["preempt"], ["move", "preempt"]])
    return Scenario(
        _nodes(3, 16, has_cards=True),
        [{"name": "gpu", "plugin": "GPUShare"} | dict.fromkeys(remedies, True)],
        _residents(random, "model", 4, "gpu_memory", [4000, 6000, 8000], replicas=(3, 4)),
        _arrivals(random, "model", "gpu_memory", [4000, 10000, 16000], [0, 100, 100], groups=2),
    )


def growing_cluster(random):
    return Scenario(
        _nodes(3, 6),
        [cap("broker", 1, "scaleUp"), cap("store", 2, "scaleUp", per_zone=True)],
        _residents(random, "broker", 1, "cpu", [1])
        + _residents(random, "store", 1, "cpu", [1], kind="StatefulSet"),
        _arrivals(random, "broker", "cpu", [1, 2], [0], groups=2, kind="ReplicaSet")
        + _arrivals(random, "store", "cpu", [1], [0], groups=1, kind="StatefulSet"),
        [("a", 6, False), ("c", 6, False)],
    )


def all_at_once(random):
    remedies = "preempt", "move", "repair", "scaleUp"
    return Scenario(
        _nodes(4, 6),
        [cap("web", 2, *remedies), cap("store", 2, *remedies, per_zone=True)],
        _residents(random, "web", 3, "cpu", [1, 2])
        + _residents(random, "store", 2, "cpu", [1, 2], kind="StatefulSet"),
        _arrivals(random, "web", "cpu", [1, 4], [0, 10, 100], groups=3)
        + _arrivals(random, "store", "cpu", [1, 3], [0, 100], groups=1, kind="StatefulSet"),
        [("b", 6, False)],
    )


KINDS = [
    preemptors_of_many_sizes,
    preemptors_with_volumes,
    large_pods,
    tightened_caps,
    shared_cards,
    growing_cluster,
    all_at_once,
    preemptors_in_one_zone,
]
