"""Nobody is evicted from a node that a rule would refuse anyway."""

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support.scenes import (
    ONE_PER_NODE,
    broker,
    candidate,
    placements,
    priority_class,
    wait_for_refusal,
)


def uid(item):
    return item["metadata"]["uid"]


def test_preempt_keeps_only_nodes_that_pass_without_their_victims(api, serve):
    api.create_all(node(name) for name in ("freed", "barred", "empty", "full"))
    leaving, _, filler, _ = api.create_all(
        [
            broker("leaving", "freed"),
            broker("staying", "barred"),
            pod("filler", node="barred"),
            broker("undisturbed", "full"),
        ]
    )
    extender = serve(policy=ONE_PER_NODE)
    victims = {"freed": [leaving], "barred": [filler], "empty": [], "full": [], "unknown": []}

    kept = extender.preempt(candidate(), victims)

    assert kept == {"freed": [uid(leaving)], "empty": []}
    assert extender.feasible(candidate(), ["freed"]) == [], "the victims count again afterwards"


@pytest.fixture
def barred_node(api):
    """Node a is short of CPU, which an eviction would cure, and has a broker, which would stay."""
    api.create_all([priority_class("mid", 10), priority_class("high", 100), node("a", cpu=4)])
    api.create(broker("staying", "a", priorityClassName="high"))
    api.create(pod("cheap-victim", node="a", requests={"cpu": 4}))
    api.create(broker("urgent", requests={"cpu": 2}, priorityClassName="high"))


def test_nobody_is_evicted_where_a_rule_bars_the_pod(sandbox, api, serve, barred_node):
    sandbox.start_scheduler(extender := serve(policy=ONE_PER_NODE))

    wait_for_refusal(api, "urgent", "Insufficient cpu")

    assert extender.metric("extender_request_duration_seconds_count", verb="preempt") >= 1
    assert "nominatedNodeName" not in api.get("Pod", "urgent")["status"]
    assert placements(api) == {"staying": "a", "cheap-victim": "a"}


def test_preemption_moves_to_a_node_that_the_rules_accept(sandbox, api, serve, barred_node):
    # Left to itself, kube-scheduler would choose a, whose victim has the lower priority.
    api.create(node("b", cpu=4))
    api.create(pod("dear-victim", node="b", requests={"cpu": 4}, priorityClassName="mid"))

    sandbox.start_scheduler(serve(policy=ONE_PER_NODE))

    wait_until(lambda: api.node_of("urgent"))
    assert placements(api) == {"staying": "a", "cheap-victim": "a", "urgent": "b"}
