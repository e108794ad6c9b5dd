"""What the chart grants and configures, as the real API server and kube-scheduler take it."""

from contextlib import ExitStack
from http.client import HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from extender.sandbox import Api, node, pod, wait_until
from extender.sandbox._api import ApiError
from tests.support import custom_resources
from tests.support.scenes import priority_class

CRD = Path(__file__).parents[1] / "chart/crds/schedulingrules.yaml"
ACCOUNT = "system:serviceaccount:ops:kube-extender"
OPTIONAL = [
    ("create", "", "pods/eviction", "shop"),
    ("create", "", "pods", "placeholders"),
    ("patch", "", "nodes", ""),
    ("watch", "", "resourcequotas", ""),
    ("watch", "kube-extender.dev", "schedulingrules", ""),
    ("patch", "kube-extender.dev", "schedulingrules/status", ""),
]


@pytest.fixture(scope="module")
def api(sandbox):
    for name in "ops", "placeholders":
        sandbox.api.create({"kind": "Namespace", "metadata": {"name": name}})
    return sandbox.api


@pytest.fixture
def install(api):
    installed = []

    def install(objects):
        for key, found in objects.items():
            if key not in [each for each, _ in installed]:
                installed.append((key, api.create(found)["metadata"].get("namespace")))

    yield install
    for (kind, name), namespace in installed:
        api.delete(kind, name, namespace)


def token_of(api):
    path = "/api/v1/namespaces/ops/serviceaccounts/kube-extender/token"
    return api.request("POST", path, {"spec": {}})["status"]["token"]


def may(api, verb, group, resource, namespace):
    resource, _, subresource = resource.partition("/")
    request = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    spec = {"user": ACCOUNT, "resourceAttributes": {**request, "namespace": namespace}}
    review = api.create({"kind": "SubjectAccessReview", "metadata": {}, "spec": spec})
    return review["status"]["allowed"]


def test_rights_to_evict_create_and_lock_are_granted_only_when_asked(api, install, render):
    usual = render()
    install(usual)
    wait_until(lambda: may(api, "create", "", "pods/binding", "shop"))
    assert [right for right in OPTIONAL if may(api, *right)] == []
    assert not may(api, "create", "", "pods", "ops")
    assert may(api, "list", "metrics.k8s.io", "nodes", "")  # for LoadAware

    on = {"enabled": True}
    scale_up = {"enabled": True, "namespace": "placeholders"}
    asked = render(preempt=on, gpuShare=on, ruleObjects=on, scaleUp=scale_up)
    install(asked)
    api.patch("ClusterRole", "kube-extender", asked["ClusterRole", "kube-extender"])

    wait_until(lambda: all(may(api, *right) for right in OPTIONAL))
    assert not may(api, "create", "", "pods", "ops")
    assert not may(api, "create", "", "pods", "shop")


def test_extender_runs_with_the_charts_flags_and_rights(sandbox, api, install, render):
    on = {"enabled": True}
    objects = render(preempt=on, ruleObjects=on, scaleUp=on | {"form": "karpenter"})
    install(objects)
    custom_resources.install(api, yaml.safe_load(CRD.read_text()))
    rule = {"plugin": "GroupCap", "preempt": True, "scaleUp": True, "args": {"max": 1}}
    head = {"apiVersion": "kube-extender.dev/v1", "kind": "SchedulingRule"}
    api.create({**head, "metadata": {"name": "one"}, "spec": rule})
    api.create_all([node("only"), priority_class("urgent", 1000)])
    api.create(pod("victim", node="only"))
    container = objects["Deployment", "kube-extender"]["spec"]["template"]["spec"]["containers"][0]
    flags = [flag for flag in container["args"][1:] if "listen" not in flag]
    kubeconfig = sandbox.write_kubeconfig(user=token_of(api))
    extender = sandbox.start_extender(*flags, kubeconfig=kubeconfig)
    scheduler = sandbox.start_scheduler(extender)
    try:
        api.create(pod("urgent", priorityClassName="urgent"))
        wait_until(lambda: api.node_of("urgent"), "the eviction", timeout=90)
        api.create(pod("waiting"))
        wait_until(lambda: api.list("Pod", "ops"), "a placeholder", timeout=90)

        [ready] = api.get("SchedulingRule", "one")["status"]["conditions"]
        assert ready["reason"] == "InForce"
        assert "forbidden" not in extender.log
    finally:
        scheduler.kill()
        extender.kill()
        api.delete_all("Lease", "ops")
        api.delete_all("Pod")
        api.delete_all("Node")


def test_replicas_outrank_the_pods_that_fill_the_cluster(sandbox, api, install, render):
    objects = render()
    install(objects)
    template = objects["Deployment", "kube-extender"]["spec"]["template"]
    api.create_all([node("only", cpu=1), priority_class("high", 1000)])
    api.create(priority_class("highest", 1_000_000_000))
    scheduler = sandbox.start_scheduler(name="default-scheduler")
    whole_node = {"requests": {"cpu": 1}, "scheduler": "default-scheduler"}
    try:
        api.create(pod("first", node="only", priorityClassName="high", **whole_node))
        api.create({"kind": "Pod", "metadata": {"name": "replica"}, "spec": template["spec"]})
        wait_until(lambda: api.node_of("replica"), "the replica to preempt")

        api.create(pod("rival", priorityClassName="highest", **whole_node))

        wait_until(lambda: "No preemption victims" in api.scheduling_message("rival"))
        assert "deletionTimestamp" not in api.get("Pod", "replica")["metadata"]
    finally:
        scheduler.kill()
        api.delete_all("Pod")
        api.delete_all("Node")


def test_leases_are_renewed_while_service_accounts_are_starved(sandbox, api, install, render):
    install(render(flowSchema={"enabled": False}))
    account = Api(api.url, token_of(api), sandbox._tls)
    leases = "/apis/coordination.k8s.io/v1/namespaces/ops/leases"
    names = "kube-extender-binder", "kube-extender-scheduler"

    def succeeds(method, path, body=None):
        try:
            return account.request(method, path, body)
        except ApiError as error:
            if error.status not in (403, 429):
                raise
            return None

    def renews(name):
        lease = succeeds("GET", f"{leases}/{name}")
        return lease and succeeds("PUT", f"{leases}/{name}", lease)

    for name in names:
        wait_until(lambda name=name: succeeds("POST", leases, {"metadata": {"name": name}}))

    # Service accounts get a level of a few seats, which a neighbour fills with slow requests.
    limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "lendablePercent": 0}
    level = {"type": "Limited", "limited": {**limited, "limitResponse": {"type": "Reject"}}}
    schema = api.get("FlowSchema", "service-accounts")["spec"]
    schema["matchingPrecedence"] -= 1
    schema["priorityLevelConfiguration"]["name"] = "full"
    specs = {"PriorityLevelConfiguration": level, "FlowSchema": schema}
    install(
        {
            (k, "full"): {"kind": k, "metadata": {"name": "full"}, "spec": s}
            for k, s in specs.items()
        }
    )
    writes = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]}
    headers = {"Authorization": f"Bearer {sandbox.create_user('neighbour', [writes])}"}

    with ExitStack() as slow_requests:

        def starved():
            connection = HTTPSConnection(urlsplit(api.url).netloc, context=sandbox._tls)
            slow_requests.callback(connection.close)
            unfinished = {**headers, "Content-Type": "application/json", "Content-Length": "9"}
            connection.request("POST", "/api/v1/namespaces/default/configmaps", b"{", unfinished)
            return not any(map(renews, names))

        wait_until(starved, "the renewals to starve", interval=0.2)

        install(render())

        wait_until(lambda: all(map(renews, names)), "the renewals to get through")
        with pytest.raises(ApiError, match="429"):
            account.request("GET", "/api/v1/nodes")


def test_static_pod_needs_no_flow_schema(api):
    schema = api.get("FlowSchema", "system-leader-election")["spec"]
    assert schema["priorityLevelConfiguration"]["name"] == "leader-election"
    [rule] = schema["rules"]
    assert {"kind": "User", "user": {"name": "system:kube-scheduler"}} in rule["subjects"]
    assert any("leases" in each["resources"] for each in rule["resourceRules"])


def test_kube_scheduler_runs_the_profile_and_leaves_gpu_fractions_alone(sandbox, api, render):
    packing = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    scheduler = {"profile": {"pluginConfig": [packing]}, "clientConnection": {"qps": 200}}
    objects = render(gpuShare={"enabled": True}, scheduler=scheduler)
    config = yaml.safe_load(objects["ConfigMap", "kube-extender-scheduler"]["data"]["config.yaml"])
    config["clientConnection"]["kubeconfig"] = str(sandbox.kubeconfig)
    config["extenders"] = []
    sandbox.start_scheduler(config=config)
    api.create(node("a", resources={"nvidia.com/gpu": 10}))

    api.create(pod("shared", limits={"nvidia.com/gpu": 1, "nvidia.com/gpumem": 3000}))

    assert wait_until(lambda: api.node_of("shared")) == "a"
