"""What the chart exposes and may do, and how pods get onto its scheduler and off again."""

import json

import pytest

from e2e.tools import CommandError, get, kubectl, wait
from e2e.workloads import name_of

REQUEST = """
import sys, urllib.error, urllib.request
method, url = sys.argv[1:]
try:
    print(urllib.request.urlopen(urllib.request.Request(url, method=method), timeout=60).status)
except urllib.error.HTTPError as error:
    print(error.status)
except urllib.error.URLError as error:
    print(type(error.reason).__name__)
"""


def test_pod_ip_serves_only_health_and_metrics(release):
    client, server = release.replicas()
    address = server.pod()["status"]["podIP"]

    def request(method, port, path):
        return client.exec(
            "python", "-c", REQUEST, method, f"http://{address}:{port}{path}"
        ).strip()

    assert request("GET", 8081, "/readyz") == "200"
    assert request("GET", 8081, "/metrics") == "200"
    assert request("GET", 8081, "/status") == "404"
    assert request("POST", 8081, "/bind") == "404"
    assert request("POST", 8888, "/bind") == "ConnectionRefusedError"


def test_service_account_may_write_the_plan_but_not_the_policy(release):
    def can(*request):
        account = f"--as=system:serviceaccount:{release.namespace}:kube-extender"
        kubectl("auth", "can-i", *request, account, "-n", release.namespace)

    can("update", "configmaps/kube-extender-policy-plan")
    can("watch", "runtimeclasses")  # From rbac.extraRules.
    for request in ("update configmaps/kube-extender-policy", "list configmaps", "get secrets"):
        with pytest.raises(CommandError, match=r"(?m)^no\b"):
            can(*request.split())


def test_gpu_pod_is_routed_and_counted_and_cannot_skip_the_scheduler(release, workloads):
    def admitted(**options):
        pod = workloads.pod("shared", schedulerName="default-scheduler", **options)
        pod["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpumem": 3000}}
        flags = "--dry-run=server", "--output=json", "--filename=-"
        return json.loads(kubectl("create", *flags, stdin=json.dumps(pod)))["spec"]

    spec = admitted()
    assert spec["schedulerName"] == "extender-scheduler"
    assert spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    with pytest.raises(CommandError, match="use a nodeSelector"):
        admitted(nodeName="any")
    # The controller manager checks each expression against the types of a pod.
    for policy in get("validatingadmissionpolicies")["items"]:
        assert policy["status"]["typeChecking"] == {}


def test_labelled_namespace_is_routed_and_backing_out_strands_no_pod(release, workloads):
    def admitted(namespace, scheduler="default-scheduler"):
        return kubectl(
            *("run", "trial", "--image=none", "--dry-run=server", "-n", namespace),
            f'--overrides={{"spec": {{"schedulerName": "{scheduler}"}}}}',
            "--output=jsonpath={.spec.schedulerName}",
        )

    shop = workloads.namespace
    assert admitted(shop) == "default-scheduler"
    kubectl("label", "ns", "kube-system", shop, "kube-extender/scheduler=extender-scheduler")
    wait(lambda: admitted(shop) == "extender-scheduler", "the namespace to be routed")
    assert admitted(shop, "another-scheduler") == "another-scheduler"
    assert admitted("kube-system") == "default-scheduler"

    workloads.deploy(5, rule="two-per-node", schedulerName="default-scheduler")
    assert workloads.settle(running=4, refused=1, by="two-per-node") == [2, 2]
    running = set(map(name_of, workloads.bound()))

    # The steps under "Back out" in docs/install.md.
    kubectl("label", "namespaces", "-l", "kube-extender/scheduler", "kube-extender/scheduler-")
    wait(lambda: admitted(shop) == "default-scheduler", "the routing to end")
    release.uninstall()
    stranded = "--field-selector=spec.schedulerName=extender-scheduler,spec.nodeName="
    kubectl("delete", "pods", "--all-namespaces", stranded)

    workloads.settle(running=5)
    assert running < set(map(name_of, workloads.bound()))
