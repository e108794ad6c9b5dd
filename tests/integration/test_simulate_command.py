"""`extender simulate`, as a user runs it. Each run starts a control plane, so each asks a lot."""

import contextlib
import datetime
import json
import os
import pty
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from extender.sandbox import node, pod
from tests.support import custom_resources
from tests.support.commands import command, environment, words
from tests.support.workloads import (
    HOST,
    ZONE,
    answer_of,
    claim,
    counts,
    local_volume,
    manifest,
    run_simulate,
    running,
    sandbox_settings,
    save,
    save_policy,
    storage_class,
    workload,
)

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/simulate"
FIT = [{"name": "fit", "plugin": "ResourceFit"}]


@pytest.fixture
def ask(tmp_path):
    def ask(rules, cluster, *flags, add=(), fill=None):
        flags += ("--snapshot", save(tmp_path / "dump.yaml", cluster))
        if add:
            flags += ("--add", save(tmp_path / "add.yaml", add))
        if fill:
            flags += ("--fill", save(tmp_path / "fill.yaml", [fill]))
        return answer_of(save_policy(tmp_path / "policy.yaml", rules), *flags)

    return ask


def notes_of(answer):
    return {note["subject"]: note["examples"] for note in answer["notes"]}


def outcome(answer, name):
    return next(each for each in answer["workloads"] if each["name"] == name)


def causes(answer, name):
    reasons = (reason for stop in outcome(answer, name)["stops"] for reason in stop["reasons"])
    return {reason["rule"] or reason["filter"] for reason in reasons}


def priority_class(name, value):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value)


def cap(role, limit, **fields):
    return {
        "name": role,
        "plugin": "GroupCap",
        "match": {"podSelector": {"matchLabels": {"role": role}}},
        "args": {"max": limit, "topologyKey": ZONE},
        **fields,
    }


def test_the_example_compares_two_policies_and_fails_on_pending(tmp_path):
    result = run_simulate(
        *(EXAMPLE / "policy.yaml", "--snapshot", EXAMPLE / "cluster.yaml"),
        *("--add", EXAMPLE / "release.yaml", "--fail-on-pending"),
        *("--compare", save_policy(tmp_path / "fit.yaml", FIT)),
    )
    assert (result.returncode, result.stderr) == (3, "Error: 1 pod would stay pending\n")
    text = words(result.stdout)
    assert "policy.yaml: 14 placed, 1 pending, 0 evicted." in text
    assert "fit.yaml: 15 placed, 0 pending, 0 evicted." in text
    assert "statefulset kafka/payments added 6 | 7 1 | 0 0 | 0" in text
    assert "5 nodes rule spread-brokers the group is at its cap 1 node TaintToleration" in text
    assert "deployment shop/checkout: rule gentle-start delays" in text
    assert "Finished pods (shop/report-4tq7w): left out" in text


def test_a_dump_is_taken_as_it_is_and_a_throttle_only_delays(ask):
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    whole = {"requests": {"cpu": 1}}
    finished = running("finished", "a", **whole) | {"status": {"phase": "Succeeded"}}
    leaving = running("leaving", "a", **whole)
    leaving["metadata"] |= {"deletionTimestamp": now, "finalizers": ["example.com/slow"]}
    starting = pod("starting", node="a", **whole)
    starting["metadata"] |= {"creationTimestamp": now, "resourceVersion": "987654321"}
    foreign = {"priorityClassName": "absent", "priority": 7, "serviceAccountName": "absent"}
    foreign |= {"runtimeClassName": "absent", "scheduler": "volcano", "fromTheFuture": {"a": 1}}
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]
    cluster = [
        node("a", cpu=10),
        node("b", cpu=10, zone="lost"),
        *(finished, leaving, starting),
        running("placeholder", "a", labels={"kube-extender/placeholder": "x"}, **whole),
        running("orphan", "c", **whole),
        running(
            "foreign", "b", ("Thing", "x"), namespace="team", volumes=volumes, **whole, **foreign
        ),
        running("agent", "b", ("DaemonSet", "agent"), **whole),
        *(running(f"db-{n}", "a", ("StatefulSet", "db"), **whole) for n in range(3)),
        pod("queued", **whole),
        pod("huge", requests={"cpu": 11}),
        manifest("kube-extender.dev/v1", "SchedulingRule", "start")
        | {"spec": {"plugin": "StartupThrottle", "args": {"max": 1}}},
    ]
    default_request = {"type": "Container", "defaultRequest": {"cpu": 1}}
    add = [
        manifest("v1", "LimitRange", "defaults", spec={"limits": [default_request]}),
        workload("StatefulSet", "db", 2),
        pod("gated", schedulingGates=[{"name": "example.com/queue"}]),
        manifest("v1", "Service", "db"),
    ]
    add[1]["spec"]["template"]["spec"]["fromTheFuture"] = {"a": 1}
    flags = "--without-nodes", f"{ZONE} in (lost)", "--rule-objects"
    answer = ask(FIT, cluster, *flags, add=add, fill=pod("more", node="b", **whole))

    assert counts(answer) == {
        "queued": (1, 0, 0),
        "huge": (0, 1, 0),
        "x": (1, 0, 0),
        "db": (2, 0, 0),
        "gated": (0, 1, 0),
        "more": (5, 0, 0),
    }
    assert (answer["placed"], answer["pending"], answer["removedNodes"]) == (8, 1, ["b"])
    assert outcome(answer, "db")["delayed"] == {"start": 2}
    assert (causes(answer, "more"), causes(answer, "gated")) == (
        {"NodeResourcesFit"},
        {"SchedulingGates"},
    )
    assert [answer[when]["zones"][""]["requests"] for when in ("before", "after")] == [
        {"cpu": 4000},
        {"cpu": 10000},
    ]
    assert notes_of(answer) == {
        "Finished pods": ["default/finished"],
        "Terminating pods": ["default/leaving"],
        "Placeholder pods": ["default/placeholder"],
        "Pods on nodes that are not in the copy": ["default/orphan"],
        "Pods that were not Ready": ["default/starting"],
        "DaemonSet and static pods": ["default/agent"],
        "Unknown fields": ["Pod.spec.fromTheFuture"],
        "Missing namespaces": ["team"],
        "Other schedulers": ["volcano"],
        "Claims whose storage is missing": ["team/absent"],
        "Workloads that exist": ["statefulset default/db"],
        "Other kinds among the workloads": ["Service"],
    }


def test_volumes_are_provisioned_and_tie_their_pods_down(ask):
    def using(name):
        return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]

    ephemeral = [
        {"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": claim("", "zonal")["spec"]}}}
    ]
    apart = {"labelSelector": {"matchLabels": {"app": "sharing"}}, "topologyKey": HOST}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    cluster = [
        *(node(f"{zone}{n}", zone=zone) for zone in "abc" for n in (1, 2)),
        storage_class("zonal", "disk.example.com"),
        storage_class("eager", "disk.example.com", "Immediate"),
        storage_class("local"),
        local_volume("disk", "local", "c1"),
        claim("old", "local", volumeName="disk"),
        running("old-0", "c1", ("StatefulSet", "old"), volumes=using("old")),
    ]
    add = [
        workload("StatefulSet", "brokers", 3, claim_class="zonal", labels={"role": "broker"}),
        workload("StatefulSet", "eager", 2, claim_class="eager"),
        workload("StatefulSet", "diskless", 1, claim_class="local"),
        workload("Deployment", "scratch", 2, volumes=ephemeral),
        claim("shared", "zonal"),
        workload("Deployment", "sharing", 3, volumes=using("shared"), affinity=affinity),
        pod("mistyped", volumes=using("shraed")),
    ]
    answer = ask([cap("broker", 1, scaleUp=True)], cluster, "--without-nodes", f"{ZONE}=c", add=add)
    assert counts(answer) == {
        "old": (0, 1, 0),
        "brokers": (2, 1, 0),
        "eager": (2, 0, 0),
        "diskless": (0, 1, 0),
        "scratch": (2, 0, 0),
        "sharing": (2, 1, 0),  # the volume is in one zone, which has two nodes
        "mistyped": (0, 1, 0),
    }
    assert causes(answer, "brokers") == {"broker"}
    assert notes_of(answer)["Rules with scaleUp"] == ["broker"]
    assert causes(answer, "diskless") == causes(answer, "mistyped") == {"VolumeBinding"}


def test_devices_are_claimed_and_given_back(ask):
    def device(kind, name, **spec):
        return manifest("resource.k8s.io/v1", kind, name, spec=spec)

    def cards(name):
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        devices = [{"name": "card-0"}, {"name": "card-1"}]
        return device(
            "ResourceSlice", name, driver="example.com", nodeName=name, pool=pool, devices=devices
        )

    one = {"requests": [{"name": "card", "exactly": {"deviceClassName": "card"}}]}
    held = {"request": "card", "driver": "example.com", "pool": "a", "device": "card-0"}
    claims = [{"name": "card", "resourceClaimTemplateName": "one"}]
    old = running("train-0", "a", ("StatefulSet", "train"), resourceClaims=claims)
    old["metadata"]["uid"] = "old"
    status = {
        "allocation": {"devices": {"results": [held]}},
        "reservedFor": [{"resource": "pods", "name": "train-0", "uid": "old"}],
    }
    cluster = [
        *(node("a"), node("b"), cards("a"), cards("b"), device("DeviceClass", "card"), old),
        device("ResourceClaimTemplate", "one", spec={"devices": one}),
        device("ResourceClaim", "train-0-card", devices=one) | {"status": status},
    ]
    answer = ask(FIT, cluster, add=[workload("StatefulSet", "train", 5, resourceClaims=claims)])
    known = "ResourceSlice objects" not in notes_of(answer)  # from Kubernetes 1.34
    assert counts(answer) == {"train": (4, 1, 0) if known else (5, 0, 0)}


def test_evictions_are_counted_and_keep_to_budgets(ask):
    low = {"priorityClassName": "low", "priority": 1}
    slot = {"limits": {"example.com/slot": 1}}
    budget = {"selector": {"matchLabels": {"app": "guarded"}}, "maxUnavailable": 0}
    brokers = {"role": "broker"}
    cluster = [
        node("a", zone="a", resources={"example.com/slot": 1}),
        node("b", zone="b", resources={"example.com/slot": 1}),
        priority_class("high", 100),
        running("batch-0", "a", ("ReplicaSet", "batch"), labels={"app": "batch"}, **slot, **low),
        running(
            "guarded-0", "b", ("ReplicaSet", "guarded"), labels={"app": "guarded"}, **slot, **low
        ),
        running("bare", "a", labels=brokers, **low),
        running(
            "guarded-1", "b", ("ReplicaSet", "guarded"), labels={"app": "guarded", **brokers}, **low
        ),
        manifest("policy/v1", "PodDisruptionBudget", "guarded", spec=budget),
    ]
    add = [
        pod("urgent", priorityClassName="high", **slot),
        workload("Deployment", "brokers", 2, priorityClassName="high", labels=brokers),
    ]
    answer = ask([cap("broker", 1, preempt=True)], cluster, add=add)
    assert counts(answer) == {
        "urgent": (1, 0, 0),
        "batch": (0, 1, 1),  # by kube-scheduler, and its replacement finds no room
        "brokers": (1, 1, 0),
        "bare": (0, 0, 1),  # by the rule, and nothing replaces it
    }
    assert (answer["placed"], answer["pending"], answer["evicted"]) == (2, 1, 2)


def test_shared_gpus_are_filled_through_the_node_lock(ask):
    cards = [
        {"id": f"GPU-{n}", "index": n, "count": 10, "devmem": 16000, "devcore": 100}
        | {"type": "NVIDIA T4", "mode": "hami-core", "health": True}
        for n in range(2)
    ]
    annotations = {"hami.io/node-nvidia-register": json.dumps(cards)}
    annotations["hami.io/mutex.lock"] = "2099-01-01T00:00:00Z"
    cluster = [node("a", annotations=annotations, resources={"nvidia.com/gpu": 20})]
    share = pod("share", limits={"nvidia.com/gpu": 1, "nvidia.com/gpumem": 5000})
    answer = ask([{"name": "gpu", "plugin": "GPUShare", "shortlist": 1}], cluster, fill=share)
    assert (answer["placed"], answer["pending"], causes(answer, "share")) == (6, 0, {"gpu"})
    [zone] = answer["after"]["zones"].values()
    assert (zone["requests"]["nvidia.com/gpu"], zone["allocatable"]["nvidia.com/gpu"]) == (1.88, 2)
    used = [[row["MiB"] for row in answer[when]["reports"]["gpu"]] for when in ("before", "after")]
    assert used == [["0/16000"] * 2, ["15000/16000"] * 2]


PLUGIN = """
import os
from extender import Args, Plugin, WatchFeed

class Quarantine(Plugin[Args]):
    def __init__(self, args):
        super().__init__(args)
        self.closed = WatchFeed("example.com/v1", "quarantines")
        self.unseen = WatchFeed("example.com/v1", "others")
        self.hooks = WatchFeed("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations")

    def filter(self, pod, node):
        assert "extender-sandbox-" in os.environ["KUBECONFIG"] and not self.hooks
        return "quarantined" if node.name in self.closed else None
"""


def test_plugins_get_their_resources_and_nothing_in_a_dump_calls_out(ask, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        target = {"url": f"https://127.0.0.1:{listener.getsockname()[1]}/"}
        everything = {key: ["*"] for key in ("apiGroups", "apiVersions", "operations", "resources")}
        webhook = {"name": "hook.example.com", "clientConfig": target, "rules": [everything]}
        webhook |= {"sideEffects": "None", "admissionReviewVersions": ["v1"]}
        definition = custom_resources.definition("example.com", "Ban", "quarantines")
        versions = definition["spec"]["versions"]
        versions[:] = [versions[0] | {"storage": False}, versions[0] | {"name": "v2"}]
        conversion = {"clientConfig": target, "conversionReviewVersions": ["v1"]}
        definition["spec"]["conversion"] = {"strategy": "Webhook", "webhook": conversion}
        load = manifest("metrics.k8s.io/v1beta1", "NodeMetrics", "hot", usage={"cpu": "7"})
        load["timestamp"] = "2020-01-01T00:00:00Z"
        group = "admissionregistration.k8s.io/v1"
        cluster = [
            *(
                node("a"),
                node("b"),
                node("hot"),
                load,
                definition,
                manifest("example.com/v1", "Ban", "a"),
            ),
            manifest(group, "MutatingWebhookConfiguration", "inject", webhooks=[webhook]),
        ]
        (tmp_path / "quarantine.py").write_text(PLUGIN)
        rules = [{"name": "closed", "plugin": "Quarantine"}]
        rules += [{"name": "load", "plugin": "LoadAware", "args": {"max": {"cpu": "50%"}}}]
        flags = "--plugin", tmp_path / "quarantine.py"
        answer = ask(rules, cluster, *flags, add=[workload("Deployment", "web", 4)])
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert outcome(answer, "web")["nodes"] == {"b": 4}
    assert notes_of(answer)["Admission webhooks and policies"] == ["inject"]
    assert "others.example.com" in notes_of(answer)["Resources that plugins read"]


def test_a_live_cluster_is_only_listed(sandbox, api, tmp_path):
    api.create(node("a", cpu=4))
    api.create(pod("web", node="a", requests={"cpu": 1}))
    before = api.list("Pod"), api.list("Node")
    may_list = [{"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list"]}]
    kubeconfig = sandbox.write_kubeconfig(user=sandbox.create_user("simulator", may_list))
    answer = answer_of(
        *(save_policy(tmp_path / "policy.yaml", FIT), "--live", "--kubeconfig", kubeconfig),
        *("--fill", save(tmp_path / "fill.yaml", [pod("more", requests={"cpu": "400m"})])),
    )
    assert (answer["placed"], answer["pending"]) == (7, 0)
    assert (api.list("Pod"), api.list("Node")) == before
    assert "Resources you may not list" in notes_of(answer)


@pytest.mark.parametrize(
    ("dumped", "added", "cause"),
    [
        (pod("odd", node="a", hostNetwork="maybe"), pod("new"), "Pod default/odd: "),
        (
            pod("fine", node="a"),
            pod("new", requests={"cpu": "-1"}),
            "add.yaml, line 15: Pod default/new: spec.",
        ),
    ],
    ids=["dump", "workload"],
)
def test_what_the_api_server_refuses_is_one_line(dumped, added, cause, tmp_path):
    result = run_simulate(
        save_policy(tmp_path / "policy.yaml", FIT),
        *("--snapshot", save(tmp_path / "dump.yaml", [node("a"), dumped])),
        *("--add", save(tmp_path / "add.yaml", [added])),
    )
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert cause in result.stderr


def test_a_terminal_shows_progress_and_ctrl_c_leaves_nothing_behind(tmp_path):
    def children():
        found = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                found += [path] * (os.fsencode(scratch) in path.read_bytes())
        return found

    (scratch := tmp_path / "scratch").mkdir()
    dump = save(tmp_path / "dump.yaml", [node("a", pods=100_000)])
    arguments = "--snapshot", dump, "--fill", save(tmp_path / "fill.yaml", [pod("tiny")])
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        command("simulate", save_policy(tmp_path / "policy.yaml", FIT), *arguments),
        env=environment(**sandbox_settings(), TMPDIR=scratch, TERM="xterm"),
        stderr=theirs,
    )
    os.close(theirs)
    try:
        shown = b""
        while b"Placing pods" not in shown:
            shown += os.read(ours, 4096)
        assert children()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    finally:
        process.kill()
        os.close(ours)
    assert (children(), list(scratch.iterdir())) == ([], [])
