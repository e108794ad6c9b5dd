"""The chart places real pods under the policy, and says why when it does not."""

import json
import sys

from e2e.tools import ARTIFACTS, ROOT, create, get, kubectl, run, wait
from e2e.workloads import name_of, node_of, scheduling_message

# As in docs/simulate.md.
SNAPSHOT_KINDS = (
    "nodes,pods,namespaces,priorityclasses,runtimeclasses,limitranges,pdb,pv,pvc,"
    "storageclasses,csinodes,csidrivers,csistoragecapacities,quota,hpa,deploy,sts,ds,jobs"
)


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


def test_urgent_pod_gets_room_under_a_cap_by_evicting_one_that_no_budget_protects(
    release, workloads
):
    shop = workloads.namespace
    protected, spare = (workloads.pod(name, rule="urgent-first") for name in ("protected", "spare"))
    protected["metadata"]["labels"]["budget"] = "strict"
    kubectl("create", "priorityclass", shop, "--value=1000")
    kubectl("create", "pdb", "strict", "--selector=budget=strict", "--min-available=1", "-n", shop)
    create(spare, protected)
    workloads.settle(running=2)

    create(workloads.pod("urgent", rule="urgent-first", priorityClassName=shop))

    wait(lambda: "urgent" in map(name_of, workloads.bound()), "the urgent pod to be bound")
    workloads.settle(running=2)
    assert sorted(map(name_of, workloads.pods())) == ["protected", "urgent"]
    wait(lambda: "urgent-first" in kubectl("events", "--for=pod/spare", "-n", shop), "the Event")


def test_rule_goes_from_a_file_through_simulate_audit_and_enforce_and_back_out(
    release, workloads, tmp_path
):
    """The steps of docs/rollout.md, with the file that it prints."""
    file, name = ROOT / "examples/rules/brokers.yaml", "schedulingrule/brokers-per-node"
    enforced, added = tmp_path / "enforced.yaml", tmp_path / "added.json"
    enforced.write_text(file.read_text().replace("mode: audit", "mode: enforce"))
    brokers = [workloads.pod(f"broker-{n}") for n in range(8)]
    for each in brokers:
        each["metadata"]["labels"]["role"] = "broker"

    def apply(path):
        kubectl("apply", "-f", path)
        kubectl("wait", "--for=condition=Ready", name, "--timeout=2m")

    def mode_in_force(replica):
        rules = json.loads(replica.exec("extender", "status", "-o", "json"))["rules"]
        return {rule["name"]: rule["mode"] for rule in rules}.get("brokers-per-node")

    create(brokers[0])
    workloads.settle(running=1)
    snapshot = ARTIFACTS / "snapshot.yaml"
    snapshot.write_text(kubectl("get", SNAPSHOT_KINDS, "-A", "-o", "yaml"))
    added.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": brokers[1:]}))
    simulate = sys.executable, "-m", "extender", "simulate", enforced, "--snapshot", snapshot
    result = json.loads(run(*simulate, "--add", added, "-o", "json"))
    assert (result["placed"], result["pending"]) == (3, 4)  # two on each of two workers

    leader = release.leader()
    try:
        apply(file)
        wait(lambda: mode_in_force(leader) == "audit", "the leader to follow")
        create(*brokers[1:5])
        workloads.settle(running=5)
        assert "would have refused" in leader.exec("extender", "status").lower()

        apply(enforced)
        wait(lambda: mode_in_force(leader) == "enforce", "the leader to follow")
        create(*brokers[5:])
        wait(
            lambda: any(
                "rule brokers-per-node:" in scheduling_message(p) for p in workloads.pending()
            ),
            "a broker to be refused",
        )
    finally:
        kubectl("delete", name, "--ignore-not-found")
    workloads.settle(running=8)


def test_new_rule_with_repair_moves_the_one_replica_in_excess(release, workloads):
    shop = workloads.namespace
    nodes = get("nodes", "--selector=!node-role.kubernetes.io/control-plane")["items"]
    crowded, empty = map(name_of, nodes)
    kubectl("cordon", empty)
    try:
        workloads.deploy(2)
        assert workloads.settle(running=2) == [2]
    finally:
        kubectl("uncordon", empty)
    before = set(map(name_of, workloads.pods()))
    match = {"podSelector": {"matchLabels": {"group": shop}}}
    spec = {"plugin": "GroupCap", "match": match, "args": {"max": 1}, "repair": True}
    rule = {"apiVersion": "kube-extender.dev/v1", "kind": "SchedulingRule"}

    def events(reason):
        return get("events", "-n", shop, f"--field-selector=reason={reason}")["items"]

    create(rule | {"metadata": {"name": shop}, "spec": spec})
    try:
        [moved] = wait(lambda: events("Moved"), "the successor to be Ready")
        assert workloads.settle(running=2) == [1, 1]
    finally:
        kubectl("delete", "schedulingrule", shop)

    places = {name_of(pod): node_of(pod) for pod in workloads.pods()}
    [stayed], [left] = before & places.keys(), before - places.keys()
    assert places == {stayed: crowded, moved["involvedObject"]["name"]: empty}
    assert moved["message"] == f"Took over from {shop}/{left} on {crowded} under rule {shop}"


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
