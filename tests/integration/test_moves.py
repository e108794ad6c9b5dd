"""`move: true` and `repair: true`, with the real controllers."""

import json
from collections import Counter

import pytest

from extender.sandbox import node, pod, wait_until
from extender.sandbox._device_plugin import DevicePlugin, gpu_node
from tests.support import volumes
from tests.support.cluster import ROOM_RULES
from tests.support.gpus import LEDGER, gpu_pod, limits
from tests.support.kubelets import Kubelets, is_ready
from tests.support.replicas import REPLICA_RULES, TAKE_LEASE
from tests.support.scenes import placements, wait_for_bind, wait_for_note, wait_for_refusal
from tests.support.workloads import workload

HOST = "kubernetes.io/hostname"
CONTROLLERS = ["deployment", "replicaset", "statefulset", "disruption", *volumes.CONTROLLERS]
GOVERNED = {"governed": "yes"}
WEB = {"podSelector": {"matchLabels": {"app": "web"}}}
CAP = {"name": "cap", "plugin": "GroupCap", "match": WEB, "args": {"max": 1}}
# Labelling the nodes tightens it over the pods that run there.
REPAIR = CAP | {"repair": True, "match": WEB | {"nodeSelector": {"matchLabels": GOVERNED}}}
FIT = {"name": "fit", "plugin": "ResourceFit", "move": True}


@pytest.fixture(autouse=True)
def kubelets(sandbox, api):
    manager = sandbox.start_controller_manager(CONTROLLERS)
    with Kubelets(api) as kubelets:
        yield kubelets
    manager.kill()


def ready(api, app="web"):
    pods = api.list("Pod", labels=f"app={app}")
    staying = [each for each in pods if "deletionTimestamp" not in each["metadata"]]
    return Counter(each["spec"]["nodeName"] for each in staying if is_ready(each))


def deploy(api, name, replicas, kind="Deployment", **options):
    api.create(workload(kind, name, replicas, **options))
    wait_until(lambda: ready(api, name).total() == replicas, f"{name} to be Ready", timeout=60)


def govern(api, *names):
    for name in names:
        api.patch("Node", name, {"metadata": {"labels": GOVERNED}})


def evictions(proxy):
    sent = proxy.requests("create", "pods/eviction")
    return [each.name for each in sent if not json.loads(each.body)["deleteOptions"]["dryRun"]]


def events(api, reason):
    return [each["message"] for each in api.list("Event", fields=f"reason={reason}")]


def fewest_ready(lists, app="web"):
    return min(
        sum(is_ready(p) and p["metadata"]["labels"].get("app") == app for p in pods)
        for pods in lists
    )


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_five_replicas_on_two_nodes_come_into_line_with_a_cap_of_one(
    api, proxy, enforce, kubelets, kind
):
    api.create_all([node("a"), node("b")])
    extender = enforce(REPAIR)
    deploy(api, "web", 5, kind)
    spec = {"selector": WEB["podSelector"], "maxUnavailable": 1}
    api.create({"kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec})
    govern(api, "a", "b")
    extender.wait_for_log("Considered repair", "nowhere to go")
    assert not proxy.requests("create", "pods/eviction")
    kubelets.seen.clear()

    api.create_all(node(name, labels=GOVERNED) for name in "cde")

    wait_until(lambda: ready(api) == dict.fromkeys("abcde", 1), timeout=90)
    wait_until(lambda: extender.metric("extender_moves_total", rule="cap", result="completed") == 3)
    assert len(evictions(proxy)) == 3
    assert fewest_ready(kubelets.seen) == 4
    assert extender.status()["holds"] == extender.status()["moves"] == []


def test_a_successor_that_never_becomes_ready_costs_its_workload_one_pod(
    api, proxy, enforce, kubelets
):
    api.create(node("a"))
    extender = enforce(REPAIR, flags=["--move-timeout=3s", TAKE_LEASE])
    deploy(api, "web", 3)
    kubelets.starts = lambda pod: False
    api.create_all(node(name, labels=GOVERNED) for name in "bc")
    govern(api, "a")

    [message] = wait_until(lambda: events(api, "MoveFailed"), timeout=60)

    assert "did not become Ready" in message
    kubelets.starts = lambda pod: True
    wait_until(lambda: ready(api).total() == 3)
    extender.stop()
    extender.restart().wait_ready()
    extender.wait_for_log("Considered repair", "has failed in the last hour")
    assert [each["workload"] for each in extender.status()["failedMoves"]] == [
        "Deployment default/web"
    ]
    assert len(evictions(proxy)) == 1


def test_a_large_pod_gets_its_node_although_the_binder_dies_and_rivals_come(api, proxy, enforce):
    api.create_all([node("a", cpu=4), node("b", cpu=4)])
    extender = enforce(FIT, flags=[TAKE_LEASE])
    slow = {"requests": {"cpu": 2}, "terminationGracePeriodSeconds": 600}
    deploy(api, "web", 2, "StatefulSet", **slow)
    assert ready(api) == {"a": 1, "b": 1}
    api.create(pod("large", requests={"cpu": 4}))
    [mover] = wait_until(lambda: evictions(proxy), timeout=60)
    source = api.node_of(mover)
    [destination] = {"a", "b"} - {source}

    extender.kill()
    for name in "a", "b":
        api.create(pod(f"rival-{name}", requests={"cpu": 2}, nodeSelector={HOST: name}))
    api.delete("Pod", mover)
    extender.restart()

    assert wait_for_bind(api, "large") == source
    wait_until(lambda: ready(api) == {destination: 2}, timeout=60)
    assert not {"rival-a", "rival-b"} & placements(api).keys()
    assert evictions(proxy) == [mover]


def test_a_place_is_held_while_the_successor_does_not_exist(api, proxy, enforce):
    api.create_all([node("a", cpu=4), node("b", cpu=4)])
    extender = enforce(FIT)
    deploy(api, "web", 2, "StatefulSet", requests={"cpu": 2}, terminationGracePeriodSeconds=600)
    api.create(pod("large", requests={"cpu": 4}))
    [mover] = wait_until(lambda: evictions(proxy), timeout=60)
    [other] = {"a", "b"} - {api.node_of(mover)}
    assert extender.explain(mover)["notes"] == [
        f"It is being moved to {other}, to make room for default/large under rule fit."
    ]

    api.create(pod("rival", requests={"cpu": 1}))

    wait_for_refusal(api, "rival", "kube-extender")
    wait_until(lambda: any("to make room for default/large" in m for m in events(api, "Moving")))
    api.delete("Pod", mover)
    wait_for_bind(api, "large")


def test_two_half_used_cards_become_one_full_card_and_one_free(sandbox, api, proxy):
    nodes = {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]}
    token = sandbox.create_user("gpu-mover", [*ROOM_RULES, *REPLICA_RULES, nodes])
    api.create(gpu_node("a", 2))
    rule = {"name": "gpu", "plugin": "GPUShare", "move": True}
    extender = sandbox.start_extender(policy=[rule], kubeconfig=proxy.kubeconfig(token))
    ignored = {
        "name": "NodeResourcesFit",
        "args": {"ignoredResources": ["nvidia.com/gpumem-percentage"]},
    }
    profile = {"schedulerName": "extender-scheduler", "pluginConfig": [ignored]}
    sandbox.start_scheduler(extender, config={"profiles": [profile]})

    def cards():
        pods = api.list("Pod", fields="spec.nodeName=a")
        return sorted(
            Counter(p["metadata"]["annotations"][LEDGER].split(",")[0] for p in pods).values()
        )

    with DevicePlugin(api):
        deploy(api, "web", 1, limits=limits(percent=50))
        api.create(gpu_pod("filler", percent=50))
        wait_for_bind(api, "filler")
        api.patch("Deployment", "web", {"spec": {"replicas": 2}})
        wait_until(lambda: ready(api).total() == 2)
        api.delete("Pod", "filler")
        assert cards() == [1, 1]

        api.create(gpu_pod("whole", percent=100))

        wait_for_bind(api, "whole")
        wait_until(lambda: ready(api).total() == 2)
    assert cards() == [1, 2]
    assert len(evictions(proxy)) == 1


def revisions(api):
    return Counter(
        each["spec"]["containers"][0]["image"] for each in api.list("Pod") if is_ready(each)
    )


def roll_out(api, image="web:2"):
    template = api.get("Deployment", "web")["spec"]["template"]
    template["spec"]["containers"][0]["image"] = image
    api.patch("Deployment", "web", {"spec": {"template": template}})


def test_a_deployment_that_fills_its_cap_finishes_its_rollout(api, proxy, enforce, kubelets):
    api.create_all(node(name) for name in "abc")
    enforce(CAP | {"move": True})
    deploy(api, "web", 3)
    kubelets.seen.clear()

    roll_out(api)

    wait_until(lambda: revisions(api) == {"web:2": 3} and len(api.list("Pod")) == 3, timeout=120)
    assert len(evictions(proxy)) == 3
    assert fewest_ready(kubelets.seen) == 2


def test_without_the_field_the_cap_wins_and_an_event_names_the_cause(api, proxy, enforce):
    api.create_all(node(name) for name in "abc")
    enforce(CAP)
    deploy(api, "web", 3)

    roll_out(api)

    wait_until(lambda: any("rollout is stuck" in each for each in events(api, "MakingRoom")))
    assert not proxy.requests("create", "pods/eviction")


def test_a_pod_whose_controller_is_gone_is_not_moved(api, proxy, enforce):
    api.create_all([node("a", cpu=4), node("b", cpu=4)])
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "gone", "uid": "gone"}
    for name in "ab":
        orphan = pod(f"on-{name}", node=name, requests={"cpu": 2})
        orphan["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        api.create(orphan)
    extender = enforce(FIT)

    api.create(pod("large", requests={"cpu": 4}))

    wait_for_note(extender, "large", "the pod's controller is gone")
    assert not proxy.requests("create", "pods/eviction")


def test_a_rollout_heeds_a_pause_and_min_ready_seconds(api, proxy, enforce):
    """The old and the new pod cannot share a node either, so kube-scheduler offers none."""
    api.create_all(node(name, cpu=8) for name in "ab")
    extender = enforce(CAP | {"move": True})
    deploy(api, "web", 2, requests={"cpu": 5})
    strategy = {"rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}}
    api.patch("Deployment", "web", {"spec": {"strategy": strategy, "minReadySeconds": 300}})

    with proxy.hold("get", "replicasets"):
        roll_out(api)
        wait_until(lambda: len(api.list("Pod")) == 4)
        api.patch("Deployment", "web", {"spec": {"paused": True}})
    extender.wait_for_log("Considered making room", "the rollout is paused")
    assert not evictions(proxy)

    api.patch("Deployment", "web", {"spec": {"paused": False}})
    wait_until(lambda: len(extender.log_lines("Planned moves")) == 2, timeout=60)
    asked = len(proxy.requests("get", "deployments"))
    wait_until(lambda: len(proxy.requests("get", "deployments")) >= asked + 2, "two more tries")
    assert len(evictions(proxy)) == 1


@pytest.mark.parametrize("is_undone_first", [False, True])
def test_a_rollout_that_failed_does_not_block_its_fix(api, enforce, kubelets, is_undone_first):
    api.create_all(node(name) for name in "ab")
    extender = enforce(CAP | {"move": True})
    deploy(api, "web", 2)
    [image] = revisions(api)
    kubelets.starts = lambda pod: pod["spec"]["containers"][0]["image"] != "web:2"
    roll_out(api)
    wait_until(lambda: "web:2" in str(api.list("Pod", fields="spec.nodeName!=")), timeout=60)
    if is_undone_first:  # so that the failure is on record, and only Ready pods are in the way
        [failed] = (each for each in api.list("Pod") if "web:2" in str(each["spec"]))
        api.patch("Node", failed["spec"]["nodeName"], {"spec": {"unschedulable": True}})
        api.create(node("c"))
        wait_until(lambda: revisions(api) == {image: 2})
        roll_out(api, image)
        extender.wait_for_log("Failed to move pod")

    roll_out(api, "web:3")

    wait_until(lambda: revisions(api) == {"web:3": 2}, timeout=120)
