"""`helm uninstall` against the real API server, with the replica's two programs run by hand."""

import subprocess
from pathlib import Path

import yaml

from extender.sandbox import node, pod, wait_until

CHART = Path(__file__).parents[1] / "chart"


def helm(sandbox, *arguments):
    flags = f"--kubeconfig={sandbox.kubeconfig}", "--namespace=ops"
    subprocess.run(["helm", *arguments, *flags], check=True)


def install(sandbox, policy):
    """Returns the extender, started with the Deployment's flags and rights."""
    api = sandbox.api
    values = "--set=image.repository=example.com/extender", f"--set-literal=policy={policy}"
    helm(sandbox, "install", "kube-extender", CHART, "--create-namespace", *values)
    spec = api.get("Deployment", "kube-extender", "ops")["spec"]["template"]["spec"]
    flags = [flag for flag in spec["containers"][0]["args"][1:] if "listen" not in flag]
    path = f"/api/v1/namespaces/ops/serviceaccounts/{spec['serviceAccountName']}/token"
    token = api.request("POST", path, {"spec": {}})["status"]["token"]
    kubeconfig = sandbox.write_kubeconfig(user=token)
    return sandbox.start_extender(*flags, kubeconfig=kubeconfig, wait=False)


def test_next_install_inherits_neither_the_plan_nor_the_leases(sandbox):
    api = sandbox.api
    head = "apiVersion: kube-extender/v1\nkind: SchedulingPolicy\n"
    old = install(sandbox, head + "rules: [{name: old, plugin: GroupCap, args: {max: 1}}]")
    config = api.get("ConfigMap", "kube-extender-scheduler", "ops")["data"]["config.yaml"]
    election = {"leaderElection": yaml.safe_load(config)["leaderElection"]}
    scheduler = sandbox.start_scheduler(old.wait_ready(), config=election)
    api.create_all([node("a"), pod("web")])
    wait_until(lambda: api.node_of("web"))
    assert len(api.list("Lease", "ops")) == 2
    scheduler.kill()  # It has an administrator's rights here.

    helm(sandbox, "uninstall", "kube-extender")
    old.stop()  # A replica outlives its release by some seconds.

    assert api.list("Lease", "ops") == api.list("ConfigMap", "ops") == []
    new = install(sandbox, head + "rules: [{name: new, plugin: Misspelt}]")
    new.wait_for_log("Waiting for the gate", "there is no plan yet", "Misspelt")
    assert not new.ready
