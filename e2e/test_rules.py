"""The chart places real pods under the policy, and says why when it does not."""

import json

from e2e.tools import ROOT, create, get, kubectl, wait
from e2e.workloads import name_of, node_of


def test_deployment_runs_under_a_cap_and_the_refusal_is_explained(release, workloads):
    workloads.deploy(5, rule="two-per-node")
    assert workloads.settle(running=4, refused=1, by="two-per-node") == [2, 2]

    [name] = map(name_of, workloads.pending())
    key = f"{workloads.namespace}/{name}"
    wait(
        lambda: "RuleRefused" in kubectl("describe", "pod", name, "-n", workloads.namespace),
        "the Event with the figures",
    )
    described = kubectl("describe", "pod", name, "-n", workloads.namespace)
    assert "2 kube-extender rule two-per-node:" in described
    assert f'"Refused pod" pod="{key}"' in release.leader().logs()
    assert "two-per-node" in release.exec("extender", "explain", key)

    def refusing_nodes(replica):
        nodes = json.loads(replica.exec("extender", "explain", key, "-o", "json"))["nodes"]
        return {n["node"] for n in nodes if "rule two-per-node:" in (n["reason"] or "")}

    workers = set(map(node_of, workloads.bound()))
    wait(lambda: all(refusing_nodes(r) == workers for r in release.replicas()), "both to agree")


def test_status_reports_the_cluster_and_the_plan(release):
    status = json.loads(release.exec("extender", "status", "-o", "json"))
    assert (status["ready"], status["nodes"]) == (True, 3)
    assert status["binder"]["lease"] == f"{release.namespace}/kube-extender-binder"
    assert "two-per-node" in release.exec("extender", "status")


def test_plugin_file_from_the_values_is_enforced(release, workloads):
    workloads.deploy(3, annotations={"scratch-gib": "60"})
    assert workloads.settle(running=2, refused=1, by="scratch") == [1, 1]


def test_policy_edit_applies_without_rolling_the_pods(release, workloads, tmp_path):
    workloads.deploy(7, rule="two-per-node")
    assert workloads.settle(running=4, refused=3, by="two-per-node") == [2, 2]
    deployment = ("deployment", "kube-extender", "-n", release.namespace)
    generation = get(*deployment)["metadata"]["generation"]

    original, edited = ROOT / "e2e/policy.yaml", tmp_path / "policy.yaml"
    edited.write_text(original.read_text().replace("max: 2", "max: 3", 1))
    release.upgrade(f"--set-file=policy={edited}")
    try:
        assert workloads.settle(running=6, refused=1, by="two-per-node") == [3, 3]
        assert get(*deployment)["metadata"]["generation"] == generation
    finally:
        release.upgrade(f"--set-file=policy={original}")


def test_orphan_is_parked_and_then_adopted(release, workloads):
    replica, node = release.leader(), f"late-{workloads.namespace}"
    fields = f'pod="{workloads.namespace}/early" node="{node}"'
    create(workloads.pod("early", nodeName=node, terminationGracePeriodSeconds=0))
    wait(lambda: f'"Parked orphan pod" {fields}' in replica.logs(), "the pod to be parked")

    # The pod garbage collector gives the node about 40 seconds to appear.
    create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}})
    try:
        wait(lambda: f'"Adopted orphan pod" {fields}' in replica.logs(), "the pod to be adopted")
    finally:
        kubectl("delete", "node", node)


def test_drain_moves_the_leader_and_pods_at_their_cap(release, workloads):
    node = node_of(release.leader().pod())
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    prefer = [{"weight": 100, "preference": term}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": prefer}}
    workloads.deploy(2, rule="two-in-all", affinity=affinity)
    workloads.settle(running=2)
    assert node in map(node_of, workloads.pods())

    try:
        kubectl("drain", node, "--ignore-daemonsets", "--force", "--timeout=4m")
        assert workloads.settle(running=2) == [2]
        assert node not in map(node_of, workloads.pods())
        status = json.loads(release.leader().exec("extender", "status", "-o", "json"))
        assert [entry["node"] for entry in status["draining"]] == [node]
    finally:
        kubectl("uncordon", node)
