"""Draining nodes, and a Deployment's rollout and eviction under a zone cap."""

import subprocess
from collections import Counter

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support.scenes import BROKERS, broker, placements, refused_pods, wait_for_status

ZONE = "topology.kubernetes.io/zone"
DRAINING = "kube-extender: node is draining"
SPOT = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}


def one_per_zone(**args):
    args = {"max": 1, "topologyKey": ZONE, **args}
    return [{"name": "one-per-zone", "plugin": "GroupCap", "match": BROKERS, "args": args}]


def test_draining_node_is_refused_unless_its_marker_is_tolerated(api, serve):
    held = node("deleted")
    held["metadata"]["finalizers"] = ["example.com/hold"]
    api.create_all([node("a"), node("cordoned", unschedulable=True), node("spot", taints=[SPOT])])
    api.create(held)
    api.delete("Node", "deleted")
    names = ["a", "cordoned", "deleted", "spot"]
    extender = serve()

    answer = extender.filter(api.create(pod("web")), names)
    assert answer["NodeNames"] == ["a"]
    assert answer["FailedAndUnresolvableNodes"] == dict.fromkeys(names[1:], DRAINING)

    tolerant = api.create(pod("tolerant", tolerations=[SPOT | {"operator": "Exists"}]))
    assert extender.feasible(tolerant, names) == ["a", "spot"]


def test_pod_and_its_replacement_are_counted_once_before_and_after_the_node_goes(api, serve):
    api.create_all([node("a", cpu=8), node("b", cpu=4), pod("old", node="a", requests={"cpu": 2})])
    extender = serve()

    def assert_counted_once():
        status = extender.status()
        assert (status["nodes"], status["pods"]) == (1, 1)
        assert status["resources"]["cpu"] == {"allocatable": 4000, "requests": 2000, "limits": 0}
        assert extender.metric("extender_cache_size", type="pods") == 1
        requested = extender.metric("extender_resource_requested", resource="cpu")
        assert requested / extender.metric("extender_resource_allocatable", resource="cpu") == 0.5

    api.patch("Node", "a", {"spec": {"unschedulable": True}})
    wait_for_status(extender, draining=[{"node": "a", "pods": 1}], drainingNodes=1, pods=0)
    assert extender.bind(api.create(pod("new", requests={"cpu": 2})), "b") is None
    assert_counted_once()

    api.delete("Node", "a")
    wait_for_status(extender, drainingNodes=0)
    assert_counted_once()

    api.delete("Pod", "old")
    wait_for_status(extender, orphans=[])
    assert_counted_once()


@pytest.fixture
def deploy(sandbox, api, serve):
    """Runs two brokers as a Deployment, on two zones of two nodes each."""

    def start(policy, *, surge, unavailable):
        api.create_all(node(f"{zone}{i}", zone=zone) for zone in "xy" for i in (1, 2))
        sandbox.start_scheduler(serve(policy=policy))
        sandbox.start_controller_manager()
        template = broker("", labels={"version": "1"})
        rolling = {"maxSurge": surge, "maxUnavailable": unavailable}
        spec = {
            "replicas": 2,
            "selector": {"matchLabels": {"role": "broker"}},
            "strategy": {"rollingUpdate": rolling},
            "template": template | {"metadata": {"labels": template["metadata"]["labels"]}},
        }
        api.create({"kind": "Deployment", "metadata": {"name": "brokers"}, "spec": spec})
        run_until_only(api, "1")

    return start


def roll_out(api, version):
    labels = {"metadata": {"labels": {"version": version}}}
    api.patch("Deployment", "brokers", {"spec": {"template": labels}})


def zones(api, labels=""):
    return Counter(name[0] for name in placements(api, labels).values())


def run_until_only(api, version):
    """Play the kubelet until each zone runs just this version. Returns the fullest a zone got."""
    fullest = 0

    def step():
        nonlocal fullest
        pods = api.list("Pod")
        bound = [item for item in pods if "nodeName" in item["spec"]]
        fullest = max(fullest, *Counter(p["spec"]["nodeName"][0] for p in bound).values(), 0)
        starting = [item for item in bound if item["status"]["phase"] == "Pending"]
        for item in starting:
            api.set_ready(item["metadata"]["name"])
        versions = [item["metadata"]["labels"]["version"] for item in pods]
        return versions == [version] * 2 and len(bound) == 2 and not starting

    wait_until(step, f"version {version} to run")
    assert zones(api) == {"x": 1, "y": 1}
    return fullest


def test_surge_cannot_start_under_a_full_cap_until_a_pod_may_be_unavailable(api, deploy):
    deploy(one_per_zone(), surge=1, unavailable=0)

    roll_out(api, "2")
    wait_until(lambda: refused_pods(api), "the surge pod to be refused")
    assert not zones(api, "version=2")

    strategy = {"rollingUpdate": {"maxUnavailable": 1}}
    api.patch("Deployment", "brokers", {"spec": {"strategy": strategy}})
    assert run_until_only(api, "2") == 1


def test_surge_has_room_when_each_revision_is_its_own_group(api, deploy):
    deploy(one_per_zone(groupBy=["pod-template-hash"]), surge=1, unavailable=0)
    roll_out(api, "2")
    assert run_until_only(api, "2") == 2


def test_evicted_pod_is_replaced_in_its_zone_once_it_has_terminated(sandbox, api, deploy):
    deploy(one_per_zone(), surge=0, unavailable=1)
    [(evicted, drained)] = [(p, n) for p, n in placements(api).items() if n.startswith("x")]

    kubectl = [sandbox.kubectl, "--kubeconfig", sandbox.kubeconfig]
    drain = ["drain", drained, "--grace-period=3600", f"--cache-dir={sandbox.directory}/kubectl"]
    with subprocess.Popen([*kubectl, *drain]) as draining:
        try:
            wait_until(lambda: refused_pods(api), "the replacement to be refused")
            assert placements(api)[evicted] == drained
        finally:
            api.delete("Pod", evicted)
    assert draining.returncode == 0
    wait_until(lambda: zones(api) == {"x": 1, "y": 1}, "the replacement")


def test_a_cordon_frees_no_place_in_the_zone_but_a_mark_for_removal_does(sandbox, api, serve):
    api.create_all([node("x1", zone="x"), node("x2", zone="x"), broker("occupant", "x1")])
    sandbox.start_scheduler(extender := serve(policy=one_per_zone()))
    waiting = api.create(broker("waiting"))
    wait_until(lambda: refused_pods(api))

    for cordoned in True, False:
        api.patch("Node", "x1", {"spec": {"unschedulable": cordoned}})
        wait_for_status(extender, drainingNodes=int(cordoned))
        assert "the group is at its cap" in extender.bind(waiting, "x2")

    api.patch("Node", "x1", {"spec": {"taints": [SPOT]}})
    assert wait_until(lambda: api.node_of("waiting")) == "x2"
