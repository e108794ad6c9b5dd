"""The two other installations: plain YAML, and the default scheduler's static pod."""

import json
import re
import shutil

import pytest
import yaml

from e2e.release import Release, Replica, forbidden_requests
from e2e.tools import ROOT, CommandError, get, is_ready, kubectl, on_node, wait

STATIC = ROOT / "manifests/default-scheduler"


def set_policy(namespace):
    policy = yaml.safe_load((ROOT / "e2e/policy.yaml").read_text())
    policy["rules"] = [rule for rule in policy["rules"] if rule["name"] == "two-per-node"]
    patch = json.dumps({"data": {"policy.yaml": yaml.safe_dump(policy)}})
    kubectl("patch", "configmap", "kube-extender-policy", "-n", namespace, "--patch", patch)


@pytest.fixture
def kustomized(image, tmp_path):
    shutil.copytree(ROOT / "manifests", tmp_path / "manifests")
    version = json.loads(kubectl("get", "--raw=/version"))["gitVersion"]
    images = [
        {"name": "kube-extender", "newName": image[0], "newTag": image[1]},
        {"name": "registry.k8s.io/kube-scheduler", "newTag": version},
    ]
    overlay = {"resources": ["manifests"], "images": images}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    kubectl("apply", "--kustomize", tmp_path)
    yield Release("kube-extender")
    kubectl("delete", "--kustomize", tmp_path)


def test_plain_yaml_installs_the_scheduler(kustomized, workloads):
    kustomized.wait_ready()
    set_policy(kustomized.namespace)
    leader = kustomized.leader()
    wait(lambda: "two-per-node" in leader.exec("extender", "status"), "the edit to apply")

    workloads.deploy(5, rule="two-per-node")
    assert workloads.settle(running=4, refused=1, by="two-per-node") == [2, 2]
    assert forbidden_requests(leader.all_logs()) == []


@pytest.fixture
def static_pod(image):
    """Follows "Extend the default scheduler" in docs/install.md, and then undoes it."""
    [node] = get("nodes", "-l", "node-role.kubernetes.io/control-plane")["items"]
    node, directory = node["metadata"]["name"], "/etc/kubernetes/kube-extender"
    scheduler = Replica("kube-system", f"kube-scheduler-{node}")

    def runs(containers):
        name = f"--field-selector=metadata.name={scheduler.name}"
        pods = get("pods", "-n", "kube-system", name)["items"]  # None while it is being replaced.
        return any(is_ready(p) and len(p["spec"]["containers"]) == containers for p in pods)

    objects = ("-f", STATIC / "rbac.yaml", "-f", STATIC / "policy.yaml")
    kubectl("apply", *objects)
    set_policy("kube-system")
    on_node(node, "mkdir", "-p", directory)
    for name in ("scheduler-config.yaml", "kube-scheduler+strategic.yaml"):
        text = re.sub(r"image: .*", f"image: {':'.join(image)}", (STATIC / name).read_text())
        on_node(node, "tee", f"{directory}/{name}", stdin=text)

    def shell(script):
        on_node(node, "sh", "-ec", f"cd {directory}\n{script}")

    try:
        shell("""
            cp ../manifests/kube-scheduler.yaml stock.yaml
            kubectl patch --local -f stock.yaml --patch-file kube-scheduler+strategic.yaml \\
              -o yaml >patched.yaml
            mv patched.yaml ../manifests/kube-scheduler.yaml
        """)
        wait(lambda: runs(containers=2), "the static pod to gain the extender")
        yield scheduler
    finally:
        shell("mv stock.yaml ../manifests/kube-scheduler.yaml")
        wait(lambda: runs(containers=1), "the stock static pod to return")
        kubectl("delete", *objects)


def test_default_scheduler_enforces_the_policy(static_pod, workloads):
    workloads.deploy(5, rule="two-per-node", schedulerName="default-scheduler")
    assert workloads.settle(running=4, refused=1, by="two-per-node") == [2, 2]
    assert f'"Bound pod" pod="{workloads.namespace}/' in static_pod.logs("-c", "extender")
    assert forbidden_requests(static_pod.all_logs()) == []

    inside = "exec", static_pod.name, "-n", "kube-system", "-c", "extender", "--"
    assert "two-per-node" in kubectl(*inside, "extender", "status")
    without_certificate = "env", "-u", "EXTENDER_CLIENT_CERTIFICATE", "-u", "EXTENDER_CLIENT_KEY"
    with pytest.raises(CommandError, match="give a --client-certificate"):
        kubectl(*inside, *without_certificate, "extender", "status")
