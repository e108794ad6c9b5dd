"""Nobody is evicted from a node that a rule would refuse anyway."""

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support.commands import output_of, words
from tests.support.scenes import (
    ONE_PER_NODE,
    broker,
    budget,
    candidate,
    per_zone,
    placements,
    priority_class,
    terminating,
    wait_for_bind,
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


HEADROOM = {"name": "fit", "plugin": "ResourceFit", "args": {"headroom": {"cpu": "10%"}}}


@pytest.fixture
def nine_of_ten(api):
    """kube-scheduler sees room for two more CPUs after one eviction, and the rule after two."""
    api.create_all([priority_class("high", 100), node("a", cpu=10)])
    for n in range(9):
        labels = {"app": "db" if n > 1 else "web"}
        api.create(pod(f"small-{n}", node="a", requests={"cpu": 1}, labels=labels))
    api.create(pod("urgent", requests={"cpu": 2}, priorityClassName="high"))


def test_the_victims_that_a_rule_needs_are_added(api, nine_of_ten, enforce):
    budget(api, "db", {"app": "db"}, allowed=0)

    enforce(HEADROOM)

    assert wait_for_bind(api, "urgent") == "a"
    assert placements(api).keys() == {"urgent", *(f"small-{n}" for n in range(2, 9))}


def test_no_victim_is_added_past_a_budget_and_explain_says_why(api, nine_of_ten, enforce):
    budget(api, "db", {"app": "db"}, allowed=0)
    budget(api, "web", {"app": "web"}, allowed=1)

    extender = enforce(HEADROOM)

    extender.wait_for_log("Reviewed preemption", '"0 of 1"')
    assert len(placements(api)) == 9
    explained = words(output_of("explain", "default/urgent", "--server", extender.url))
    assert explained.startswith("default/urgent is pending: the rules would refuse it even after")


def test_a_throttle_adds_no_victim_and_the_preemption_follows_when_it_passes(api, enforce):
    api.create_all([priority_class("high", 100), node("a", cpu=2)])
    api.set_ready(api.create(pod("large", node="a", requests={"cpu": 2}))["metadata"]["name"])
    api.create(pod("starting", node="a"))
    extender = enforce({"name": "t", "plugin": "StartupThrottle", "args": {"max": 1}})

    api.create(pod("urgent", requests={"cpu": 2}, priorityClassName="high"))

    extender.wait_for_log("Reviewed preemption", '"0 of 1"')
    assert placements(api).keys() == {"starting", "large"}
    api.set_ready("starting")
    wait_until(lambda: api.node_of("urgent") or extender.log_lines("Woke pod"))
    # From 1.32 that alone does not wake a pod that was short of CPU, but any pod's deletion does.
    api.delete("Pod", api.create(pod("passing", node="elsewhere"))["metadata"]["name"])
    wait_for_bind(api, "urgent")
    assert placements(api).keys() == {"starting", "urgent"}


def test_a_nominated_pod_keeps_its_slot_while_its_victim_shuts_down(api, enforce):
    api.create_all(
        [priority_class("high", 100), node("a", zone="a"), node("tiny", zone="a", cpu=1)]
    )
    api.create(pod("victim", node="a", requests={"cpu": 8}, terminationGracePeriodSeconds=600))
    extender = enforce(per_zone(1))
    api.create(broker("urgent", requests={"cpu": 4}, priorityClassName="high"))
    wait_until(lambda: terminating(api))

    api.create(broker("opportunist"))

    wait_for_refusal(api, "opportunist", "rule zones")
    assert [each["kind"] for each in extender.status()["holds"]] == ["nomination"]
    api.delete("Pod", "victim")
    assert wait_for_bind(api, "urgent") == "a"


def test_a_pod_past_its_grace_on_an_unreachable_node_does_not_keep_out_its_replacement(
    api, enforce
):
    unreachable = [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]
    api.create_all([node("lost", zone="a", taints=unreachable), node("alive", zone="a")])
    api.create_all([broker("old", "lost"), broker("replacement")])
    enforce(per_zone(1))
    wait_for_refusal(api, "replacement", "rule zones")

    api.delete("Pod", "old", grace_seconds=2)

    assert wait_for_bind(api, "replacement") == "alive"
    assert terminating(api) == ["old"]


def test_a_refused_pod_that_outranks_others_keeps_one_constant_message(api, enforce):
    api.create_all([priority_class("high", 100), *(node(f"n{n}") for n in range(8))])
    api.create_all(broker(f"low-{n}", f"n{n}") for n in range(8))
    enforce(*ONE_PER_NODE)

    api.create(broker("urgent", priorityClassName="high"))

    wait_for_refusal(api, "urgent")
    assert "8 Preemption is not helpful" in api.scheduling_message("urgent")
