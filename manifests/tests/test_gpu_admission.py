"""What HAMi's webhook did, as the chart's admission policies do it in the real API server."""

from contextlib import contextmanager

import pytest

from extender.sandbox import Api, node, pod, wait_until
from extender.sandbox._api import ApiError
from tests.support.sandbox import Sandbox

SERVED = "--api-versions=admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy"
OURS, DEFAULT = "extender-scheduler", "default-scheduler"
GPU, MEMORY = "nvidia.com/gpu", "nvidia.com/gpumem"
IGNORE = {"hami.io/webhook": "ignore"}
ASSIGNMENT = {
    "hami.io/vgpu-devices-allocated": "GPU-a,NVIDIA,3000,0:;",
    "hami.io/vgpu-devices-to-allocate": "GPU-a,NVIDIA,3000,0:;",
    "hami.io/vgpu-node": "a",
    "hami.io/bind-phase": "allocating",
    "hami.io/bind-time": "1",
    "hami.io/vgpu-time": "1",
}
PODS = {"apiGroups": [""], "resources": ["pods", "pods/status"], "verbs": ["*"]}
NODES = {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]}


@pytest.fixture(scope="module")
def sandbox():
    flags = [
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ]
    with Sandbox(api_server_flags=flags) as sandbox:
        sandbox.api.create({"kind": "Namespace", "metadata": {"name": "own", "labels": IGNORE}})
        sandbox.api.create(node("a"))
        yield sandbox


def user(sandbox, name, *rules):
    api = Api(sandbox.api.url, sandbox.create_user(name, rules), sandbox._tls)
    wait_until(lambda: not refusal(admit, api, pod("trial")), f"the rights of {name}")
    return api


@pytest.fixture(scope="module")
def tenant(sandbox):
    return user(sandbox, "tenant", PODS)


def admit(api, manifest):
    path = f"/api/v1/namespaces/{manifest['metadata']['namespace']}/pods?dryRun=All"
    return api.request("POST", path, manifest)["spec"]


def refusal(action, *arguments, **options):
    try:
        action(*arguments, **options)
    except ApiError as error:
        return str(error)
    return ""


def asking(limits, **options):
    return pod("trial", limits=limits, **{"scheduler": DEFAULT} | options)


@contextmanager
def in_force(api, tenant, objects, count):
    group = "/apis/admissionregistration.k8s.io"
    paths = []
    for (kind, name), found in objects.items():
        if "Admission" in kind:
            plural = kind.lower() + "s" if kind.endswith("Binding") else kind.lower()[:-1] + "ies"
            collection = f"{group}/{found['apiVersion'].split('/')[1]}/{plural}"
            api.request("POST", collection, found)
            paths.append(f"{collection}/{name}")
    wait_until(lambda: admit(tenant, asking({count: 1}))["schedulerName"] == OURS)
    wait_until(lambda: refusal(admit, tenant, asking({count: 1}, node="a")))
    wait_until(lambda: refusal(admit, tenant, pod("trial", annotations=ASSIGNMENT)))
    yield
    for path in paths:
        api.request("DELETE", path)


@pytest.fixture(scope="module", autouse=True)
def shortest_rule(sandbox, tenant, render):
    objects = render(SERVED, policy={"rules": [{"name": "gpu", "plugin": "GPUShare"}]})
    with in_force(sandbox.api, tenant, objects, GPU):
        yield


@pytest.mark.parametrize(
    ("manifest", "scheduler", "count"),
    [
        (asking({GPU: 2, MEMORY: 3000}), OURS, "2"),
        (asking({MEMORY: 3000}), OURS, "1"),
        (asking({"nvidia.com/gpumem-percentage": 50}), OURS, "1"),
        (asking({"nvidia.com/gpucores": 30}, scheduler=OURS), OURS, "1"),
        (asking({GPU: 0, MEMORY: 3000}), OURS, "0"),
        (asking({GPU: 0}), DEFAULT, "0"),
        (asking({MEMORY: "0k"}), DEFAULT, None),
        (asking({"cpu": 1}), DEFAULT, None),
        (asking(None), DEFAULT, None),
        (asking({MEMORY: 3000}, scheduler="volcano"), "volcano", None),
        (asking({MEMORY: 3000}, namespace="own"), DEFAULT, None),
        (asking({MEMORY: 3000}, labels=IGNORE), DEFAULT, None),
    ],
)
def test_gpu_pod_is_routed_and_given_a_missing_count(tenant, manifest, scheduler, count):
    spec = admit(tenant, manifest)
    resources = spec["containers"][0]["resources"]
    assert spec["schedulerName"] == scheduler
    assert [resources.get(each, {}).get(GPU) for each in ("limits", "requests")] == [count] * 2


def test_each_container_that_lacks_a_count_gets_one(tenant):
    def containers(prefix, *limits):
        return [
            {"name": f"{prefix}-{n}", "image": "none", "resources": {"limits": each}}
            for n, each in enumerate(limits)
        ]

    manifest = asking(None, initContainers=containers("init", {}, {MEMORY: 1}))
    assert admit(tenant, manifest)["schedulerName"] == OURS

    manifest["spec"]["containers"] = containers("app", *[{MEMORY: 1}, {}, {GPU: 2}] * 100)
    spec = admit(tenant, manifest)

    admitted = spec["initContainers"] + spec["containers"]
    counts = [each["resources"].get("limits", {}).get(GPU) for each in admitted]
    assert counts == [None, "1", *["1", None, "2"] * 100]


@pytest.mark.parametrize(
    ("manifest", "refused"),
    [
        (asking({GPU: 1}, node="a"), True),
        (asking({MEMORY: 3000}, node="a", scheduler="volcano"), True),
        (asking({GPU: 1}, node="a", labels=IGNORE), True),
        (asking({GPU: 1}, node="a", namespace="own"), False),
        (asking({GPU: 0}, node="a"), False),
        (asking(None, node="a"), False),
    ],
)
def test_gpu_pod_with_a_node_name_is_refused(tenant, manifest, refused):
    message = refusal(admit, tenant, manifest)
    assert "use a nodeSelector" in message if refused else message == ""


def test_only_the_device_plugin_and_its_like_can_change_which_card_a_pod_has(sandbox, tenant):
    plugin = user(sandbox, "device-plugin", PODS, NODES)
    tenant.create(pod("shared", limits={GPU: 1}))
    binding = {"metadata": {"name": "shared", "annotations": ASSIGNMENT}, "target": {"name": "a"}}
    sandbox.api.request("POST", "/api/v1/namespaces/default/pods/shared/binding", binding)

    def annotate(api, annotations, **options):
        patch = {"metadata": {"annotations": annotations}}
        return refusal(api.patch, "Pod", "shared", patch, **options)

    for key in ASSIGNMENT:
        assert "which GPU a pod has" in annotate(tenant, {key: "other"})
        assert "which GPU a pod has" in annotate(tenant, {key: None})
        assert "which GPU a pod has" in annotate(tenant, {key: ""}, subresource="status")
        forged = pod("forged", namespace="own", annotations={key: ""})
        assert "which GPU a pod has" in refusal(admit, tenant, forged)
    assert "which GPU a pod has" in annotate(tenant, None)

    assert annotate(tenant, {"hami.io/gpu-scheduler-policy": "spread", "note": "mine"}) == ""
    tenant.set_ready("shared")
    consumed = {"hami.io/vgpu-devices-to-allocate": ";", "hami.io/bind-phase": "success"}
    wait_until(lambda: annotate(plugin, consumed) == "")
    tenant.delete("Pod", "shared")


@pytest.mark.parametrize("source", ["text", "values"])
def test_policies_follow_the_resource_names_of_the_rule(sandbox, tenant, render, source):
    count, memory = f"{source}.example/card", f"{source}.example/mib"
    values = {
        "text": {
            "policy": "rules:\r\n- plugin: GPUShare\r\n  # resourceCountName: old.example/card\r\n"
            f"  args: {{resourceCountName: {count}, 'resourceMemoryName': \"{memory}\"}}\r\n"
        },
        "values": {
            "gpuShare": {"enabled": True, "resourceCountName": count, "resourceMemoryName": memory}
        },
    }
    objects = render(SERVED, release=source, **values[source])

    with in_force(sandbox.api, tenant, objects, count):
        limits = admit(tenant, asking({memory: 3000}))["containers"][0]["resources"]["limits"]

    assert limits == {count: "1", memory: "3k"}
    config = objects["ConfigMap", f"{source}-kube-extender-scheduler"]["data"]["config.yaml"]
    assert f"- {memory}\n" in config
    assert f"- {MEMORY}\n" not in config
