"""`scaleUp: true`: the autoscaler adds the nodes that the waiting pods need, and no more."""

import time
from datetime import datetime

from extender._model.filters import REQUIRED
from extender.sandbox import node, pod, wait_until
from tests.support.autoscaler import Autoscaler
from tests.support.replicas import TAKE_LEASE
from tests.support.scenes import (
    BROKERS,
    ONE_PER_NODE,
    broker,
    per_zone,
    placements,
    priority_class,
    wait_for_bind,
    wait_for_note,
    wait_for_refusal,
)
from tests.support.volumes import CONTROLLERS, ZONE, claim, mounting, storage_class, volume

RULE = ONE_PER_NODE[0] | {"scaleUp": True}
KEEP = "cluster-autoscaler.kubernetes.io/safe-to-evict"
# As a --plugin, this shrinks the limits on placeholders to what a test can reach.
ONE_BRIEF_PLACEHOLDER = """
from extender import Plugin
from extender._scheduling.room import scale_up

class Unused(Plugin): ...

scale_up._MAX_PLACEHOLDERS, scale_up.LIFETIME = 1, 8
"""


def placeholders(api):
    return api.list("Pod", labels="kube-extender/placeholder")


def marked(api):
    return [each for each in placeholders(api) if "Unschedulable" in str(each["status"])]


def annotations(api, name):
    return api.get("Pod", name)["metadata"].get("annotations", {})


def test_five_refused_pods_get_five_nodes_and_then_it_stops(api, enforce):
    api.create_all([node("a"), broker("occupant", "a")])
    extender = enforce(RULE)

    with Autoscaler(api) as autoscaler:
        api.create_all(broker(f"broker-{n}") for n in range(5))
        wait_until(lambda: len(placements(api)) == 6, timeout=120)
        wait_until(lambda: not placeholders(api))

    assert len(autoscaler.added) == len(extender.log_lines("Created placeholder")) == 5


def test_a_zone_cap_grows_only_a_group_in_a_free_zone(api, enforce):
    api.create_all([node("a", zone="a"), broker("occupant", "a")])
    enforce(per_zone(1, scaleUp=True))

    with Autoscaler(api, {}, {"zone": "a"}, {"zone": "b"}) as autoscaler:
        api.create_all([broker("first"), broker("second")])
        wait_until(lambda: len(placements(api)) == 2)
        wait_until(lambda: [each for each in marked(api) if "['a', 'b']" in str(each["spec"])])

    [added] = autoscaler.added
    assert api.get("Node", added)["metadata"]["labels"][ZONE] == "b"


def test_nodes_come_in_the_zones_that_the_pods_own_spread_allows(api, enforce):
    api.create_all([node("a", zone="a"), node("b", zone="b"), broker("in-a", "a")])
    enforce(RULE)
    spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = BROKERS["podSelector"]

    with Autoscaler(api, {"zone": "a"}, {"zone": "b"}) as autoscaler:
        api.create_all(broker(f"new-{n}", topologySpreadConstraints=[spread]) for n in range(3))
        wait_until(lambda: len(placements(api)) == 4, timeout=120)

    zones = [api.get("Node", name)["metadata"]["labels"][ZONE] for name in autoscaler.added]
    assert zones == ["a", "b"]


def test_each_pod_gets_a_node_in_the_zone_of_its_own_volume(sandbox, api, enforce):
    sandbox.start_controller_manager(CONTROLLERS)
    for zone in "a", "b":
        api.create({"kind": "Namespace", "metadata": {"name": f"team-{zone}"}})
        api.create_all([node(zone, zone=zone), broker(f"in-{zone}", zone)])
        api.create(volume(zone, ZONE, zone))
        data = claim("data", "static")
        data["metadata"]["namespace"], data["spec"]["volumeName"] = f"team-{zone}", zone
        api.create(data)
        api.create(broker(f"of-{zone}", namespace=f"team-{zone}", volumes=mounting("data")))
    enforce(RULE)

    with Autoscaler(api, {"zone": "c"}, {"zone": "b"}, {"zone": "a"}) as autoscaler:
        wait_until(lambda: len(placements(api)) == 4, timeout=120)

    assert len(autoscaler.added) == 2


def test_no_node_is_asked_for_where_the_pods_volume_cannot_be_made(api, enforce):
    only_a = [{"matchLabelExpressions": [{"key": ZONE, "values": ["a"]}]}]
    api.create_all([node("a", zone="a"), node("b", zone="b"), broker("occupant", "a")])
    api.create_all([storage_class("in-a") | {"allowedTopologies": only_a}, claim("data", "in-a")])
    enforce(RULE)

    with Autoscaler(api, {"zone": "b"}, {"zone": "a"}) as autoscaler:
        api.create(broker("waiting", volumes=mounting("data")))
        [added] = wait_until(lambda: autoscaler.added)

    assert api.get("Node", added)["metadata"]["labels"][ZONE] == "a"


def test_no_node_is_asked_for_where_none_would_help(api, enforce):
    api.create_all([node("a", zone="a"), broker("occupant", "a")])
    limits = {"name": "limits", "plugin": "LimitsOvercommit", "args": {"ratios": {"cpu": 1}}}
    extender = enforce(per_zone(1, scaleUp=True), limits | {"scaleUp": True})

    api.create(pod("too-large", requests={"cpu": 1}, limits={"cpu": 9999}))
    api.create(broker("tied-to-zone", nodeSelector={ZONE: "a"}))
    beside = {"topologyKey": ZONE, "labelSelector": BROKERS["podSelector"]}
    api.create(broker("tied-to-pod", affinity={"podAffinity": {REQUIRED: [beside]}}))

    for name in "too-large", "tied-to-zone", "tied-to-pod":
        wait_for_note(extender, name, "a new one would not take it either")
    assert not placeholders(api)


def test_a_placeholder_is_harmless_and_goes_with_its_pod(api, enforce):
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.create({"kind": "Namespace", "metadata": {"name": "ops", "labels": restricted}})
    api.create_all([node("a", labels={"pool": "x"}), broker("occupant", "a")])
    extender = enforce(RULE, flags=["--placeholder-namespace=ops"])
    wishes = {"nodeSelector": {"pool": "x"}, "tolerations": [{"key": "k", "operator": "Exists"}]}

    api.create_all(broker(name, requests={"cpu": "250m"}, **wishes) for name in ("one", "two"))

    [placeholder] = wait_until(lambda: marked(api))
    metadata, spec = placeholder["metadata"], placeholder["spec"]
    assert (metadata["namespace"], list(metadata["labels"])) == (
        "ops",
        ["kube-extender/placeholder"],
    )
    assert spec["schedulingGates"]
    assert spec["containers"][0]["resources"]["requests"] == {"cpu": "250m"}
    assert (spec["nodeSelector"], spec["tolerations"][0]) == (
        {"pool": "x"},
        wishes["tolerations"][0],
    )
    wait_until(lambda: extender.metric("extender_placeholders") == 1)

    extender.kill()
    api.delete_all("Pod")
    extender.restart()
    wait_until(lambda: not placeholders(api))


def test_no_second_node_is_asked_for_while_the_first_is_unused(api, enforce):
    api.create_all([node("a"), broker("occupant", "a")])
    extender = enforce(RULE)
    booting = {"taints": [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]}
    api.create_all([broker("first"), broker("second")])
    [placeholder] = wait_until(lambda: marked(api))
    api.create(node("unrelated", taints=[{"key": "gpu", "effect": "NoSchedule"}]))

    api.create(node("new", **booting))

    wait_for_note(extender, "second", "until the new node new is used")
    wait_until(lambda: not placeholders(api))
    api.patch("Node", "new", {"spec": {"taints": None}})
    [renewed] = wait_until(lambda: marked(api))
    assert renewed["metadata"]["uid"] != placeholder["metadata"]["uid"]
    assert len(placements(api)) == 2


def test_a_new_node_that_other_pods_have_filled_is_not_waited_for(api, enforce):
    api.create_all([node("a"), broker("occupant", "a"), node("new", cpu=8)])
    api.create(pod("unrelated", node="new", requests={"cpu": 7}))
    enforce(RULE)

    with Autoscaler(api) as autoscaler:
        api.create(broker("waiting", requests={"cpu": 2}))

        assert [wait_for_bind(api, "waiting")] == autoscaler.added


def test_a_node_that_never_comes_does_not_keep_others_from_asking(api, enforce, tmp_path):
    (limits := tmp_path / "limits.py").write_text(ONE_BRIEF_PLACEHOLDER)
    for pool in "full", "growing":
        api.create_all([node(pool, labels={"pool": pool}), broker(f"in-{pool}", pool)])
    extender = enforce(RULE, flags=[f"--plugin={limits}"])

    with Autoscaler(api, {"labels": {"pool": "growing"}}) as autoscaler:
        api.create(broker("first", nodeSelector={"pool": "full"}))
        wait_until(lambda: marked(api))
        api.create(broker("second", nodeSelector={"pool": "growing"}))

        wait_until(lambda: "second" in placements(api), timeout=60)

    assert len(autoscaler.added) == 1
    assert "no node has come" in extender.wait_for_log("Deleted placeholder")
    wait_until(lambda: [each["spec"]["nodeSelector"] for each in marked(api)] == [{"pool": "full"}])


def test_a_new_node_is_noticed_although_its_hostname_is_not_new(api, enforce):
    api.create_all([node("a"), broker("occupant", "a"), broker("waiting")])
    extender = enforce(RULE)
    [placeholder] = wait_until(lambda: marked(api))
    created = datetime.fromisoformat(placeholder["metadata"]["creationTimestamp"])
    wait_until(lambda: time.time() >= created.timestamp() + 1)
    booting = [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]

    api.create(node("new", labels={"kubernetes.io/hostname": "a"}, taints=booting))

    assert "a node has registered" in extender.wait_for_log("Deleted placeholder")


def test_the_karpenter_form_only_prefers_a_new_hostname(api, enforce):
    api.create_all([node("a"), broker("occupant", "a"), broker("waiting")])
    extender = enforce(RULE, flags=["--placeholder-form=karpenter", "--no-scale-down-protection"])

    [placeholder] = wait_until(lambda: marked(api))

    assert list(placeholder["spec"]["affinity"]["nodeAffinity"]) == [
        "preferredDuringSchedulingIgnoredDuringExecution"
    ]
    assert extender.stop() == 0
    assert not placeholders(api)
    assert KEEP not in annotations(api, "occupant")


def test_one_node_is_bought_that_is_large_enough_for_the_headroom(api, enforce):
    api.create(node("a", memory="4Gi"))
    args = {"headroom": {"memory": "25%"}}
    enforce({"name": "fit", "plugin": "ResourceFit", "args": args, "scaleUp": True})
    sizes = [{"memory": size} for size in ("4Gi", "4600Mi", "5Gi", "64Gi")]

    with Autoscaler(api, *sizes, returns_after=30) as autoscaler:
        api.create(pod("large", requests={"memory": "3500Mi"}))

        assert [bought := wait_for_bind(api, "large")] == autoscaler.added
        assert api.get("Node", bought)["status"]["allocatable"]["memory"] == "5Gi"


def test_no_pod_costs_more_than_three_nodes_even_across_a_failover(api, enforce):
    api.create_all([node("a"), broker("occupant", "a"), broker("waiting")])
    extender = enforce(RULE, flags=[TAKE_LEASE])
    never_ready = {"taints": [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]}

    for n in range(3):
        wait_until(lambda: marked(api), timeout=90)
        api.create(node(f"new-{n}", **never_ready))
        wait_until(lambda: not placeholders(api))
        if n == 1:
            extender.kill()
        api.delete("Node", f"new-{n}")
        if n == 1:
            extender.restart()

    wait_for_note(extender, "waiting", "3 have come in vain")
    assert not placeholders(api)


def test_the_autoscalers_cutoff_goes_by_the_pods_own_priority(api, enforce):
    api.create_all([node("a"), broker("occupant", "a"), priority_class("spare", -100)])
    enforce(RULE)

    with Autoscaler(api) as autoscaler:
        api.create(broker("expendable", priorityClassName="spare"))
        [placeholder] = wait_until(lambda: marked(api))
        api.create(broker("ordinary"))

        assert [wait_for_bind(api, "ordinary")] == autoscaler.added
    assert placeholder["spec"]["priority"] == -100


def test_a_pod_refused_on_a_sample_gets_no_node_if_another_would_take_it(api, enforce):
    names = [f"n{n}" for n in range(250)]
    api.create_all(node(name) for name in names)
    api.create_all(broker(f"in-{name}", name) for name in names if name != "n99")
    extender = enforce(RULE, config={"percentageOfNodesToScore": 1})

    api.create(broker("waiting"))

    assert wait_for_bind(api, "waiting") == "n99"
    assert extender.log_lines("Refused pod")  # a hint or kube-scheduler's own retry may then win
    assert not extender.log_lines("Created placeholder")


def test_only_its_own_placeholders_are_removed_also_those_of_the_first_release(sandbox, api):
    def left_behind(name, label, **annotations):
        labels, gates = {"kube-extender/placeholder": label}, [{"name": "x"}]
        return pod(name, labels=labels, annotations=annotations, schedulingGates=gates)

    lease = {"kube-extender/placeholder-lease": "default/other-binder"}
    api.create_all(
        [left_behind("released", "true"), left_behind("theirs", "other-binder", **lease)]
    )
    api.create_all([node("a"), broker("occupant", "a"), broker("waiting")])
    default_lease = {"EXTENDER_NO_BINDER_LEASE": "false"}
    sandbox.start_scheduler(sandbox.start_extender(policy=[RULE], env=default_lease))

    [own] = wait_until(lambda: marked(api))

    assert own["metadata"]["labels"] == {"kube-extender/placeholder": "kube-extender-binder"}
    assert {each["metadata"]["name"] for each in placeholders(api)} == {
        own["metadata"]["name"],
        "theirs",
    }


def test_without_the_right_it_says_so(sandbox, api, serve):
    api.create_all([node("a"), broker("occupant", "a"), broker("waiting")])
    sandbox.start_scheduler(extender := serve(policy=[RULE]))

    wait_for_refusal(api, "waiting")

    wait_for_note(extender, "waiting", "grant the RBAC verb 'create' on the resource 'pods'")
    assert extender.metric("extender_missing_rights", verb="create", resource="pods") == 1
