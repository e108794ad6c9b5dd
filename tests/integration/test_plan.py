"""Replicas converge on one versioned plan, and a bad edit never becomes it."""

from pathlib import Path

import pytest
import yaml

from extender.sandbox import node, pod, wait_until
from tests.support import etcd
from tests.support.replicas import (
    FOLLOW_PLAN,
    PLAN,
    POLICY,
    TAKE_LEASE,
    create_policy,
    edit_policy,
)
from tests.support.sandbox import Sandbox
from tests.support.scenes import (
    BROKERS,
    NOT_READY,
    ONE_PER_NODE,
    broker,
    candidate,
    policy_text,
    wait_for_status,
)
from tests.support.webhook import hanging_webhook

FIXTURES = Path(__file__).with_name("fixtures")
MISSPELT = [{"name": "typo", "plugin": "GroupCup"}]
OFTEN = "--plan-check-interval=200ms"
PLAN_UPDATES = {"apiGroups": [""], "resources": ["configmaps"], "operations": ["UPDATE"]}
OF_THE_PLAN = [{"name": "plan", "expression": f"object.metadata.name == '{PLAN}'"}]
ONLY_BY_WATCH = ["--plan-check-interval=1h", "--max-staleness=1h"]


@pytest.fixture(autouse=True)
def one_node(api):
    api.create(node("a"))


def cap(maximum, name="one-broker"):
    return [{"name": name, "plugin": "GroupCap", "match": BROKERS, "args": {"max": maximum}}]


def stored_plan(api):
    return api.get("ConfigMap", PLAN)["data"]


def format_1_plan(**changes):
    plan = yaml.safe_load((FIXTURES / "plan-format-1.yaml").read_text())
    plan["data"] |= changes
    return plan


def has_room(extender):
    return extender.feasible(candidate(), ["a"]) == ["a"]


def wait_for_a_whole_check(extender):
    """Each check reads the plan and the policy, then decides whether to publish."""
    reads = len(extender.proxy.requests("get", "configmaps"))
    wait_until(lambda: len(extender.proxy.requests("get", "configmaps")) >= reads + 4)


def wait_for_unpublished(api, extender, cause):
    """Status, the alert's metric and an Event all say that the edit is not in force."""
    wait_until(lambda: cause in (extender.status()["policyError"] or ""), cause, timeout=90)
    assert extender.metric("extender_policy_rejected") == 1
    events = f"reason=PolicyNotPublished,type=Warning,involvedObject.name={POLICY}"
    wait_until(lambda: any(cause in e["message"] for e in api.list("Event", fields=events)))
    assert not has_room(extender)


def why_not_ready(extender):
    return extender.request("GET", "/readyz").data.decode()


def test_edit_applies_in_one_step_and_keeps_pods_and_reservations(api, replica):
    create_policy(api, cap(2, "rule-1"))
    api.create(broker("bound", "a"))
    extender = replica(FOLLOW_PLAN, *ONLY_BY_WATCH)
    extender.proxy.hold_events("pods")
    assert extender.bind(api.create(broker("reserved")), "a") is None

    # Every version refuses the node, but only if it counts both pods from its first answer on.
    for version in range(2, 8):
        edit_policy(api, cap(2, name := f"rule-{version}"))
        wait_until(
            lambda name=name: name in extender.filter(candidate(), ["a"])["FailedNodes"]["a"],
            interval=0,
        )

    edit_policy(api, cap(3))
    wait_for_status(extender, planVersion=8, reservations=1)
    assert has_room(extender)
    assert stored_plan(api) == {"format": "1", "version": "8", "policy.yaml": policy_text(*cap(3))}


def test_bad_edit_is_reported_and_changes_nothing_even_for_a_later_replica(api, replica):
    create_policy(api, ONE_PER_NODE)
    api.create(broker("occupant", "a"))
    first = replica(FOLLOW_PLAN)
    plan = api.get("ConfigMap", PLAN)

    policy = edit_policy(api, MISSPELT)

    first.wait_for_log('"Rejected policy"', "GroupCup")
    [event] = wait_until(lambda: api.list("Event", fields="reason=PolicyRejected"))
    assert (event["type"], event["involvedObject"]["uid"]) == ("Warning", policy["metadata"]["uid"])
    assert "GroupCup" in event["message"]
    later = replica(FOLLOW_PLAN)
    later.wait_for_log('"Rejected policy"', "GroupCup")
    for extender in first, later:
        assert extender.metric("extender_policy_rejected") == 1
        assert extender.metric("extender_policy_rejections_total") == 1
        assert extender.metric("extender_plan_version") == 1
        assert not has_room(extender)
    assert api.get("ConfigMap", PLAN) == plan

    edit_policy(api, cap(2))
    for extender in first, later:
        wait_for_status(extender, planVersion=2, policyError=None)
        assert has_room(extender)


def test_replica_that_misses_the_events_converges_by_the_check_interval(api, replica):
    create_policy(api, ONE_PER_NODE)
    deaf = replica(FOLLOW_PLAN, OFTEN, "--max-staleness=1h")
    deaf.proxy.hold_events("configmaps")

    edit_policy(api, cap(0))

    wait_for_status(deaf, planVersion=2)
    assert not has_room(deaf)


def test_replica_whose_policy_watch_lags_does_not_publish_over_a_newer_plan(api, replica):
    create_policy(api, ONE_PER_NODE)
    lagging = replica(FOLLOW_PLAN, *ONLY_BY_WATCH)
    events = lagging.proxy.hold_events("configmaps")
    events.when = lambda request: request.query["fieldSelector"] == f"metadata.name={POLICY}"
    peer = replica(FOLLOW_PLAN)

    edit_policy(api, cap(2))
    wait_for_status(lagging, planVersion=2)
    edit_policy(api, cap(3))  # its look at this version comes after its whole look at the last
    wait_for_status(lagging, planVersion=3)

    peer.wait_for_log('"Published plan"', "version=2")
    assert stored_plan(api) == {"format": "1", "version": "3", "policy.yaml": policy_text(*cap(3))}


def test_publication_that_is_overtaken_loses_the_swap(api, replica):
    create_policy(api, ONE_PER_NODE)
    slow = replica(FOLLOW_PLAN)
    with slow.proxy.hold("update", "configmaps") as overtaken:
        edit_policy(api, cap(2))
        wait_until(lambda: overtaken.hits)
        edit_policy(api, cap(3))
        wait_for_status(replica(FOLLOW_PLAN), planVersion=2)

    assert wait_until(lambda: overtaken.hits[0].status) == 409
    wait_for_status(slow, planVersion=2)
    assert stored_plan(api)["policy.yaml"] == policy_text(*cap(3))


def test_deleted_plan_stays_in_force_until_it_is_published_again(api, replica):
    create_policy(api, cap(0))
    extender = replica(FOLLOW_PLAN, OFTEN)
    edit_policy(api, MISSPELT)
    extender.wait_for_log('"Rejected policy"')

    api.delete("ConfigMap", PLAN)

    wait_for_a_whole_check(extender)
    assert not has_room(extender)
    edit_policy(api, cap(0))
    wait_for_status(extender, planVersion=2)
    assert stored_plan(api)["version"] == "2"


def test_without_a_plan_or_a_valid_policy_the_gate_is_closed_and_says_why(api, replica):
    extender = replica(FOLLOW_PLAN, "--sync-timeout=100ms", wait=False).wait_listening()
    wait_until(lambda: "does not exist" in why_not_ready(extender))

    create_policy(api, MISSPELT)
    wait_until(lambda: "GroupCup" in why_not_ready(extender))
    wait_until(lambda: extender.filter(candidate(), ["a"])["Error"] == NOT_READY + "plan")

    edit_policy(api, ONE_PER_NODE)
    assert has_room(extender.wait_ready())


def test_plan_that_needs_a_missing_plugin_closes_the_gate_until_it_is_replaced(api, replica):
    create_policy(api, ONE_PER_NODE)
    old = replica(FOLLOW_PLAN, "--sync-timeout=100ms")
    new = replica(FOLLOW_PLAN, "--plugin", FIXTURES / "quarantine.py")

    edit_policy(api, [{"name": "quarantine", "plugin": "Quarantine"}])

    wait_for_status(new, planVersion=2, ready=True)
    old.wait_for_log('"Failed to load plan"', "Quarantine")
    assert "version 2 cannot be loaded" in why_not_ready(old)
    assert old.filter(candidate(), ["a"])["Error"] == NOT_READY + "plan"

    new.kill()  # a rollback: the replica whose gate is closed has to publish it
    edit_policy(api, ONE_PER_NODE)
    wait_for_status(old, planVersion=3, ready=True)


def test_plan_of_an_unknown_format_is_neither_enforced_nor_overwritten(api, replica):
    plan = api.create(format_1_plan(format="3"))
    create_policy(api, cap(2))

    extender = replica(FOLLOW_PLAN, OFTEN, wait=False)

    extender.wait_for_log('"Failed to load plan"', "format is '3'")
    wait_for_a_whole_check(extender)
    assert "[-]plan failed" in why_not_ready(extender)
    assert api.get("ConfigMap", PLAN) == plan


def test_plan_that_lost_its_format_key_is_published_again(api, replica):
    damaged = format_1_plan()
    del damaged["data"]["format"]
    api.create(damaged)
    data = {"policy.yaml": damaged["data"]["policy.yaml"]}
    api.create({"kind": "ConfigMap", "metadata": {"name": POLICY}, "data": data})

    assert replica(FOLLOW_PLAN).status()["planVersion"] == 8


def test_plan_stored_in_format_1_opens_and_its_versions_go_on(api, replica):
    api.create_all([format_1_plan(), broker("occupant", "a")])

    extender = replica(FOLLOW_PLAN)

    assert extender.status()["planVersion"] == 7
    assert not has_room(extender)
    create_policy(api, cap(2))
    wait_for_status(extender, planVersion=8)


def test_only_the_holder_of_the_lease_publishes(api, replica):
    create_policy(api, ONE_PER_NODE)
    holder = replica(FOLLOW_PLAN, TAKE_LEASE, "--sync-timeout=60s")
    assert holder.bind(api.create(pod("web")), "a") is None
    standby = replica(FOLLOW_PLAN, TAKE_LEASE, OFTEN)

    with holder.proxy.fail("update", "configmaps", 503) as failure:
        edit_policy(api, cap(2))
        wait_until(lambda: failure.hits)
        wait_for_a_whole_check(standby)
        assert stored_plan(api)["version"] == "1"

    wait_for_status(standby, planVersion=2)
    assert not standby.proxy.requests("update", "configmaps")


def test_edit_that_an_immutable_plan_keeps_out_is_reported(api, replica):
    create_policy(api, cap(0))
    extender = replica(FOLLOW_PLAN)
    api.patch("ConfigMap", PLAN, {"immutable": True})

    edit_policy(api, cap(1))

    wait_for_unpublished(api, extender, "immutable")
    api.delete("ConfigMap", PLAN)
    wait_for_status(extender, planVersion=2, policyError=None)
    assert has_room(extender)


def test_edit_whose_write_is_forbidden_or_too_large_is_reported(api, replica):
    create_policy(api, cap(0))
    extender = replica(FOLLOW_PLAN, OFTEN)

    for status, cause in (403, "verb 'update' on the resource 'configmaps'"), (413, "413"):
        with extender.proxy.fail("update", "configmaps", status):
            edit_policy(api, cap(status))
            wait_for_unpublished(api, extender, cause)
            edit_policy(api, cap(0))
            wait_for_status(extender, planVersion=1, policyError=None)


def test_edit_that_a_webhook_keeps_out_is_reported_by_the_holder_and_the_standby(api, replica):
    create_policy(api, cap(0))
    holder = replica(FOLLOW_PLAN, TAKE_LEASE, "--sync-timeout=60s")
    assert holder.bind(api.create(pod("web")), "a") is None
    standby = replica(FOLLOW_PLAN, TAKE_LEASE)

    options = {"seconds": 1, "on_failure": "Fail", "matchConditions": OF_THE_PLAN}
    with hanging_webhook(api, PLAN_UPDATES, **options):
        edit_policy(api, cap(1))
        wait_for_unpublished(api, holder, "failed calling webhook")
        wait_for_unpublished(api, standby, "the holder of the binder Lease has not published it")

    for extender in holder, standby:
        wait_for_status(extender, planVersion=2, policyError=None)


def test_edit_that_a_webhook_delays_is_published_late(api, replica):
    create_policy(api, cap(0))
    extender = replica(FOLLOW_PLAN)

    with hanging_webhook(api, PLAN_UPDATES, seconds=6, matchConditions=OF_THE_PLAN):
        edit_policy(api, cap(1))
        wait_for_status(extender, planVersion=2, policyError=None)


def test_plan_follows_etcd_back_and_edits_go_on():
    with Sandbox() as sandbox:  # of its own: the shared one's clients must not go back in time
        api = sandbox.api
        api.create(node("a"))
        create_policy(api, cap(0))
        extender = sandbox.start_extender(FOLLOW_PLAN, OFTEN)
        backup = etcd.snapshot(sandbox)
        for version in 2, 3:
            edit_policy(api, cap(version))
            wait_for_status(extender, planVersion=version)

        sandbox.api_server.kill()
        etcd.restore(sandbox, backup)
        sandbox.restart_api_server()

        extender.wait_for_log('"Plan went back to an earlier version" was=3 version=1')
        wait_for_status(extender, planVersion=1, ready=True)
        assert not has_room(extender)
        edit_policy(api, cap(9))
        wait_for_status(extender, planVersion=2, policyError=None)
        assert stored_plan(api)["policy.yaml"] == policy_text(*cap(9))
