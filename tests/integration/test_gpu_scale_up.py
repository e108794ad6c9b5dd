"""GPUShare with an autoscaler: from no GPU node to as many as are needed, and back."""

import subprocess
import sys

import pytest
import yaml

from extender.sandbox import node, pod, wait_until
from extender.sandbox._device_plugin import DevicePlugin, gpu_node
from tests.support.autoscaler import Autoscaler
from tests.support.cluster import ROOM_RULES
from tests.support.gpus import gpu_pod
from tests.support.scenes import (
    placements,
    policy_text,
    wait_for_bind,
    wait_for_note,
    wait_for_refusal,
)

RULE = {"name": "gpu", "plugin": "GPUShare"}


@pytest.fixture(scope="module")
def token(control_plane):
    locks = {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]}
    return control_plane.create_user("gpu-scale-up", [*ROOM_RULES, locks])


@pytest.fixture(scope="module")
def profiles(tmp_path_factory):
    (policy := tmp_path_factory.mktemp("gpu") / "policy.json").write_text(policy_text(RULE))
    command = [sys.executable, "-m", "extender", "scheduler-config", "--policy", policy]
    return {"profiles": yaml.safe_load(subprocess.check_output(command))["profiles"]}


@pytest.fixture
def start(sandbox, api, serve, proxy, token, profiles):
    def start(**rule):
        api.create(node("cpu"))
        extender = serve(policy=[RULE | rule], kubeconfig=proxy.kubeconfig(token))
        sandbox.start_scheduler(extender, config=profiles)
        return extender

    return start


def placeholders(api):
    return api.list("Pod", labels="kube-extender/placeholder")


def test_from_no_gpu_node_to_as_many_as_are_needed_and_back(api, start):
    start(scaleUp=True)
    names = ["one", "two", "three"]
    autoscaler = Autoscaler(api, {"cards": 1}, make=gpu_node, returns_after=20)

    with DevicePlugin(api), autoscaler:
        api.create_all(gpu_pod(name, mem=7000) for name in names)
        wait_until(lambda: len(placements(api)) == 3, timeout=120)
        for name in names:
            api.delete("Pod", name)
        wait_until(lambda: len(api.list("Node")) == 1, timeout=60)

    assert len(autoscaler.added) == 2
    assert not placeholders(api)


def test_a_node_whose_cards_come_late_is_the_only_one_asked_for(api, start):
    extender = start(scaleUp=True)
    api.create(gpu_pod("waiting", mem=7000))
    wait_until(lambda: placeholders(api))

    api.create_all([node("new", labels={"gpu": "on"}), pod("web", node="new")])
    wait_for_note(extender, "waiting", "until the new node new is used")
    wait_until(lambda: not placeholders(api))
    ready = gpu_node("new", 1)
    api.patch("Node", "new", {"status": ready["status"]}, subresource="status")
    api.patch("Node", "new", {"metadata": ready["metadata"]})

    assert wait_for_bind(api, "waiting") == "new"
    assert len(extender.log_lines("Created placeholder")) == 1


def test_a_waiting_pod_lands_as_soon_as_a_gpu_node_joins(api, start):
    start()

    with DevicePlugin(api):
        for name, refusal in ("first", "Insufficient nvidia.com/gpu"), ("second", "GPU memory"):
            api.create(gpu_pod(name, mem=9000))
            wait_for_refusal(api, name, refusal)
            api.create(gpu_node(f"for-{name}", 1))

            assert wait_for_bind(api, name) == f"for-{name}"  # kube-scheduler takes five minutes
