"""`helm uninstall` against the real API server. There is no kubelet, so the test runs the pods."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from extender._model import marks
from extender.sandbox import node, pod, wait_until
from tests.support.commands import output_of

CHART = Path(__file__).parents[1] / "chart"
AUTHORS = {"karpenter.sh/do-not-disrupt": "true"}


def helm(sandbox, *arguments):
    flags = f"--kubeconfig={sandbox.kubeconfig}", "--namespace=ops"
    subprocess.run(["helm", *arguments, *flags], check=True)


def kubeconfig_of(sandbox, spec):
    path = f"/api/v1/namespaces/ops/serviceaccounts/{spec['serviceAccountName']}/token"
    token = sandbox.api.request("POST", path, {"spec": {}})["status"]["token"]
    return sandbox.write_kubeconfig(user=token)


def install(sandbox, rules):
    """Returns the extender, started with the Deployment's flags and rights."""
    policy = f"apiVersion: kube-extender/v1\nkind: SchedulingPolicy\nrules: {rules}"
    values = "--set=image.repository=example.com/extender", f"--set-literal=policy={policy}"
    helm(sandbox, "install", "kube-extender", CHART, "--create-namespace", *values)
    spec = sandbox.api.get("Deployment", "kube-extender", "ops")["spec"]["template"]["spec"]
    flags = [flag for flag in spec["containers"][0]["args"][1:] if "listen" not in flag]
    return sandbox.start_extender(*flags, kubeconfig=kubeconfig_of(sandbox, spec), wait=False)


def uninstall(sandbox):
    api = sandbox.api
    with ThreadPoolExecutor() as pool:
        removal = pool.submit(helm, sandbox, "uninstall", "kube-extender", "--timeout=90s")
        [job] = wait_until(lambda: api.list("Job", "ops"), "the hook", timeout=90)
        spec = job["spec"]["template"]["spec"]
        # Only now, so that no replica takes these marks back before the Job.
        api.create(pod("marked", node="a", annotations=AUTHORS | marks.to_add(AUTHORS)))
        output_of(*spec["containers"][0]["args"], f"--kubeconfig={kubeconfig_of(sandbox, spec)}")
        now = job["metadata"]["creationTimestamp"]
        conditions = [{"type": t, "status": "True"} for t in ("SuccessCriteriaMet", "Complete")]
        status = {"conditions": conditions, "succeeded": 1, "startTime": now, "completionTime": now}
        api.patch("Job", job["metadata"]["name"], {"status": status}, "ops", subresource="status")
        removal.result()


@pytest.fixture(scope="module")
def removed(sandbox):
    """A release has placed a pod and asked for a node, and is uninstalled."""
    api = sandbox.api
    old = install(sandbox, "[{name: old, plugin: GroupCap, scaleUp: true, args: {max: 1}}]")
    config = api.get("ConfigMap", "kube-extender-scheduler", "ops")["data"]["config.yaml"]
    election = {"leaderElection": yaml.safe_load(config)["leaderElection"]}
    scheduler = sandbox.start_scheduler(old.wait_ready(), config=election)
    api.create_all([node("a"), pod("web")])
    wait_until(lambda: api.node_of("web"))
    api.create(pod("waiting"))
    wait_until(lambda: api.list("Pod", "ops"), "a placeholder", timeout=90)
    elsewhere = {"scheduler": "none", "labels": {"kube-extender/placeholder": "another-binder"}}
    api.create(pod("another-releases", namespace="ops", **elsewhere))
    assert len(api.list("Lease", "ops")) == 2
    scheduler.kill()  # It has an administrator's rights here.

    uninstall(sandbox)
    old.stop()  # A replica outlives its release by some seconds.


def test_our_marks_and_placeholders_go_and_those_of_others_stay(sandbox, removed):
    api = sandbox.api
    assert api.get("Pod", "marked")["metadata"]["annotations"] == AUTHORS
    assert marks.OURS not in api.get("Pod", "web")["metadata"].get("annotations", {})
    assert [each["metadata"]["name"] for each in api.list("Pod", "ops")] == ["another-releases"]
    for kind in "ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "Job":
        assert not [each for each in api.list(kind) if "extender" in each["metadata"]["name"]]


def test_next_install_inherits_neither_the_plan_nor_the_leases(sandbox, removed):
    assert sandbox.api.list("Lease", "ops") == sandbox.api.list("ConfigMap", "ops") == []

    new = install(sandbox, "[{name: new, plugin: Misspelt}]")

    new.wait_for_log("Waiting for the gate", "there is no plan yet", "Misspelt")
    assert not new.ready
