"""No pod that asks for a GPU is bound without its cards, under any names, `match` or mode."""

import pytest

from extender._framework.policy import PolicyError
from extender.sandbox._device_plugin import card, gpu_node
from extender.testing import Cluster, node, pod
from tests.support.gpus import cluster_with, container, gpu_pod, place

OURS = {"matchLabels": {"team": "ours"}}
LEFT_OUT = {
    "pod": {"match": {"podSelector": OURS}},
    "namespace": {"match": {"namespaceSelector": OURS}},
    "node": {"match": {"nodeSelector": OURS}},
    "audit": {"mode": "audit"},
}
NAMES = {
    "resourceCountName": "example.com/vgpu",
    "resourceMemoryName": "example.com/mem",
    "resourceMemoryPercentageName": "example.com/percent",
    "resourceCoreName": "example.com/cores",
    "resourcePriorityName": "example.com/priority",
}


def mixed(**rule):
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}}
    nvidia = node("nvidia", resources={"nvidia.com/gpu": 2})
    return cluster_with(namespace, gpu_node("hami", 1), nvidia, node("cpu"), **rule)


@pytest.mark.parametrize("rule", [{}, *LEFT_OUT.values()], ids=["enforced", *LEFT_OUT])
@pytest.mark.parametrize("resource", ["gpumem", "gpumem-percentage", "gpucores"])
def test_share_without_a_count_goes_nowhere_and_the_reason_names_the_count(resource, rule):
    cluster, manifest = mixed(**rule), pod("p", limits={f"nvidia.com/{resource}": 50})
    assert all("no limit for nvidia.com/gpu" in each for each in cluster.filter(manifest).values())
    assert "nvidia.com/gpu" in cluster.bind(manifest, "cpu")


def test_one_container_without_a_count_holds_back_its_pod():
    init = container("init", 0) | {"resources": {"limits": {"nvidia.com/gpumem": 1}}}
    assert "no limit for" in place(mixed(), gpu_pod("p", mem=1, initContainers=[init]))


def test_running_pod_without_a_count_closes_no_card():
    cluster = cluster_with(gpu_node("n", 1), pod("old", node="n", limits={"nvidia.com/gpumem": 9}))
    assert place(cluster, gpu_pod("p")) == "GPU-n-0,NVIDIA,16000,100:;"


@pytest.mark.parametrize("rule", LEFT_OUT.values(), ids=LEFT_OUT)
def test_pod_that_the_rule_leaves_out_stays_off_hamis_nodes_alone(rule):
    cluster = mixed(**rule)
    assert cluster.feasible(gpu_pod("p"), ["hami", "nvidia"]) == ["nvidia"]
    assert "rule gpu: the pod would get no GPU" in cluster.bind(gpu_pod("p"), "hami")
    assert cluster.preempt(gpu_pod("p"), {"hami": []}) == []
    assert cluster.bind(pod("plain"), "hami") is None


def test_rule_cannot_merely_prefer():
    with pytest.raises(PolicyError, match="allocates"):
        mixed(mode="prefer")


def test_each_of_two_rules_serves_its_own_pool_beside_one_in_audit():
    rules = [
        {
            "name": name,
            "plugin": "GPUShare",
            "match": {"nodeSelector": {"matchLabels": {"p": name}}},
        }
        for name in "ab"
    ]
    cluster = Cluster.from_policy(
        [{"name": "trial", "plugin": "GPUShare", "mode": "audit"}, *rules]
    )
    cluster.apply(*(gpu_node(name, 1, labels={"p": name}) for name in "abc"))
    assert [cluster.schedule(gpu_pod(f"p{n}")) is not None for n in range(3)] == [True, True, False]
    assert not cluster.nodes["c"].pods


def test_node_of_nvidias_own_plugin_takes_only_pods_that_want_any_whole_cards():
    cluster = mixed(args={"defaultMemory": 2000})
    for picky in {"mem": 1}, {"percent": 50}, {"wants": {"use-gputype": "T4"}}:
        assert "cannot share" in cluster.filter(gpu_pod("picky", **picky))["nvidia"]
    assert cluster.bind(gpu_pod("p", 2), "nvidia") is None
    assert [dict(each.annotations) for each in cluster.nodes["nvidia"].pods] == [{}]
    assert cluster.bind(gpu_pod("next"), "nvidia") is None


@pytest.mark.parametrize("rule", [{}, LEFT_OUT["node"]], ids=["selected", "left out"])
def test_hamis_node_is_not_taken_for_nvidias_before_it_has_registered_its_cards(rule):
    starting = node("n", resources={"nvidia.com/gpu": 10}, labels={"gpu": "on"})
    assert cluster_with(starting, **rule).feasible(gpu_pod("p")) == []


@pytest.mark.parametrize(
    ("args", "limits", "share"),
    [
        ({}, {"mem": 3000, "cores": 30}, "3000,30"),
        ({}, {"percent": 25}, "4000,0"),
        ({}, {"mem": 12000, "percent": 50}, "8000,0"),
        ({"memoryFactor": 1024}, {"mem": 3}, "3072,0"),
        ({"memoryFactor": 1024, "defaultMemory": 2000}, {}, "2000,0"),
        ({"defaultMemory": 2000}, {"percent": 50}, "8000,0"),
        ({"defaultMemory": 2000, "defaultCores": 10}, {}, "2000,10"),
        ({"defaultCores": 10}, {"mem": 1}, "1,10"),
        ({"defaultCores": 10}, {"mem": 1, "cores": 0}, "1,0"),
        ({"defaultCores": 10}, {}, "16000,100"),
    ],
)
def test_reads_a_request_by_hamis_settings(args, limits, share):
    cluster = cluster_with(gpu_node("n", [card("A")]), args=NAMES | args)
    asked = {f"example.com/{name}": amount for name, amount in {"vgpu": 1, **limits}.items()}
    assert place(cluster, pod("p", limits=asked)) == f"A,NVIDIA,{share}:;"
    (row,) = (each for each in cluster.plugin.report() if each.get("gpu") == "A")
    assert row["MiB"] == f"{share.partition(',')[0]}/16000"


def test_other_names_replace_the_usual_ones():
    cluster = mixed(args=NAMES)
    assert cluster.plugin.unadvertised_resources == {*NAMES.values()} - {"example.com/vgpu"}
    assert "example.com/vgpu" in place(cluster, pod("p", limits={"example.com/mem": 1}))
    assert cluster.bind(gpu_pod("whole"), "nvidia") is None


@pytest.mark.parametrize(
    ("args", "mistake"),
    [
        ({"resourceCountName": "gpu"}, "resourceCountName"),
        ({"resourceCoreName": "nvidia.com/gpumem"}, "two resources"),
        ({"resourceCoreName": "kubernetes.io/cores"}, "not an extended resource"),
        ({"memoryFactor": 0}, "memoryFactor"),
        ({"defaultMemory": "3Gi"}, "defaultMemory"),
        ({"defaultCores": 101}, "defaultCores"),
    ],
)
def test_refuses_settings_that_cannot_work(args, mistake):
    with pytest.raises(PolicyError, match=mistake):
        cluster_with(args=args)
