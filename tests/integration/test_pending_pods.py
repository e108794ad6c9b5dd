"""Eviction, holds and wake-ups together: every eviction ends with its pod landing."""

import json

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support import volumes
from tests.support.replicas import TAKE_LEASE
from tests.support.scenes import (
    ONE_PER_NODE,
    broker,
    budget,
    per_zone,
    placements,
    priority_class,
    terminating,
    wait_for_bind,
    wait_for_note,
    wait_for_refusal,
)
from tests.support.webhook import hanging_webhook
from tests.support.workloads import workload

SLOW = {"terminationGracePeriodSeconds": 600}
EVICTION = ("create", "pods/eviction")
EVICTING_CAP = ONE_PER_NODE[0] | {"preempt": True}


@pytest.fixture(autouse=True)
def priorities(api):
    api.create(priority_class("high", 100))


def urgent(name="urgent", **options):
    return broker(name, priorityClassName="high", **options)


def evictions(proxy):
    sent = proxy.requests(*EVICTION)
    return [each.name for each in sent if not json.loads(each.body)["deleteOptions"]["dryRun"]]


def evict_for(api, manifest):
    """Creates a preemptor, and returns its victim."""
    before = set(terminating(api))
    api.create(manifest)
    [victim] = wait_until(lambda: set(terminating(api)) - before)
    return victim


@pytest.mark.parametrize("order", [("large", "small"), ("small", "large")])
def test_a_preemptor_does_not_take_the_room_that_is_held_for_another(api, proxy, enforce, order):
    api.create_all([node("big", zone="a", cpu=8), node("little", zone="a", cpu=3)])
    api.create_all(broker(f"low-{n}", "little", **SLOW) for n in range(2))
    enforce(per_zone(2, preempt=True))
    cpus = {"large": 7, "small": 2}
    victims = {name: evict_for(api, urgent(name, requests={"cpu": cpus[name]})) for name in order}

    api.delete("Pod", victims["small"])
    assert wait_for_bind(api, "small") == "little"
    api.delete("Pod", victims["large"])

    assert wait_for_bind(api, "large") == "big"
    assert len(evictions(proxy)) == 2


def test_two_preemptors_keep_their_holds_through_a_handover(api, proxy, enforce):
    api.create_all([node("a1", zone="a"), node("a2", zone="a")])
    api.create_all(broker(f"low-{n}", f"a{n}", **SLOW) for n in (1, 2))
    extender = enforce(per_zone(2, preempt=True), flags=[TAKE_LEASE])
    victims = {name: evict_for(api, urgent(name)) for name in ("older", "younger")}

    extender.scheduler.kill()
    extender.stop()
    api.delete("Pod", victims["younger"])
    extender.restart().wait_ready()

    def waits():
        return {each["pod"]: each["victims"] for each in extender.status()["holds"]}

    expected = {"default/older": [f"default/{victims['older']}"], "default/younger": []}
    wait_until(lambda: waits() == expected)
    api.create(broker("rival"))
    extender.scheduler.restart()
    wait_for_bind(api, "younger")
    api.delete("Pod", victims["older"])
    wait_for_bind(api, "older")
    assert len(evictions(proxy)) == 2


def test_a_restarted_extender_evicts_when_the_budget_goes_without_being_called(api, enforce):
    api.create_all([node("a"), broker("guarded", "a", labels={"app": "db"})])
    api.set_ready("guarded")
    budget(api, "db", {"app": "db"}, allowed=0)
    extender = enforce(EVICTING_CAP, flags=[TAKE_LEASE])
    api.create(urgent())
    wait_for_refusal(api, "urgent")

    extender.stop()
    extender.restart().wait_ready()
    wait_for_note(extender, "urgent", "Nobody is evicted")
    api.delete("PodDisruptionBudget", "db")

    assert wait_for_bind(api, "urgent") == "a"


def test_a_webhook_sees_the_trial_as_a_dry_run(api, proxy, enforce):
    api.create_all([node("a"), broker("low", "a")])
    enforce(EVICTING_CAP)
    rule = {"apiGroups": [""], "resources": ["pods/eviction"], "operations": ["CREATE"]}
    trials = [{"name": "real", "expression": "!request.dryRun"}]

    with hanging_webhook(api, rule, seconds=1, on_failure="Fail", matchConditions=trials):
        api.create(urgent())

        assert wait_until(lambda: evictions(proxy)), "the trial got past the webhook"


def test_a_slow_eviction_delays_no_other(api, proxy, enforce):
    api.create_all([node("a"), node("b"), broker("on-a", "a"), broker("on-b", "b")])
    enforce(EVICTING_CAP)

    with proxy.hold(*EVICTION, when=lambda request: request.name == "on-a") as slow:
        api.create(urgent("first", nodeSelector={"kubernetes.io/hostname": "a"}))
        wait_until(lambda: slow.hits)
        api.create(urgent("second"))

        assert wait_for_bind(api, "second") == "b"
    assert wait_for_bind(api, "first") == "a"
    wait_until(lambda: "kube-extender/evicting" not in str(api.list("Pod")), "the plans to go")


def test_a_pod_that_another_scheduler_puts_back_is_evicted_once(api, proxy, enforce):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web-uid"}

    def replica(name):
        manifest = broker(name, "a", scheduler="another", **SLOW)
        manifest["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        return manifest

    api.create_all([node("a"), replica("web-1")])
    extender = enforce(EVICTING_CAP)
    assert evict_for(api, urgent("first")) == "web-1"

    api.create(replica("web-2"))
    api.delete("Pod", "web-1")
    extender.restart().wait_ready()  # which cuts the hold short, and forgets the eviction

    for_good = "would put the victim's replacement in its way again"
    wait_until(lambda: extender.log_lines(for_good), timeout=60)
    assert evictions(proxy) == ["web-1"]


def test_a_pod_whose_preemption_was_turned_down_lands_when_the_rule_relents(api, enforce):
    api.create_all([node("a", zone="a", cpu=2), node("full", zone="a", cpu=1)])
    api.create_all([pod("low", node="a", requests={"cpu": 2}), urgent("occupant", node="full")])
    extender = enforce(per_zone(1))
    api.create(urgent(requests={"cpu": 2}))
    [event, *_] = wait_until(lambda: api.list("Event", fields="reason=RuleRefused"))
    assert "rule zones" in event["message"]

    # It leaves the rule's match, which kube-scheduler takes no notice of.
    api.patch("Pod", "occupant", {"metadata": {"labels": {"role": None}}})

    assert wait_for_bind(api, "urgent") == "a"
    assert not api.get("Pod", "urgent")["status"].get("containerStatuses")
    assert not extender.log_lines("Failed to wake")


def test_a_stateful_pod_gets_its_zone_back_although_another_waits(sandbox, api, enforce):
    api.create_all([volumes.storage_class("provisioned"), *(node(z, zone=z) for z in "abc")])
    sandbox.start_controller_manager([*volumes.CONTROLLERS, "statefulset"])
    extender = enforce(per_zone(1))
    db = workload("StatefulSet", "db", 3, labels={"role": "broker"}, claim_class="provisioned")
    db["spec"]["template"]["spec"] |= SLOW
    with volumes.provisioner(api):
        api.create(db)
        wait_until(lambda: len(placements(api)) == 3, timeout=60)
        api.create(broker("fourth"))
        wait_for_refusal(api, "fourth", "rule zones")
        zone = api.node_of("db-0")

        api.patch("Pod", "db-0", {"metadata": {"finalizers": ["example.com/slow"]}})
        api.delete("Pod", "db-0")
        api.set_finished("db-0")
        wait_until(lambda: [each["kind"] for each in extender.status()["holds"]] == ["return"])
        assert extender.feasible(api.get("Pod", "fourth"), "abc") == []
        old = api.patch("Pod", "db-0", {"metadata": {"finalizers": None}})["metadata"]["uid"]

        def is_back():
            return [p for p in api.list("Pod", fields=f"spec.nodeName={zone}") if old not in str(p)]

        assert [each["metadata"]["name"] for each in wait_until(is_back)] == ["db-0"]


def test_placeholders_are_withdrawn_at_a_shutdown_with_a_lease(api, enforce):
    api.create_all([node("a"), broker("occupant", "a"), broker("waiting")])
    extender = enforce(ONE_PER_NODE[0] | {"scaleUp": True}, flags=[TAKE_LEASE])
    wait_until(lambda: extender.status()["placeholders"])

    assert extender.stop() == 0

    assert not api.list("Pod", labels="kube-extender/placeholder")


def test_room_is_not_made_again_for_a_pod_that_cannot_be_bound(api, proxy, enforce):
    api.create(node("a"))
    extender = enforce(EVICTING_CAP)

    with proxy.fail("create", "pods/binding", 403):
        api.create(urgent())
        extender.wait_for_log("Failed to bind pod")
        api.create(broker("low", "a"))

        wait_for_note(extender, "urgent", "has refused its Binding")
    assert not proxy.requests(*EVICTION)
