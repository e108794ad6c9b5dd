"""kube-scheduler's message tells whether it looked at every node."""

import pytest

from extender._scheduling.pending.sample import were_all_judged

OURS = "100 kube-extender rule cap: the group is at its cap"
PREEMPTION = " preemption: 0/300 nodes are available: 300 Preemption is not helpful for scheduling."


@pytest.mark.parametrize(
    ("reasons", "expected"),
    [
        (OURS, False),
        (f"{OURS}, 200 Insufficient cpu", True),
        (f"{OURS}, 150 Insufficient cpu, 50 node(s) were unschedulable", True),
        (f"{OURS}, 100 Insufficient cpu, 100 Insufficient memory", False),
        (f"{OURS}, 100 Too many pods, 100 Insufficient memory", False),
        (f"{OURS}, 100 node(s) had volume node affinity conflict, 100 not enough storage", False),
        (f"1{OURS}", False),  # of another attempt, with another offer
        ("300 Insufficient cpu", False),
    ],
)
def test_a_node_is_never_counted_twice(reasons, expected):
    assert were_all_judged(f"0/300 nodes are available: {reasons}.{PREEMPTION}", 100) is expected
