"""`extender simulate` reads the files that people have, as kubectl and the API server would."""

import subprocess

import pytest

from extender._simulation.apply import Applier
from extender._simulation.cluster import Cluster
from extender._simulation.errors import Notes, SimulationError
from extender._simulation.kinds import NAMESPACE, NODE, POD
from extender._simulation.snapshot import Snapshot
from extender._simulation.workloads import read_workloads
from extender.sandbox import Sandbox, node, pod
from tests.support.workloads import (
    answer_of,
    counts,
    manifest,
    run_simulate,
    running,
    save,
    save_policy,
    workload,
)

FIT = [{"name": "fit", "plugin": "ResourceFit"}]
WEB = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - {name: proxy, image: proxy}
      - name: web
        image: web
        resources:
          requests: {cpu: 1}
"""


def notes_of(answer):
    return {note["subject"]: note["examples"] for note in answer["notes"]}


def unscaled(name, **options):
    deployment = workload("Deployment", name, **options)
    del deployment["spec"]["replicas"]
    return deployment


def replicas(name, count, **options):
    labels = {"app": name, "pod-template-hash": "5d8"}
    owner = "ReplicaSet", f"{name}-5d8"
    return [running(f"{name}-5d8-{n}", "a", owner, labels=labels, **options) for n in range(count)]


def test_a_deployment_that_leaves_replicas_to_an_autoscaler_keeps_its_six_pods(tmp_path):
    cluster = [node("a", cpu=8), *replicas("web", 6, namespace="shop", requests={"cpu": 1})]
    result = run_simulate(
        save_policy(tmp_path / "policy.yaml", FIT),
        *("--snapshot", save(tmp_path / "dump.yaml", cluster), "--fail-on-pending", "-n", "shop"),
        *("--add", save(tmp_path / "add.yaml", [unscaled("web", requests={"cpu": 2})])),
    )
    assert (result.returncode, result.stderr) == (3, "Error: 2 pods would stay pending\n")
    assert "4 placed, 2 pending" in result.stdout


def test_a_folder_brings_nodes_autoscalers_and_workloads_that_name_no_scheduler(tmp_path):
    routed = manifest("v1", "Namespace", "routed")
    routed["metadata"]["labels"] = {"kube-extender/scheduler": "extender-scheduler"}
    charted = workload("Deployment", "charted", 2, nodeSelector={"pool": "gone"})
    charted["metadata"]["annotations"] = {"meta.helm.sh/release-name": "shop"}
    cluster = [node("a"), routed, workload("DaemonSet", "agent"), charted, *replicas("charted", 2)]
    cluster += [running("logs-x", "a", ("DaemonSet", "logs"))]
    cluster += replicas("web", 1, namespace="routed")
    plain = [pod("unrouted"), pod("routed", namespace="routed")]
    for each in plain:
        del each["spec"]["schedulerName"]
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    scale = {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 9}
    add = [
        node("b", zone="new"),
        manifest("v1", "Namespace", "routed"),
        manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=scale),
        *(unscaled("web"), unscaled("charted"), *plain),
        workload("ReplicationController", "old", 2, nodeSelector={"kubernetes.io/hostname": "b"}),
    ]
    (folder := tmp_path / "release").mkdir()
    for index, each in enumerate(add):
        save(folder / f"{index}.yaml", [each])
    answer = answer_of(
        save_policy(tmp_path / "policy.yaml", FIT),
        *("--snapshot", save(tmp_path / "dump.yaml", cluster), "--add", folder),
    )
    placed = {"agent": 1, "web": 3, "charted": 2, "unrouted": 1, "routed": 1, "old": 2}
    assert counts(answer) == {name: (count, 0, 0) for name, count in placed.items()}
    assert (list(answer["before"]["zones"]), list(answer["after"]["zones"])) == ([""], ["", "new"])
    notes = notes_of(answer)
    assert notes["Workloads that name no scheduler"] == ["pod default/unrouted"]
    assert notes["DaemonSets that are not in the copy"] == ["daemonset default/logs"]
    assert notes["Workloads without a namespace"] == ["deployment default/web"]
    assert notes["Workloads that Helm installed"] == ["deployment default/charted"]


@pytest.mark.parametrize(
    ("written", "typed", "line", "cause"),
    [
        ("labels:", "label:", 10, "has no field spec.template.metadata.label"),
        ("  replicas: 3\n", "  replica: 3\n", 6, "has no field spec.replica"),
        ("spec:\n  replicas: 3\n", "replicas: 3\nspec:\n", 5, "has no field replicas"),
        ("spec:\n  replicas: 3\n", "  replicas: 3\nspec:\n", 5, "has no field metadata.replicas"),
        (
            "    spec:\n",
            "    spec:\n      replicas: 2\n",
            12,
            "no field spec.template.spec.replicas",
        ),
        ("requests:", "request:", 17, "containers[1].resources.request"),
        ("    spec:\n", "    spec:\n      hostNetwork: maybe\n", 12, "hostNetwork takes bool"),
        ("labels: {app: web}", "labels: {app: wbe}", 10, "does not match template"),
        ("cpu: 1", "cpu: -1", 17, "greater than or equal to 0"),
        (WEB, WEB + "---\n" + WEB.replace("Deployment", "Deploymnet"), 20, "has no such kind"),
        (
            WEB,
            WEB + "---\napiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {name: a}\n"
            "spec: {maxUnavaliable: 1}\n",
            22,
            "has no field spec.maxUnavaliable",
        ),
    ],
    ids=range(11),
)
def test_what_kubectl_would_refuse_is_named_with_its_line(
    written, typed, line, cause, sandbox, tmp_path
):
    (path := tmp_path / "add.yaml").write_text(WEB.replace(written, typed))
    cluster = Cluster(sandbox, Notes())
    cluster[NAMESPACE]["default"] = {}
    with pytest.raises(SimulationError) as caught:
        Applier(sandbox, cluster, Snapshot()).apply(read_workloads([path], Snapshot()))
    assert str(caught.value).startswith(f"{path}, line {line}: ")
    assert cause in str(caught.value)


def test_a_device_class_serves_an_extended_resource(control_plane, tmp_path):
    def device(kind, name, **spec):
        return manifest("resource.k8s.io/v1", kind, name, spec=spec)

    pool = {"name": "a", "generation": 1, "resourceSliceCount": 1}
    cards = [{"name": "card-0"}, {"name": "card-1"}]
    cluster = [
        node("a"),
        device("DeviceClass", "card", extendedResourceName="example.com/gpu"),
        device("ResourceSlice", "a", driver="example.com", nodeName="a", pool=pool, devices=cards),
    ]
    train = workload("Deployment", "train", 3, limits={"example.com/gpu": 1})
    answer = answer_of(
        save_policy(tmp_path / "policy.yaml", FIT),
        *("--snapshot", save(tmp_path / "dump.yaml", cluster)),
        *("--add", save(tmp_path / "add.yaml", [train])),
    )
    assert counts(answer) == {"train": (2, 1, 0) if control_plane.version >= (1, 34) else (0, 3, 0)}


def test_a_cluster_info_dump_reads_the_same_printed_or_as_a_folder(sandbox, api, tmp_path):
    def dump(*flags):
        kubectl = [sandbox.kubectl, "--kubeconfig", sandbox.kubeconfig, "--cache-dir", tmp_path]
        return subprocess.check_output([*kubectl, "cluster-info", "dump", "-A", *flags])

    api.create(node("a", cpu=4))
    # Pending pods have logs too, and no kubelet is asked for them.
    api.create_all([pod("one", requests={"cpu": 1}), pod("two", namespace="kube-system")])
    paths = []
    for form in "json", "yaml":
        paths += [printed := tmp_path / f"printed-{form}", folder := tmp_path / form]
        printed.write_bytes(dump("-o", form))
        assert b"==== START logs" in printed.read_bytes()
        dump("-o", form, "--output-directory", folder)
    for path in paths:
        snapshot = Snapshot.read([path])
        assert list(snapshot.objects[NODE]) == ["a"]
        assert sorted(snapshot.objects[POD]) == ["default/one", "kube-system/two"]
    answer = answer_of(
        *(save_policy(tmp_path / "policy.yaml", FIT), "--snapshot", paths[1]),
        *("--fill", save(tmp_path / "fill.yaml", [pod("more", requests={"cpu": 1})])),
    )
    assert counts(answer) == {"one": (1, 0, 0), "two": (1, 0, 0), "more": (3, 0, 0)}


def test_live_workloads_are_merged_and_keep_the_pods_that_their_controllers_would(tmp_path):
    """Each manifest asks for more than the node has, so only a pod that stays is placed."""
    owners = {"paused": "Deployment", "manual": "StatefulSet", "rolled": "StatefulSet"}
    add = [workload(kind, name, 2, requests={"cpu": 99}) for name, kind in owners.items()]
    add[0]["spec"] |= {"paused": True, "replicas": 3}
    add[1]["spec"]["updateStrategy"] = {"type": "OnDelete", "rollingUpdate": None}
    del add[2]["spec"]["selector"]  # the live object has it
    done = workload("Job", "done", 2)
    with Sandbox() as sandbox:
        api = sandbox.api
        api.create_all([node("a"), done, *(workload(kind, n, 2) for n, kind in owners.items())])
        api.patch("Job", "done", {"status": {"succeeded": 6}}, subresource="status")
        api.create_all(replicas("paused", 2))
        for name in "manual", "rolled":
            api.create_all([running(f"{name}-{n}", "a", ("StatefulSet", name)) for n in range(2)])
        live = save_policy(tmp_path / "policy.yaml", FIT), "--live"
        live += "--kubeconfig", sandbox.kubeconfig
        answer = answer_of(*live, "--add", save(tmp_path / "add.yaml", [*add, done]))
        add[1]["spec"]["serviceName"] = "another"
        refused = run_simulate(*live, "--add", save(tmp_path / "add.yaml", add[1:2]))
    assert counts(answer) == {
        "paused": (3, 0, 0),
        "manual": (2, 0, 0),
        "rolled": (0, 2, 0),
        "done": (1, 0, 0),  # of seven completions
    }
    assert (refused.returncode, len(refused.stderr.splitlines())) == (1, 1)
    assert "add.yaml, line 5: StatefulSet manual: spec: Forbidden" in refused.stderr
