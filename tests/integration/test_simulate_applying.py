"""A simulation ends with the very pods that `kubectl apply` and the real controllers give.

Each workload has a namespace of its own, so what it gets does not depend on which comes first.
"""

import copy
import json
import random
import subprocess
from collections import Counter
from contextlib import suppress

import pytest

from extender._simulation import run
from extender._simulation.kinds import POD
from extender._simulation.snapshot import Snapshot, without_runtime_fields
from extender._simulation.workloads import read_workloads
from extender.sandbox import ApiError, node, wait_until
from tests.support.sandbox import Sandbox
from tests.support.workloads import HOST, manifest, save, workload

KINDS = "Deployment", "StatefulSet", "DaemonSet", "Job", "ReplicaSet", "ReplicationController"
CONTROLLERS = [*(kind.lower() for kind in KINDS), "resourcequota"]
DUMPED = "nodes,namespaces,priorityclasses,runtimeclasses,limitranges,quota,pods,"
DUMPED += ",".join(KINDS)
POLICY = '{"apiVersion": "kube-extender/v1", "kind": "SchedulingPolicy", "rules": []}'
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
REVISIONS = "pod-template-hash", "controller-revision-hash"
CHANGES = "none", "scale", "template", "unscale"
NODES = 4

CLUSTER_WIDE = [
    *(node(f"node-{n}", cpu=99, memory="99Gi", labels={"fast": str(n % 2)}) for n in range(NODES)),
    node("tainted", labels={"fast": "1"}, taints=[{"key": "sandboxed", "effect": "NoSchedule"}]),
    manifest("scheduling.k8s.io/v1", "PriorityClass", "usual", value=5, globalDefault=True),
    manifest("scheduling.k8s.io/v1", "PriorityClass", "meek", value=5, preemptionPolicy="Never"),
    manifest("node.k8s.io/v1", "RuntimeClass", "sandboxed", handler="runsc")
    | {"overhead": {"podFixed": {"cpu": "50m"}}}
    | {"scheduling": {"nodeSelector": {"fast": "1"}, "tolerations": [{"key": "sandboxed"}]}},
]


def within(namespace, each):
    each["metadata"]["namespace"] = namespace
    return each


def make_workload(rng, kind, name, *, may_wait):
    """A rollout does not end while a pod waits, so only a new workload gets what can stop one."""
    made = within(name, workload(kind, name, rng.randint(2, 6), scheduler="default-scheduler"))
    spec = made["spec"]["template"]["spec"]
    container = spec["containers"][0]
    container["resources"] = rng.choice([{}, {"limits": {"cpu": "200m", "memory": "64Mi"}}])
    container["env"] = [{"name": "VERSION", "value": "1"}]
    selector = {"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": HOST}
    keys = [*REVISIONS, "batch.kubernetes.io/controller-uid", "apps.kubernetes.io/pod-index"]
    selector["matchLabelKeys"] = rng.sample(keys, 3)
    sidecar = {"name": "proxy", "image": "proxy", "restartPolicy": "Always"}
    options = {
        "priorityClassName": "meek",
        "initContainers": [sidecar | {"resources": {"limits": {"cpu": "100m"}}}],
        "tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}],
        "topologySpreadConstraints": [
            selector | {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
        ],
    }
    if may_wait:
        options["runtimeClassName"] = "sandboxed"
        options["affinity"] = {"podAntiAffinity": {REQUIRED: [selector]}}
        options["hostNetwork"] = True
    spec |= {field: value for field, value in options.items() if rng.random() < 0.4}
    if "hostNetwork" in spec:
        container["ports"] = [{"containerPort": 8000 + int(name[1:])}]
        container["securityContext"] = {"privileged": True}
    if kind == "Job" and rng.random() < 0.5:
        made["spec"]["completionMode"] = "Indexed"
    if kind == "StatefulSet":
        made["spec"]["ordinals"] = {"start": rng.choice([0, 3])}
    return made


def make_namespace(rng, made, obstacle):
    name = made["metadata"]["name"]
    objects = [manifest("v1", "Namespace", name)]
    if rng.random() < 0.5 or obstacle == "quota":
        limits = {"type": "Container", "default": {"cpu": "300m"}, "defaultRequest": {"cpu": "0.1"}}
        objects += [within(name, manifest("v1", "LimitRange", "usual", spec={"limits": [limits]}))]
    if obstacle == "quota":
        made["spec"]["replicas"] = 6
        hard = rng.choice([{"pods": "2"}, {"requests.cpu": "450m"}, {"limits.cpu": "1"}])
        quota = {"hard": hard, "scopes": ["NotTerminating"]}
        objects += [within(name, manifest("v1", "ResourceQuota", "team", spec=quota))]
    elif obstacle == "security":
        objects[0]["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": "restricted"}
    elif obstacle == "priority":
        made["spec"]["template"]["spec"]["priorityClassName"] = "mistyped"
    return objects


def changed(rng, old, change):
    new = copy.deepcopy(old)
    spec = new["spec"]
    if change == "scale" and new["kind"] != "DaemonSet":
        spec["parallelism" if new["kind"] == "Job" else "replicas"] = rng.choice([1, 7])
    elif change == "template" and new["kind"] != "Job":
        spec["template"]["spec"]["containers"][0]["env"][0]["value"] = "2"
        spec["template"]["spec"].pop("priorityClassName", None)
        if new["kind"] == "StatefulSet":
            spec["updateStrategy"] = {"rollingUpdate": {"partition": rng.choice([0, 1])}}
    elif change == "unscale":
        spec.pop("replicas", None)
    return new


def comparable(pod, older):
    """All but what is random, and what the simulation sets for its own ends."""
    metadata, spec = pod["metadata"], without_runtime_fields(pod["spec"])
    for field in "schedulerName", "terminationGracePeriodSeconds", "hostname", "subdomain":
        spec.pop(field, None)
    [owner] = metadata["ownerReferences"]
    annotations = metadata.get("annotations", {}).items()
    text = json.dumps(
        {
            "placed": bool(spec.pop("nodeName", None)),
            "stayed": metadata["uid"] in older,
            "owner": owner["kind"],
            "labels": metadata["labels"],
            "annotations": {k: v for k, v in annotations if not k.startswith("kube-extender")},
            "spec": {field: value for field, value in spec.items() if value != []},
        },
        sort_keys=True,
    )
    for label in *REVISIONS, "controller-uid":
        text = text.replace(f'"{metadata["labels"].get(label, label)}"', f'"{label}"')
    return text


class RealCluster:
    def __init__(self, sandbox, tmp_path):
        self.sandbox, self.api, self.directory = sandbox, sandbox.api, tmp_path

    def kubectl(self, *arguments):
        flags = "--kubeconfig", self.sandbox.kubeconfig, "--cache-dir", self.directory / "cache"
        return subprocess.check_output([self.sandbox.kubectl, *flags, *arguments])

    def apply(self, manifests):
        path = save(self.directory / "applied.yaml", manifests)
        self.kubectl("apply", "--validate=false", "-f", path)
        return path

    def run_pods(self):
        pods = self.api.list("Pod")
        for pod in pods:
            if "nodeName" in pod["spec"] and pod["status"]["phase"] == "Pending":
                with suppress(ApiError):  # a rollout may have deleted it
                    self.api.set_ready(pod["metadata"]["name"], pod["metadata"]["namespace"])
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def is_settled(self):
        ready = Counter(
            pod["metadata"]["namespace"]
            for pod in self.run_pods()
            if pod["status"]["phase"] == "Running"
        )
        return all(
            ready[each["metadata"]["namespace"]]
            == each["spec"].get("replicas", each["spec"].get("parallelism", NODES))
            for kind in KINDS
            for each in self.api.list(kind)
            if "ownerReferences" not in each["metadata"]
        )


def simulated(dump, release, monkeypatch):
    """The answer, and the pods that the copy has in the end."""
    clusters, state_of = [], run.state_of
    monkeypatch.setattr(
        run, "state_of", lambda c, *a, **k: clusters.append(c) or state_of(c, *a, **k)
    )
    snapshot = Snapshot.read([dump])
    question = run.Question(snapshot, read_workloads([release], snapshot))
    answer = run.simulate(question, run.Candidate("none", (), POLICY), lambda *progress: None)
    return answer, list(clusters[-1][POD].values())


@pytest.mark.parametrize("seed", [1, 2])
def test_a_simulation_ends_with_the_pods_that_applying_gives(seed, tmp_path, monkeypatch):
    rng, old, new, namespaces = random.Random(seed), [], [], []
    for kind in KINDS:
        for change in rng.sample(CHANGES, 3):
            old.append(made := make_workload(rng, kind, f"w{len(new)}", may_wait=False))
            new.append(changed(rng, made, change))
            namespaces += make_namespace(rng, made, None)
    fresh = [(kind, None) for kind in KINDS * 2]
    fresh += [("Deployment", each) for each in ("quota", "quota", "security", "priority")]
    for kind, obstacle in fresh:
        new.append(made := make_workload(rng, kind, f"w{len(new)}", may_wait=True))
        namespaces += make_namespace(rng, made, obstacle)
    # Its first manifest leaves the scale to someone else, who also adds to the template.
    shared = make_workload(rng, "Deployment", f"w{len(new)}", may_wait=False)
    namespaces += make_namespace(rng, shared, None)
    del shared["spec"]["replicas"]
    by_hand = {"replicas": 6, "template": {"spec": {"nodeSelector": {"fast": "0"}}}}
    new.append(changed(rng, shared, "template"))

    with Sandbox(api_server_flags=["--allow-privileged"]) as sandbox:
        real, name = RealCluster(sandbox, tmp_path), shared["metadata"]["name"]
        for each in *CLUSTER_WIDE, *namespaces:
            real.api.create(each)
        real.apply([*old, shared])
        real.api.patch("Deployment", name, {"spec": by_hand}, name)
        sandbox.start_controller_manager(CONTROLLERS)
        sandbox.start_scheduler(name="default-scheduler")
        wait_until(real.is_settled, "the first release", timeout=120, interval=0.5)
        older = {pod["metadata"]["uid"] for pod in real.run_pods()}
        (dump := tmp_path / "dump.yaml").write_bytes(real.kubectl("get", DUMPED, "-A", "-oyaml"))
        answer, pods = simulated(dump, real.apply(new), monkeypatch)
        expected = sorted(comparable(pod, older) for pod in pods)

        def actual():
            return sorted(comparable(pod, older) for pod in real.run_pods())

        with suppress(TimeoutError):
            wait_until(lambda: actual() == expected, timeout=60, interval=0.5)
        ours, theirs = Counter(expected), Counter(actual())
        assert ours == theirs, f"simulated: {[*ours - theirs]}\n\nreal: {[*theirs - ours]}"
        failed = real.api.list("Event", fields="reason=FailedCreate")

    placed = Counter(pod["metadata"]["namespace"] for pod in pods if "nodeName" in pod["spec"])
    assert +Counter({each.name: each.placed for each in answer.workloads}) == placed
    assert placed[name] == 6
    refused = {
        each.name
        for each in answer.workloads
        if any(stop.reasons[0].filter == "Admission" for stop in each.stops)
    }
    assert refused == {event["metadata"]["namespace"] for event in failed}
    assert len(refused) == 4
