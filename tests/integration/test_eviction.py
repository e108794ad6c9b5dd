"""`preempt: true`: room is made by eviction, and never in vain."""

import json

import pytest

from extender._model.filters import HOSTNAME, REQUIRED
from extender.sandbox import node, pod, wait_until
from tests.support.commands import output_of, words
from tests.support.replicas import TAKE_LEASE
from tests.support.scenes import (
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
from tests.support.volumes import ZONE

RULE = per_zone(2, preempt=True)
SLOW = {"terminationGracePeriodSeconds": 600}
EVICTION = ("create", "pods/eviction")


@pytest.fixture(autouse=True)
def zone(api):
    api.create_all([priority_class("mid", 10), priority_class("high", 100)])
    api.create_all([node("a1", zone="a"), node("a2", zone="a")])


def urgent(name="urgent", **options):
    return broker(name, priorityClassName="high", **options)


def running(api, *manifests):
    for each in manifests:
        api.set_ready(api.create(each)["metadata"]["name"])


def evictions(proxy):
    real = [
        r for r in proxy.requests(*EVICTION) if not json.loads(r.body)["deleteOptions"]["dryRun"]
    ]
    return [request.name for request in real]


def test_the_pod_that_no_budget_protects_is_evicted(sandbox, api, proxy, enforce):
    running(api, broker("spare", "a2"), broker("guarded", "a1", labels={"app": "db"}))
    spec = {"selector": {"matchLabels": {"app": "db"}}, "minAvailable": 1}
    api.create({"kind": "PodDisruptionBudget", "metadata": {"name": "db"}, "spec": spec})
    sandbox.start_controller_manager(["disruption"])
    extender = enforce(RULE)

    api.create(urgent(nodeSelector={"kubernetes.io/hostname": "a1"}))

    assert wait_for_bind(api, "urgent") == "a1"
    assert placements(api).keys() == {"guarded", "urgent"}
    assert [request.name for request in proxy.requests(*EVICTION)] == ["spare"] * 2, "dry first"
    assert extender.metric("extender_evictions_total", rule="zones") == 1
    for name, reason in ("spare", "Preempted"), ("urgent", "Preempting"):
        wait_until(
            lambda f=f"involvedObject.name={name},reason={reason}": api.list("Event", fields=f)
        )


def test_the_victim_has_the_lowest_priority_in_any_zone(api, enforce):
    api.create(node("b1", zone="b"))
    api.create_all(broker(f"mid-{n}", n[:2], priorityClassName="mid") for n in ("a1", "a2", "b1"))
    api.create_all([broker("low", "b1"), pod("bystander", node="a1")])
    enforce(RULE)

    api.create(urgent())

    assert wait_for_bind(api, "urgent") == "b1"
    assert placements(api).keys() == {"mid-a1", "mid-a2", "mid-b1", "bystander", "urgent"}


def test_nobody_is_evicted_who_may_not_be(api, proxy, enforce):
    api.create(priority_class("exempt", 1, **{"kube-extender/exempt": "true"}))
    api.create(priority_class("polite", 1000) | {"preemptionPolicy": "Never"})
    running(api, urgent("equal", node="a1"), broker("exempt", "a2", priorityClassName="exempt"))
    running(api, broker("guarded", "a1", labels={"app": "db"}))
    budget(api, "db", {"app": "db"}, allowed=0)
    extender = enforce(per_zone(3, preempt=True))

    api.create_all([urgent(), broker("polite", priorityClassName="polite")])

    wait_for_refusal(api, "urgent", "rule zones")
    wait_for_note(extender, "urgent", "no pod of lower priority may go")
    wait_for_note(extender, "polite", "its preemptionPolicy is Never")
    assert not proxy.requests(*EVICTION)


def test_nobody_is_evicted_for_a_pod_that_could_not_land(api, proxy, enforce):
    api.create_all([broker("low", "a1", labels={"app": "cache"}), urgent("equal", node="a2")])
    near = {
        "labelSelector": {"matchLabels": {"app": "cache"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [near]}}
    other = {"name": "none", "plugin": "GroupCap", "args": {"max": 0}}
    extender = enforce(RULE, other | {"match": {"podSelector": {"matchLabels": {"x": "y"}}}})

    api.create_all([urgent("needs-victim", affinity=affinity), urgent("barred", labels={"x": "y"})])

    for name in "needs-victim", "barred":
        wait_for_note(extender, name, "Nobody is evicted")
    assert not proxy.requests(*EVICTION)


def test_the_room_is_kept_through_a_failover_and_nobody_else_is_evicted(api, proxy, enforce):
    api.create_all([broker("one", "a1", **SLOW), broker("other", "a2", **SLOW)])
    extender = enforce(RULE, flags=[TAKE_LEASE])
    api.create(urgent())
    [victim] = wait_until(lambda: terminating(api))
    explained = words(output_of("explain", "default/urgent", "--server", extender.url))
    assert f"It waits for default/{victim}." in explained

    extender.scheduler.kill()
    extender.restart().wait_ready()
    rival = api.create(broker("replacement"))
    assert extender.feasible(api.get("Pod", "urgent"), ["a1", "a2"]) == []
    assert extender.preempt(api.get("Pod", "urgent"), {"a1": [], "a2": []}) == {}
    api.delete("Pod", victim)

    wait_until(lambda: "rule zones" in extender.bind(rival, "a1"), timeout=60)
    extender.scheduler.restart()
    wait_for_bind(api, "urgent")
    assert evictions(proxy) == [victim]


def test_a_stuck_victim_delays_only_its_own_preemptor(api, proxy, enforce):
    api.create_all([broker("stuck", "a1", **SLOW), broker("quick", "a2", priorityClassName="mid")])
    enforce(RULE)
    api.create(urgent("first"))
    wait_until(lambda: terminating(api))

    api.create(urgent("second"))

    wait_for_bind(api, "second")
    assert api.node_of("first") is None
    api.delete("Pod", "stuck")
    wait_for_bind(api, "first")
    assert evictions(proxy) == ["stuck", "quick"]


def test_others_cannot_use_up_the_node_meanwhile(api, enforce):
    api.create_all([broker("slow", "a1", **SLOW), urgent("equal", node="a2")])
    on_a1 = {"nodeSelector": {"kubernetes.io/hostname": "a1"}, "requests": {"cpu": 6}}
    enforce(RULE)
    api.create(urgent(**on_a1))
    wait_until(lambda: terminating(api))

    api.create(pod("large", **on_a1))

    wait_for_refusal(api, "large", "the room is held")
    api.delete("Pod", "slow")
    assert wait_for_bind(api, "urgent") == "a1"


def test_a_refused_dry_run_evicts_nobody_under_that_plan(api, proxy, enforce):
    api.create_all([broker("vetoed", "a1"), broker("dearer", "a2", priorityClassName="mid")])
    proxy.fail(*EVICTION, 429, when=lambda request: request.name == "vetoed")
    enforce(RULE)

    api.create(urgent())

    wait_for_bind(api, "urgent")
    assert evictions(proxy) == ["dearer"]


def test_a_refused_eviction_is_told_only_to_the_pod_that_it_was_for(api, proxy, enforce):
    api.create_all([broker(n, f"a{n[-1]}", priorityClassName="mid") for n in ("mid-1", "mid-2")])
    proxy.fail(*EVICTION, 403)
    extender = enforce(RULE)
    api.create(urgent())
    wait_for_note(extender, "urgent", "pods/eviction")

    api.create(broker("lowly"))

    wait_for_note(extender, "lowly", "no pod of lower priority may go")
    assert not extender.log_lines("default/lowly", "pods/eviction")


def test_a_forged_annotation_holds_nothing(api, enforce):
    equal = api.create(urgent("equal", node="a1"))
    record = {
        "node": "a1",
        "victims": [equal["metadata"]["uid"]],
        "deadline": "2999-01-01T00:00:00Z",
    }
    gated = {"schedulingGates": [{"name": "example.com/wait"}]}
    api.create(
        broker("forger", annotations={"kube-extender/evicting": json.dumps(record)}, **gated)
    )
    api.create(broker("garbler", annotations={"kube-extender/evicting": "{"}, **gated))
    extender = enforce(RULE)

    api.create(broker("honest"))

    wait_for_bind(api, "honest")
    assert not extender.log_lines("Held place")


def test_without_the_right_it_says_so_and_goes_on(sandbox, api, proxy, enforce):
    api.create_all([broker("one", "a1"), broker("other", "a2")])
    proxy.fail(*EVICTION, 403)
    extender = enforce(RULE)

    api.create_all([urgent(), pod("unrelated")])

    wait_for_note(
        extender, "urgent", "grant the RBAC verb 'create' on the resource 'pods/eviction'"
    )
    wait_for_bind(api, "unrelated")
    assert len(placements(api)) == 3


def test_a_budget_that_frees_later_leads_to_a_new_offer_and_then_an_eviction(api, enforce):
    running(api, *(broker(f"db-{n}", f"a{n}", labels={"app": "db"}) for n in (1, 2)))
    budget(api, "db", {"app": "db"}, allowed=0)
    extender = enforce(RULE)
    api.create(urgent())
    wait_for_note(extender, "urgent", "Nobody is evicted")
    wait_until(lambda: extender.status()["waiting"][0]["ageSeconds"] > 5)

    status = {"disruptionsAllowed": 1, "desiredHealthy": 1}
    api.patch("PodDisruptionBudget", "db", {"status": status}, subresource="status")

    wait_for_bind(api, "urgent")
    assert len(placements(api)) == 2


def test_nobody_is_evicted_for_room_that_a_lagging_watch_hides(api, proxy, enforce):
    api.create_all([broker("gone", "a1", priorityClassName="mid"), broker("low", "a2")])
    extender = enforce(RULE)

    with proxy.hold(*EVICTION) as dry_run:
        api.create(urgent())
        wait_until(lambda: dry_run.hits)
        lag = proxy.hold_events("pods")
        api.delete("Pod", "gone")
    with lag:
        wait_for_note(extender, "urgent", "copy of the cluster is behind")

    wait_for_bind(api, "urgent")
    assert evictions(proxy) == []


TWINS = {"labelSelector": {"matchLabels": {"app": "twin"}}}
REPELLED = {"affinity": {"podAntiAffinity": {REQUIRED: [TWINS | {"topologyKey": ZONE}]}}}
SPREAD = TWINS | {"topologyKey": HOSTNAME, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
SERVER = {"name": "main", "image": "server", "ports": [{"containerPort": 80, "hostPort": 80}]}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(REPELLED, {}, id="the other's anti-affinity"),
        pytest.param({}, REPELLED, id="its own anti-affinity"),
        pytest.param(*[{"topologySpreadConstraints": [SPREAD]}] * 2, id="spread"),
        pytest.param(*[{"containers": [SERVER]}] * 2, id="host port"),
    ],
)
def test_preemptors_that_exclude_each_other_evict_in_different_places(
    api, proxy, enforce, first, second
):
    api.delete("Node", "a2")
    api.create(node("b1", zone="b"))
    api.create_all(broker(f"low-{n}", "a1", **SLOW) for n in range(2))
    api.create_all(broker(f"mid-{n}", "b1", priorityClassName="mid") for n in range(2))
    enforce(RULE)
    api.create(urgent("first", labels={"app": "twin"}, **first))
    [victim] = wait_until(lambda: terminating(api))

    api.create(urgent("second", labels={"app": "twin"}, **second))

    wait_until(lambda: len(evictions(proxy)) == 2)
    assert evictions(proxy)[1].startswith("mid")
    assert wait_for_bind(api, "second") == "b1"
    api.delete("Pod", victim)
    assert wait_for_bind(api, "first") == "a1"


def test_a_long_run_of_refused_dry_runs_does_not_hide_the_pod_that_may_go(api, proxy, enforce):
    running(api, *(broker(f"db-{n}", "a1", labels={"app": "db"}) for n in range(8)))
    running(api, broker("dearer", "a2", priorityClassName="mid"))
    for name in "one", "two":  # the Eviction API refuses any pod that has two budgets
        budget(api, name, {"app": "db"}, allowed=1)
    enforce(per_zone(9, preempt=True))

    api.create(urgent())

    wait_for_bind(api, "urgent")
    assert evictions(proxy) == ["dearer"]


def test_a_budget_that_always_allows_it_does_not_protect_an_unready_pod(
    sandbox, api, proxy, enforce
):
    running(api, broker("healthy", "a1", labels={"app": "db"}))
    running(api, broker("dearer", "a2", priorityClassName="mid"))
    api.create(broker("crashing", "a1", labels={"app": "db"}))
    api.patch("Pod", "crashing", {"status": {"phase": "Running"}}, subresource="status")
    spec = {"selector": {"matchLabels": {"app": "db"}}, "minAvailable": 2}
    spec["unhealthyPodEvictionPolicy"] = "AlwaysAllow"
    api.create({"kind": "PodDisruptionBudget", "metadata": {"name": "db"}, "spec": spec})
    sandbox.start_controller_manager(["disruption"])
    enforce(per_zone(3, preempt=True))

    api.create(urgent())

    wait_for_bind(api, "urgent")
    assert evictions(proxy) == ["crashing"]
