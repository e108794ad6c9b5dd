"""A pod whose volume or device is settled before its bind is not then refused there."""

import os
from collections import Counter

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support import volumes
from tests.support.commands import output_of, words
from tests.support.replicas import TAKE_LEASE
from tests.support.scenes import (
    NOT_READY,
    ONE_PER_NODE,
    broker,
    per_zone,
    placements,
    priority_class,
    wait_for_bind,
    wait_for_refusal,
)
from tests.support.volumes import ZONE, claim, mounting, provision, provisioner, selected_node

FIT = {"name": "fit", "plugin": "ResourceFit"}
RUNS = int(os.environ.get("EXTENDER_BURST_RUNS", "1"))


@pytest.fixture
def storage(sandbox, api):
    static = volumes.storage_class("static", "kubernetes.io/no-provisioner")
    api.create_all([volumes.storage_class("provisioned"), static])
    sandbox.start_controller_manager(volumes.CONTROLLERS)


def stateful(api, name, storage="provisioned", **options):
    api.create(claim(name, storage))
    return broker(name, volumes=mounting(name), **options)


def held(extender):
    return {(each["pod"], each["node"], each["kind"]) for each in extender.status()["holds"]}


@pytest.mark.parametrize("kind", ["provisioned", "static", "ephemeral"])
def test_two_pods_that_arrive_together_get_a_zone_each(api, storage, enforce, kind):
    # kube-scheduler would rather put both on the large nodes.
    api.create_all([node("a1", zone="a", cpu=99), node("a2", zone="a", cpu=99)])
    api.create(node("b1", zone="b", cpu=2))
    api.create_all(volumes.volume(f"{zone}-{n}", ZONE, zone) for zone in "ab" for n in range(2))
    for name in "first", "second":
        if kind == "ephemeral":
            api.create(broker(name, volumes=volumes.ephemeral(), requests={"cpu": 1}))
        else:
            api.create(stateful(api, name, kind, requests={"cpu": 1}))

    with provisioner(api):
        extender = enforce(per_zone(1, weight=0), FIT)
        zones = {wait_for_bind(api, name)[0] for name in ("first", "second")}

    assert zones == {"a", "b"}
    assert not extender.log_lines("Refused bind")


@pytest.mark.parametrize("run", range(RUNS))
def test_thirty_pods_for_exactly_thirty_slots_all_land(api, storage, enforce, run):
    api.create_all(node(f"{zone}{n}", zone=zone) for zone in "abc" for n in range(3))
    pods = [stateful(api, f"broker-{n}") for n in range(30)]
    extender = enforce(per_zone(10, weight=0), FIT)

    with provisioner(api):
        api.create_all(pods)
        wait_until(lambda: len(placements(api)) == 30, timeout=120, interval=0.3)

    assert Counter(name[0] for name in placements(api).values()) == dict.fromkeys("abc", 10)
    assert not extender.log_lines("Refused bind")


def test_a_place_is_held_through_slow_provisioning_and_a_restart(api, storage, enforce):
    api.create(node("a", zone="a"))
    extender = enforce(per_zone(1))
    api.create(stateful(api, "slow"))
    wait_until(lambda: selected_node(api, "slow"))

    extender.restart().wait_ready()
    api.create(broker("rival"))

    wait_for_refusal(api, "rival", "rule zones")
    assert held(extender) == {("default/slow", "a", "claim")}
    assert extender.metric("extender_holds", kind="claim") == 1
    assert extender.status()["pods"] == 0
    explained = words(output_of("explain", "default/slow", "--server", extender.url))
    assert explained.startswith("default/slow is pending until its volume or device is ready.")
    provision(api)
    assert wait_for_bind(api, "slow") == "a"


def test_a_choice_that_is_withdrawn_frees_the_place(api, storage, enforce):
    api.create(node("a", zone="a"))
    extender = enforce(per_zone(1))
    api.create(stateful(api, "failing"))
    wait_until(lambda: selected_node(api, "failing"))
    api.create(broker("rival"))
    wait_for_refusal(api, "rival", "rule zones")

    extender.scheduler.kill()  # or it would choose again
    withdrawal = {"metadata": {"annotations": {volumes.SELECTED: None}}}
    api.patch("PersistentVolumeClaim", "failing", withdrawal)

    wait_until(lambda: extender.feasible(api.get("Pod", "rival"), ["a"]))


def test_a_bind_cannot_take_a_place_that_an_undecided_pod_may_get(sandbox, api, room_token):
    api.create_all([node("a"), node("b"), node("c")])
    kubeconfig = sandbox.write_kubeconfig(user=room_token)
    extender = sandbox.start_extender(
        "--sync-timeout=1s", policy=ONE_PER_NODE, kubeconfig=kubeconfig
    )
    early, unrelated = api.create_all([broker("early"), pod("unrelated")])
    undecided, second = (api.create(stateful(api, name)) for name in ("undecided", "second"))
    assert extender.feasible(early, "abc") == ["a", "b", "c"]
    assert extender.feasible(undecided, "ab") == ["a", "b"]

    assert extender.bind(unrelated, "a") is None
    assert "another pod's volume" in extender.bind(early, "a")
    assert extender.feasible(second, "abc") == []

    api.patch("PersistentVolumeClaim", "undecided", claim("undecided", **{volumes.SELECTED: "b"}))
    wait_until(lambda: extender.bind(early, "a") is None)
    assert extender.feasible(second, "abc") == ["c"]


def test_a_forged_choice_earns_no_place_that_the_pod_could_not_have(api, enforce):
    api.create_all([node("a"), node("tainted", taints=[{"key": "k", "effect": "NoSchedule"}])])
    api.create_all([broker("occupant", "a"), volumes.storage_class("provisioned")])
    for name in "a", "tainted":
        api.create(claim(name, **{volumes.SELECTED: name}))
        api.create(broker(f"for-{name}", volumes=mounting(name)))
    extender = enforce(*ONE_PER_NODE)

    api.create(broker("tolerant", tolerations=[{"operator": "Exists"}]))

    assert wait_for_bind(api, "tolerant") == "tainted"
    assert not extender.log_lines("Held place")


def test_without_the_rights_it_schedules_and_says_what_it_lacks(sandbox, api, storage, serve):
    api.create(node("a", zone="a"))
    sandbox.start_scheduler(extender := serve(policy=[per_zone(1)]))

    with provisioner(api):
        api.create(stateful(api, "db"))
        assert wait_for_bind(api, "db") == "a"

    assert {"verb": "list", "resource": "persistentvolumeclaims"} in extender.status()[
        "missingRights"
    ]


def test_a_device_allocation_holds_its_place(sandbox, api, enforce):
    api.create_all([node("a1", zone="a", cpu=99), node("a2", zone="a", cpu=99)])
    api.create(node("b1", zone="b", cpu=2))
    if sandbox.version < (1, 34):
        assert "resource.k8s.io" not in str(api.request("GET", "/apis"))
        return  # devices cannot be claimed here
    api.create({"kind": "DeviceClass", "metadata": {"name": "fpga"}, "spec": {}})
    for name in "a1", "a2", "b1":
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": "example.com", "nodeName": name, "pool": pool, "devices": [{"name": "d"}]}
        api.create({"kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec})
    for name in "first", "second":
        devices = {"requests": [{"name": "one", "exactly": {"deviceClassName": "fpga"}}]}
        api.create(
            {"kind": "ResourceClaim", "metadata": {"name": name}, "spec": {"devices": devices}}
        )
        claims = [{"name": "fpga", "resourceClaimName": name}]
        api.create(broker(name, resourceClaims=claims, requests={"cpu": 1}))
    try:
        extender = enforce(per_zone(1, weight=0))
        zones = {wait_for_bind(api, name)[0] for name in ("first", "second")}
        assert zones == {"a", "b"}
        assert not extender.log_lines("Refused bind")
    finally:
        for each in api.list("ResourceClaim"):
            api.patch("ResourceClaim", each["metadata"]["name"], {"metadata": {"finalizers": []}})
        for kind in "ResourceClaim", "ResourceSlice", "DeviceClass":
            api.delete_all(kind)


def test_only_the_binder_lets_a_pod_settle_its_volume(sandbox, api, proxy, room_token):
    api.create(node("a"))
    flags = TAKE_LEASE, "--sync-timeout=500ms"
    options = {"policy": ONE_PER_NODE, "kubeconfig": proxy.kubeconfig(room_token)}
    db, plain = api.create_all([stateful(api, "db"), broker("plain")])

    with proxy.fail("*", "leases", 503):
        extender = sandbox.start_extender(*flags, **options)
        extender.wait_for_log('"Listed"', "persistentvolumeclaims")
        wait_until(lambda: extender.filter(db, ["a"])["Error"] == NOT_READY + "the binder Lease")
        assert extender.feasible(plain, ["a"]) == ["a"]

    wait_until(lambda: extender.filter(db, ["a"]).get("NodeNames"))


def test_a_pod_that_loses_its_held_place_may_evict_for_it(api, storage, enforce):
    api.create_all([priority_class("high", 100), node("a", zone="a")])
    enforce(per_zone(1, preempt=True))
    api.create(stateful(api, "urgent", priorityClassName="high"))
    wait_until(lambda: selected_node(api, "urgent"))

    api.create(broker("intruder", "a"))
    provision(api)

    wait_for_bind(api, "urgent")
    assert placements(api) == {"urgent": "a"}


def bind_at_once(api, name):
    """Give the claim a volume in zone a, as a class with Immediate binding does."""
    metadata = api.get("PersistentVolumeClaim", name)["metadata"]
    reference = {key: metadata[key] for key in ("namespace", "name", "uid")}
    api.create(volumes.volume(name, ZONE, "a", claimRef=reference))
    wait_until(lambda: api.get("PersistentVolumeClaim", name)["status"]["phase"] == "Bound")


def test_a_gated_pod_holds_no_place_by_its_volume(api, storage, enforce):
    api.create(node("a", zone="a"))
    api.create(stateful(api, "queued", "static", schedulingGates=[{"name": "example.com/queue"}]))
    bind_at_once(api, "queued")
    enforce(per_zone(1))

    api.create(broker("admitted"))

    assert wait_for_bind(api, "admitted") == "a"


def test_a_new_volume_does_not_put_a_refused_pod_ahead_of_the_line(api, storage, enforce):
    api.create_all([priority_class("high", 100), node("a", zone="a")])
    api.create_all([broker("occupant", "a", priorityClassName="high")])
    api.create_all([stateful(api, "lowly", "static"), broker("urgent", priorityClassName="high")])
    bind_at_once(api, "lowly")
    extender = enforce(per_zone(1))
    for name in "lowly", "urgent":
        wait_for_refusal(api, name, "rule zones")

    extender.scheduler.kill()  # so that the room stays free, as it does during a backoff
    api.delete("Pod", "occupant")

    wait_until(lambda: held(extender) or len(extender.log_lines("Woke pod", "urgent")) > 1)
    assert not held(extender)
