"""An autoscaler that removes nodes strands no pod, and the marks that stop it are taken back."""

from extender._manifests import SCHEDULER_NAME
from extender._model import marks
from extender.sandbox import node, pod, wait_until
from tests.support.commands import error_of, output_of
from tests.support.consolidation import KEEP, scale_down
from tests.support.replicas import LEASE, TAKE_LEASE
from tests.support.scenes import ONE_PER_NODE, broker, pods_per_node, wait_for_bind
from tests.support.volumes import ZONE, claim, mounting, volume
from tests.support.workloads import workload


def marked(api):
    notes = {p["metadata"]["name"]: p["metadata"].get("annotations", {}) for p in api.list("Pod")}
    return {name for name, annotations in notes.items() if annotations.get(KEEP) == "false"}


def test_every_replica_outlives_a_scale_down_and_spare_nodes_still_go(sandbox, api, enforce):
    api.create_all(node(name) for name in "abcde")
    sandbox.start_controller_manager()
    enforce(*ONE_PER_NODE)
    api.create(workload("Deployment", "brokers", 3, labels={"role": "broker"}))
    api.create(workload("Deployment", "web", 3))
    wait_until(lambda: sum(pods_per_node(api).values()) == 6 and len(marked(api)) == 3)

    assert len(scale_down(api)) == 2

    wait_until(lambda: sum(pods_per_node(api).values()) == 6)
    assert scale_down(api) == []
    assert list(pods_per_node(api, "app=brokers").values()) == [1, 1, 1]
    assert all(name.startswith("brokers") for name in marked(api))

    api.patch("Deployment", "brokers", {"spec": {"replicas": 1}})

    wait_until(lambda: not marked(api))
    assert len(scale_down(api)) == 2
    wait_until(lambda: sum(pods_per_node(api).values()) == 4)


def test_a_pod_is_protected_from_the_moment_it_is_bound(api, enforce):
    api.create_all([node("a"), node("b"), node("c"), broker("old", "a")])
    api.create(broker("willing", "b", annotations={KEEP: "true"}))
    enforce(*ONE_PER_NODE)

    api.create_all([broker("new"), pod("unrelated")])

    for name in "new", "unrelated":
        wait_for_bind(api, name)
    new = api.get("Pod", "new")["metadata"]
    assert new["annotations"] == marks.to_add({})
    assert KEEP not in str(new["managedFields"])  # so it came with the Binding, not with a patch
    wait_until(lambda: marked(api) == {"old", "new"})


def test_a_pod_whose_volume_can_follow_it_to_a_place_is_not_protected(api, enforce):
    api.create_all(node(name, zone=name[0]) for name in ("x1", "x2", "x3", "y1", "y2"))
    api.create(broker("in-the-way", "x3", scheduler="default-scheduler"))
    api.create(pod("large", node="x2", requests={"cpu": 5}, volumes=mounting("another")))
    for name, home in ("near", "x1"), ("far", "y1"):
        bound = claim(name, "static", **{"pv.kubernetes.io/bind-completed": "yes"})
        bound["spec"]["volumeName"] = name
        api.create_all([bound, volume(name, ZONE, home[0])])
        api.create(broker(name, home, volumes=mounting(name), annotations=marks.to_add({})))
    api.create(broker("neighbour", "y2", annotations={KEEP: "true"}, nodeSelector={ZONE: "y"}))

    enforce(*ONE_PER_NODE)

    wait_until(lambda: marked(api) == {"far"})


def test_a_restart_needs_no_call_to_protect_pods_or_to_stop(sandbox, api, replica):
    api.create_all([node("a"), node("b"), node("c"), broker("first", "a")])
    api.create(broker("pinned", "b", annotations={KEEP: "false"}))
    scheduler = sandbox.start_scheduler(extender := replica(TAKE_LEASE, policy=[]))
    api.create(pod("unrelated"))
    wait_for_bind(api, "unrelated")
    wait_until(lambda: SCHEDULER_NAME in str(api.get("Lease", LEASE)["metadata"]["annotations"]))
    scheduler.kill()
    extender.stop()

    extender = replica(TAKE_LEASE, policy=ONE_PER_NODE)
    wait_until(lambda: marked(api) == {"first", "pinned"})
    extender.stop()

    replica(TAKE_LEASE, policy=[])
    wait_until(lambda: marks.OURS not in str([p["metadata"] for p in api.list("Pod")]))
    assert marked(api) == {"pinned"}


def test_unprotect_removes_our_marks_and_no_others(sandbox, api):
    authors = {KEEP: "false"}
    api.create_all(
        [
            pod("ours", node="a", annotations=marks.to_add({})),
            pod("both", node="a", annotations=authors | marks.to_add(authors)),
            pod("theirs", node="a", annotations=authors),
        ]
    )
    rights = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
    reader = sandbox.write_kubeconfig(user=sandbox.create_user("pod-lister", rights))
    assert "2 kept theirs" in error_of("unprotect", "--kubeconfig", reader)

    assert "from 2 pods" in output_of("unprotect", "--kubeconfig", sandbox.kubeconfig)

    left = {p["metadata"]["name"]: p["metadata"].get("annotations") for p in api.list("Pod")}
    assert left == {"ours": None, "both": authors, "theirs": authors}
