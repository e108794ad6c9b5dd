"""A simulation's counts are those that a cluster with the real controllers then gives.

Each workload has an extended resource of its own, and constraints that only its own pods use up, so
its count does not depend on which of two equal nodes a pod goes to.
"""

import random
import subprocess
from collections import Counter

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support.sandbox import Sandbox
from tests.support.workloads import (
    HOST,
    ZONE,
    answer_of,
    local_volume,
    save,
    save_policy,
    storage_class,
    workload,
)

CONTROLLERS = (
    "deployment",
    "replicaset",
    "statefulset",
    "daemonset",
    "job",
    "persistentvolume-binder",
)
DUMPED = "nodes,namespaces,priorityclasses,pods,pv,pvc,storageclasses,replicasets"
KINDS = "Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "Job", "StatefulSet"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NODES, OLD, NEW = 9, 6, 18
LOST = "zone-0"
RULES = [
    {
        "name": "cap",
        "plugin": "GroupCap",
        "match": {"podSelector": {"matchLabels": {"capped": "yes"}}},
        "args": {"max": 1, "topologyKey": ZONE, "groupBy": ["app"]},
    }
]


def make_node(rng, index):
    taints = [
        {"key": key, "effect": effect}
        for key, effect in (("gpu", "NoSchedule"), ("spot", "PreferNoSchedule"))
        if rng.random() < 0.3
    ]
    return node(
        f"node-{index}",
        zone=f"zone-{index % 3}",
        labels={"disk": rng.choice(["ssd", "ssd", "hdd"]), "generation": str(rng.randint(1, 4))},
        resources={f"example.com/w{n}": rng.randint(0, 3) for n in range(OLD + NEW)},
        taints=taints,
        unschedulable=index == NODES - 1,
    )


def make_workload(rng, index):
    """The workload, after the storage that it needs."""
    name, kind = f"w{index}", KINDS[index % len(KINDS)]
    options, affinity, storage = {}, {}, []
    if rng.random() < 0.5:
        options["tolerations"] = [{"key": "gpu", "operator": "Exists"}]
    if rng.random() < 0.3:
        options["nodeSelector"] = {"disk": "ssd"}
    if rng.random() < 0.3:
        newer = {"key": "generation", "operator": rng.choice(["Gt", "NotIn"]), "values": ["1"]}
        affinity["nodeAffinity"] = {
            REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [newer]}]}
        }
    for field, app, key in ("podAntiAffinity", name, HOST), ("podAffinity", "anchor", ZONE):
        if rng.random() < 0.25:
            term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}
            affinity[field] = {REQUIRED: [term]}
    if index % len(KINDS) == 1:
        hosts = [f"node-{rng.randrange(NODES)}" for _ in range(6)]
        storage = [storage_class(name)]
        storage += [local_volume(f"{name}-{n}", name, host) for n, host in enumerate(hosts)]
        options["claim_class"] = name
    elif rng.random() < 0.4:
        options["labels"] = {"capped": "yes"}
    limits = {f"example.com/{name}": 1}
    return [
        *storage,
        workload(kind, name, rng.randint(2, 8), limits=limits, affinity=affinity, **options),
    ]


def settle(api, manifests):
    """Wait until each controller has all its pods, and each of those is placed or refused."""

    def wanted(manifest):
        stored = api.get(manifest["kind"], manifest["metadata"]["name"])
        if stored["kind"] == "DaemonSet":
            known = stored["status"].get("observedGeneration")
            return stored["status"]["desiredNumberScheduled"] if known else None
        return stored["spec"].get("replicas", stored["spec"].get("parallelism"))

    def settled():
        pods = api.list("Pod", labels="app!=anchor")
        decided = Counter(
            each["metadata"]["labels"]["app"]
            for each in pods
            for condition in each["status"].get("conditions", ())
            if condition["status"] == "True" or condition.get("reason") == "Unschedulable"
        )
        workloads = (each for each in manifests if each["kind"] in KINDS)
        return all(decided[each["metadata"]["name"]] == wanted(each) for each in workloads) and pods

    return wait_until(settled, "every pod to be tried", timeout=120, interval=0.3)


def try_for_real(rng, old, new, dump):
    """Dump the cluster, lose a zone, and add workloads. Returns the pods that came of that."""
    with Sandbox() as sandbox:
        api = sandbox.api
        api.create_all([make_node(rng, index) for index in range(NODES)])
        api.create(pod("anchor", node="node-1", labels={"app": "anchor"}))
        api.create_all([each for each in old + new if each["kind"] not in KINDS])
        sandbox.start_controller_manager(CONTROLLERS)
        wait_until(
            lambda: {v["status"]["phase"] for v in api.list("PersistentVolume")} == {"Available"}
        )
        sandbox.start_scheduler(sandbox.start_extender(policy=RULES))
        api.create_all([each for each in old if each["kind"] in KINDS])
        before = settle(api, old)
        kubectl = [sandbox.kubectl, "--kubeconfig", sandbox.kubeconfig]
        kubectl += ["--cache-dir", sandbox.directory / "kubectl"]
        dump.write_bytes(subprocess.check_output([*kubectl, "get", DUMPED, "-A", "-o", "yaml"]))

        lost = {each["metadata"]["name"] for each in api.list("Node", labels=f"{ZONE}={LOST}")}
        for name in lost:
            api.delete("Node", name)
        for each in before:
            if each["spec"].get("nodeName") in lost:
                api.patch("Pod", each["metadata"]["name"], {"metadata": {"finalizers": []}})
                api.delete("Pod", each["metadata"]["name"])
        api.create_all([each for each in new if each["kind"] in KINDS])
        stayed = {each["metadata"]["uid"] for each in before if each["spec"].get("nodeName")}
        return [each for each in settle(api, old + new) if each["metadata"]["uid"] not in stayed]


@pytest.mark.parametrize("seed", [1, 2])
def test_a_simulation_counts_what_a_real_cluster_then_does(seed, tmp_path):
    rng = random.Random(seed)
    # A DaemonSet's pending pods would wait for a collector of lost nodes' pods, so those are new.
    made = [each for index in range(OLD + NEW) for each in make_workload(rng, index)]
    old = [m for m in made if m["kind"] in KINDS[:3] and int(m["metadata"]["name"][1:]) < OLD]
    new = [each for each in made if each not in old]
    dump = tmp_path / "dump.yaml"
    real = Counter(
        (each["metadata"]["labels"]["app"], "nodeName" in each["spec"])
        for each in try_for_real(rng, old, new, dump)
    )

    answer = answer_of(
        save_policy(tmp_path / "policy.yaml", RULES),
        *("--snapshot", dump, "--without-nodes", f"{ZONE}={LOST}"),
        *("--add", save(tmp_path / "new.yaml", [each for each in new if each["kind"] in KINDS])),
    )
    simulated = Counter()
    for each in answer["workloads"]:
        simulated.update(
            {(each["name"], True): each["placed"], (each["name"], False): each["pending"]}
        )
    assert +simulated == real
    stops = [stop for each in answer["workloads"] for stop in each["stops"]]
    causes = {reason["rule"] or reason["filter"] for stop in stops for reason in stop["reasons"]}
    assert causes >= {
        "cap",
        "NodeResourcesFit",
        "NodeAffinity",
        "InterPodAffinity",
        "VolumeBinding",
    }
