"""`extender check-hami` lists what a cluster uses of HAMi that GPUShare lacks."""

import json

import pytest
import yaml

from extender.sandbox import node, pod
from extender.sandbox._device_plugin import card, gpu_node
from extender.testing import Cluster
from tests.support.commands import error_of, output_of, words
from tests.support.gpus import gpu_pod
from tests.support.workloads import workload

LABELS = {"app.kubernetes.io/component": "hami-scheduler"}


@pytest.fixture
def command(proxy):
    return "check-hami", "--kubeconfig", proxy.kubeconfig()


def settings(text):
    metadata = {"name": "hami-scheduler-device", "labels": LABELS}
    return {"kind": "ConfigMap", "metadata": metadata, "data": {"device-config.yaml": text}}


def test_lists_what_is_lacking_and_prints_the_rule_for_hamis_settings(api, proxy, command):
    count = "example.com/vgpu"
    nvidia = {"resourceCountName": count, "memoryFactor": 1024, "defaultMemory": 0}
    nvidia |= {"runtimeClassName": "nvidia", "overwriteEnv": False, "gpuCorePolicy": "default"}
    scheduler = workload("Deployment", "hami-scheduler")
    scheduler["metadata"]["labels"] = LABELS
    flags = ["scheduler", "--node-scheduler-policy=spread", "--gpu-scheduler-policy=topology-aware"]
    scheduler["spec"]["template"]["spec"]["containers"][0]["command"] = flags
    api.create_all(
        [
            settings(yaml.safe_dump({"nvidia": nvidia})),
            scheduler,
            gpu_node("fine", 1, count_name=count),
            gpu_node("mig", [card("A", mode="mig")], count_name=count),
            gpu_node("renamed", 1),
            node("dcu", annotations={"hami.io/node-dcu-register": ""}),
            pod("fine", limits={count: 1, "nvidia.com/gpumem": 3}),
            pod("ranked", limits={count: 1, "nvidia.com/priority": 1}),
            pod("plain", annotations={"hami.io/device-scoring-weights": ""}),
        ]
    )

    report = json.loads(output_of(*command, "-o", "json"))

    assert {each["feature"]: each["usedBy"] for each in report["lacking"]} == {
        "the setting runtimeClassName": ["default/hami-scheduler-device"],
        "a default card policy": ["default/hami-scheduler"],
        "other vendors' devices": ["dcu"],
        "dynamic MIG": ["mig"],
        "an unknown name for the count": ["renamed"],
        "task priority": ["default/ranked"],
    }
    text, _, rule = output_of(*command).partition("The rule for these settings:")
    assert "3 NVIDIA nodes and 2 GPU pods" in text
    assert "CUDA_TASK_PRIORITY in the container. Used by default/ranked" in words(text)
    args = Cluster.from_policy(yaml.safe_load(rule)).plugin.args
    assert (args.resource_count_name, args.memory_factor, args.strategy) == (count, 1024, "spread")
    assert len(proxy.requests()) == len(proxy.requests("list"))


def test_says_what_it_could_not_read(api, proxy, command):
    api.create_all([gpu_node("n", 1), gpu_pod("p", mem=1)])
    text = words(output_of(*command))
    assert "defaults are assumed. Nothing was found that GPUShare lacks." in text

    api.create(settings("nvidia: [unclosed"))
    assert "ConfigMap default/hami-scheduler-device" in error_of(*command)

    with proxy.fail("list", "configmaps", 403):
        assert "settings were not all read" in words(output_of(*command))
        with proxy.fail("list", "pods", 403):
            assert "cannot list pods" in error_of(*command)
