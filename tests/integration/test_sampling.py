"""kube-scheduler offers a sample of the nodes, and the rules accept one that is not in it."""

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support.scenes import (
    ONE_PER_NODE,
    broker,
    priority_class,
    wait_for_bind,
    wait_for_status,
)

NODES = 600
SAMPLED = {"percentageOfNodesToScore": 5}  # so a hundred, which is the least
NAMES = [f"n{n:03}" for n in range(NODES)]


@pytest.fixture
def nodes(api):
    api.create_all(node(name, labels={"own": name}) for name in NAMES)


def without_pool(name):
    """A configuration whose profile bars a pool, which the extender's model knows nothing of."""
    term = {"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": [name]}]}
    added = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    settings = [{"name": "NodeAffinity", "args": {"addedAffinity": added}}]
    profile = {"schedulerName": pod("any")["spec"]["schedulerName"], "pluginConfig": settings}
    return {"profiles": [profile], "podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 1}


def test_a_pod_lands_on_its_one_node_and_nobody_is_disturbed(api, proxy, enforce, nodes):
    free = NAMES[550]
    api.create(priority_class("high", 100))
    api.create_all(broker(f"on-{name}", name) for name in NAMES if name != free)
    eager = {"preempt": True, "scaleUp": True, "move": True}
    extender = enforce(
        ONE_PER_NODE[0] | eager, config=SAMPLED, flags=["--no-scale-down-protection"]
    )

    api.create(broker("new", priorityClassName="high"))

    assert wait_for_bind(api, "new") == free
    assert any(b"nominatedNodeName" in each.body for each in proxy.requests("patch", "pods/status"))
    assert not proxy.requests("create", "pods/eviction")
    assert not extender.log_lines("Created placeholder")


def test_a_hint_that_fails_is_followed_by_the_next(api, enforce, nodes):
    closed, usable = NAMES[250:252], NAMES[590]
    api.create_all(broker(f"on-{name}", name) for name in NAMES if name not in [*closed, usable])
    for name in closed:
        api.patch("Node", name, {"metadata": {"labels": {"pool": "barred"}}})
    config = SAMPLED | without_pool("barred")
    enforce(*ONE_PER_NODE, config=config, flags=["--no-scale-down-protection"])

    api.create(broker("new"))

    assert wait_for_bind(api, "new") == usable


def test_a_policy_that_does_not_get_all_nodes_or_its_scores_says_so(api, enforce, nodes):
    packing = {"name": "fit", "plugin": "ResourceFit", "shortlist": 3}
    extender = enforce(packing, config=SAMPLED, extender_config={"prioritizeVerb": ""})

    api.create(pod("web"))

    wait_until(lambda: len(extender.status()["configurationWarnings"]) == 2)
    assert extender.metric("extender_configuration_warnings") == 2
    assert extender.log_lines("only a sample") and extender.log_lines("does not ask for scores")


def test_freed_room_goes_by_priority_although_it_was_not_in_the_pods_sample(api, enforce, nodes):
    api.create(priority_class("high", 100))
    api.create_all(broker(f"on-{name}", name) for name in NAMES)
    urgent = [f"urgent-{n}" for n in range(4)]
    api.create_all(broker(name, priorityClassName="high") for name in urgent)
    api.create_all(broker(f"patient-{n}") for n in range(60))
    extender = enforce(*ONE_PER_NODE, config=SAMPLED, flags=["--no-scale-down-protection"])
    wait_for_status(extender, waitingPods=64)

    for name in NAMES[::150]:
        api.delete("Pod", f"on-{name}")

    def landed():
        pods = api.list("Pod", fields="spec.nodeName!=")
        return {each["metadata"]["name"] for each in pods} - {f"on-{name}" for name in NAMES}

    wait_until(lambda: len(landed()) == len(urgent), timeout=60, interval=0.5)
    assert landed() == set(urgent)


def test_the_cheapest_victims_are_found_outside_the_sample(api, enforce, nodes):
    api.create_all([priority_class("middle", 50), priority_class("high", 100)])
    cheap = NAMES[70::200]
    api.create_all(broker(f"on-{name}", name) for name in cheap)
    dear = (name for name in NAMES if name not in cheap)
    api.create_all(broker(f"on-{name}", name, priorityClassName="middle") for name in dear)
    rule = ONE_PER_NODE[0] | {"preempt": True}
    extender = enforce(rule, config=SAMPLED, flags=["--no-scale-down-protection"])

    api.create_all(broker(f"new-{n}", priorityClassName="high") for n in range(len(cheap)))

    wait_until(lambda: len(extender.log_lines("Evicted pod")) == len(cheap))
    for name in cheap:
        assert extender.log_lines("Evicted pod", f"default/on-{name}")
    assert {wait_for_bind(api, f"new-{n}") for n in range(len(cheap))} == set(cheap)


@pytest.mark.parametrize(("percentage", "most_hints"), [(5, 3), (100, 1)])
def test_hints_at_a_pool_that_the_pod_cannot_use_end_and_hold_nothing(
    api, proxy, enforce, percentage, most_hints
):
    usable, barred = NAMES[:250], NAMES[250:300]
    api.create(priority_class("high", 100))
    api.create_all(node(name) for name in usable)
    api.create_all(node(name, labels={"pool": "barred"}) for name in barred)
    api.create_all(broker(f"on-{name}", name) for name in usable)
    config = without_pool("barred") | {"percentageOfNodesToScore": percentage}
    rule = ONE_PER_NODE[0] | {"preempt": True}
    extender = enforce(rule, config=config, flags=["--no-scale-down-protection"])

    api.create(broker("new", priorityClassName="high"))

    assert wait_until(lambda: api.node_of("new"), timeout=60) in usable
    patches = [each.body.decode() for each in proxy.requests("patch", "pods/status")]
    assert sum(any(name in body for body in patches) for name in barred) <= most_hints
    assert not extender.log_lines("Held place", 'kind="nomination"')
