"""What `extender simulate` makes of files and messages, before and after any control plane."""

import json
import subprocess
import sys

import pytest
import yaml

from extender import Plugin, WatchFeed
from extender._framework.policy import parse_policy
from extender._plan.scheduling_rule import policy_of
from extender._simulation import documents, kinds
from extender._simulation.budgets import budget_status
from extender._simulation.daemons import daemon_nodes
from extender._simulation.errors import SimulationError
from extender._simulation.plugin_data import resources_read
from extender._simulation.reasons import Reason, reasons_in
from extender._simulation.snapshot import Snapshot
from extender._simulation.workloads import read_filler, read_workloads, workload_of
from extender.sandbox import node, pod
from tests.support.commands import error_of
from tests.support.workloads import claim, manifest, running, save, save_policy, workload

ITEMS = [node("a", labels={"on": "yes"}), pod("web", node="a", annotations={"note": "é: 1"})]
LIST = {"apiVersion": "v1", "items": ITEMS, "kind": "List"}
YAML, JSON = yaml.safe_dump(LIST), json.dumps(LIST, indent=4)
PARTS = [LIST | {"items": [item]} for item in ITEMS]


def read(tmp_path, content):
    path = tmp_path / "dump"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def typed_list(item):
    bare = {field: value for field, value in item.items() if field not in ("apiVersion", "kind")}
    return {"apiVersion": "v1", "kind": f"{item['kind']}List", "items": [bare]}


FORMS = {
    "yaml": YAML,
    "json": JSON,
    "documents": "---\n# Source: chart/a.yaml\n---\n" + yaml.safe_dump_all(ITEMS) + "---\n",
    "appended yaml": "".join(map(yaml.safe_dump, PARTS)),
    "appended json": "\n".join(map(json.dumps, PARTS)),
    "cluster-info dump": json.dumps(typed_list(ITEMS[0])).encode()
    + b'\n==== START logs for container c of pod a/b ====\n{"level": \xff\x00'
    + b"==== END logs for container c of pod a/b ====\n"
    + json.dumps(typed_list(ITEMS[1])).encode(),
    "array": json.dumps(ITEMS),
    "typed lists": "".join(json.dumps(typed_list(item)) for item in ITEMS),
    "windows": YAML.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": JSON.encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_dump_reads_the_same_however_it_was_saved(form, tmp_path):
    assert list(documents.read_objects(read(tmp_path, FORMS[form]))) == ITEMS


def test_yaml_scalars_are_what_kubectl_would_send(tmp_path):
    text = """
    apiVersion: v1
    kind: Thing
    base: &base {a: 1, b: 2}
    merged: {<<: *base, b: 3}
    plain: [2026-01-02T03:04:05Z, =, 1:30, 0644, 0.5, -7, yes, "yes", ~, 100m]
    80: http
    """
    [thing] = documents.read_objects(read(tmp_path, text))
    assert (thing["merged"], thing["80"]) == ({"a": 1, "b": 3}, "http")
    expected = ["2026-01-02T03:04:05Z", "=", "1:30", 0o644, 0.5, -7, True, "yes", None, "100m"]
    assert thing["plain"] == expected


@pytest.mark.parametrize("text", [YAML, JSON], ids=["yaml", "json"])
def test_a_list_that_is_cut_off_anywhere_is_refused(text, tmp_path):
    for length in range(len(text.rstrip())):
        with pytest.raises(SimulationError):
            Snapshot.read([read(tmp_path, text[:length])])


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        (YAML[:-40], "line 42: it is not valid YAML"),
        (YAML.removesuffix("kind: List\n"), "cut off"),
        (JSON[:-40], "not valid JSON"),
        (JSON + "\n==== START logs for container c of pod a/b ====\n", "cut off"),
        ("NAME   STATUS\na   Ready\n", "print it with -o yaml"),
        ("replicaCount: 3\n", "no kind or apiVersion"),
        (b"\x1f\x8b\x08\x00\xff\xfe", "it is not text"),
        ("[" * 101 + "]" * 101, "nested more than 100"),
        ('{"a":' * 100_000, "nested more than 100"),
        (BOMB, "aliases expand"),
        ("a: {{ .Values.name }}", "line 1: a key is not text"),
        (yaml.safe_dump(ITEMS[1]), "has no nodes"),
        (yaml.safe_dump(node("a", cpu="plenty")), "Node a: 'plenty' is not a quantity"),
        (yaml.safe_dump(node("Worker")), "'Worker' is no name"),
        (yaml.safe_dump(node("../a")), "$.metadata.name"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_no_dump_gets_one_line(content, cause, tmp_path):
    with pytest.raises(SimulationError) as caught:
        Snapshot.read([read(tmp_path, content)])
    assert cause in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (dump := tmp_path / "dump").open("wb") as file:
        file.truncate(documents.MAX_BYTES + 1)
    policy = save_policy(tmp_path / "policy.yaml", [])
    assert "larger than 1 GiB" in error_of("simulate", policy, "--snapshot", dump)


def test_a_dash_is_standard_input(tmp_path):
    policy = save_policy(tmp_path / "policy.yaml", [])
    assert "line 42" in error_of("simulate", policy, "--snapshot", "-", stdin=YAML[:-40])


@pytest.mark.parametrize("missing", ["rich", "cryptography"])
def test_without_the_sandbox_it_says_what_to_install(missing, tmp_path):
    program = f"import sys; sys.modules[{missing!r}] = None; import extender.__main__"
    arguments = save_policy(tmp_path / "policy.yaml", []), "--snapshot", read(tmp_path, YAML)
    result = subprocess.run(
        [sys.executable, "-c", program, "simulate", *arguments], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "the extra 'sandbox'" in result.stderr


def test_no_credential_reaches_the_sandbox(tmp_path):
    leaky = pod("web", node="a")
    leaky["spec"]["containers"][0] |= {"env": [{"name": "KEY", "value": "hunter2"}]}
    leaky["spec"]["containers"][0]["terminationMessagePath"] = "/dev/termination-log"
    secret = manifest("v1", "Secret", "key", stringData={"key": "hunter2"})
    snapshot = Snapshot.read([save(tmp_path / "dump", [node("a"), leaky, secret])])
    assert list(snapshot.objects[kinds.POD]) == ["default/web"]
    assert "hunter2" not in repr((snapshot.objects, snapshot.others))


def test_workloads_have_the_pods_that_their_controllers_would_start(tmp_path):
    jobs = [workload("Job", name, 4) for name in ("job", "short", "suspended")]
    jobs[1]["spec"]["completions"], jobs[2]["spec"]["suspend"] = 2, True
    unscaled, hook = workload("Deployment", "unscaled"), pod("test")
    del unscaled["spec"]["replicas"]
    hook["metadata"]["annotations"] = {"helm.sh/hook": "test"}
    path = save(tmp_path / "add", [*jobs, unscaled, hook, claim("data", "fast")])
    templates = read_workloads([path], snapshot := Snapshot()).templates
    replicas = {template.workload.name: template.replicas for template in templates}
    assert replicas == {"job": 4, "short": 2, "suspended": 0, "unscaled": 1}
    assert list(snapshot.objects[kinds.CLAIM]) == ["default/data"]


@pytest.mark.parametrize(
    ("manifests", "cause"),
    [
        ([workload("Deployment", "web", 10**9)], "more than 150,000 pods"),
        ([workload("Deployment", "web", "3")], "Deployment web: Expected `int | null`, got `str`"),
        ([pod("a") | {"kind": "pod"}], "its kind is written Pod"),
        ([workload("Deployment", "web") | {"apiVersion": "extensions/v1beta1"}], "must be apps/v1"),
        ([manifest("v1", "Service", "web")], "there is no workload"),
        ([pod("a"), pod("b")], "takes one workload, and it has 2"),
        ([workload("DaemonSet", "agent")], "give it to --add"),
    ],
)
def test_a_workload_that_cannot_be_tried_is_named(manifests, cause, tmp_path):
    with pytest.raises(SimulationError) as caught:
        read_filler(save(tmp_path / "fill", manifests), Snapshot())
    assert cause in str(caught.value)


def test_a_pod_is_listed_under_its_deployment():
    replica = running(
        "web-5d8-x", "a", ("ReplicaSet", "web-5d8"), labels={"pod-template-hash": "5d8"}
    )
    assert str(workload_of(replica)) == "deployment default/web"


def test_a_daemon_goes_to_cordoned_nodes_but_not_past_other_taints():
    def tainted(name, key):
        return node(name, taints=[{"key": key, "effect": "NoSchedule"}])

    nodes = [node("a"), tainted("b", "node.kubernetes.io/unschedulable"), tainted("c", "gpu")]
    assert daemon_nodes({}, nodes) == ["a", "b"]


@pytest.mark.parametrize(
    ("spec", "granted", "allowed"),
    [
        ({"minAvailable": 2}, [], 2),
        ({"minAvailable": "50%"}, [], 1),
        ({"maxUnavailable": "30%"}, [], 1),
        ({"maxUnavailable": 2}, ["web-0"], 0),
        ({"maxUnavailable": 2}, ["unready", "gone"], 1),
    ],
)
def test_a_budget_allows_what_its_controller_would(spec, granted, allowed):
    pods = [running(f"web-{n}", "a") for n in range(4)] + [pod("unready")]
    budget = manifest("policy/v1", "PodDisruptionBudget", "web", spec=spec | {"selector": {}})
    budget["status"] = {"disruptedPods": dict.fromkeys(granted, "2026-01-01T00:00:00Z")}
    assert budget_status(budget, pods)["disruptionsAllowed"] == allowed


def test_a_message_is_split_into_rules_and_filters():
    message = (
        "0/6 nodes are available: 1 kube-extender rule cap: full, or nearly, 3 Insufficient cpu,"
        " 2 node(s) had untolerated taint {a: b}. no new claims to deallocate, preemption:"
        " 0/6 nodes are available: 6 No preemption victims found for incoming pod."
    )
    assert reasons_in(message) == [
        Reason("full, or nearly", 1, rule="cap"),
        Reason("Insufficient cpu", 3, filter="NodeResourcesFit"),
        Reason("had untolerated taint {a: b}", 2, filter="TaintToleration"),
    ]


def test_the_resources_of_every_feed_are_copied_wherever_the_plugin_keeps_it():
    class Watcher(Plugin):
        def __init__(self, args):
            self.maps = WatchFeed("v1", "configmaps")
            self.by_name = {"racks": WatchFeed("example.com/v1", "racks")}

    policy = parse_policy(policy_of([{"name": "a", "plugin": "Watcher"}]), {"Watcher": Watcher})
    assert {each.plural for each in resources_read(policy)} == {"configmaps", "racks"}
