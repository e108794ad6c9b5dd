"""What metrics, Events, `status` and `explain` say of GPUs."""

import subprocess
import sys

import pytest

from extender._plugins import GPUShare
from extender._server.scheduler_config import scheduler_config
from extender.sandbox import node, wait_until
from extender.sandbox._device_plugin import DevicePlugin, card, gpu_node
from tests.support.gpus import REGISTER, gpu_pod
from tests.support.scenes import wait_for_refusal

RULE = {"name": "gpu", "plugin": "GPUShare"}
PROFILES = {"profiles": scheduler_config(unadvertised=GPUShare.unadvertised_resources)["profiles"]}
A, B, C = card("GPU-A"), card("GPU-B"), card("GPU-C")


def run(extender, *words):
    command = [sys.executable, "-m", "extender", *words, "--server", extender.url]
    return " ".join(subprocess.run(command, capture_output=True, text=True).stdout.split())


def test_failed_and_vanished_cards_are_named(sandbox, api):
    api.create(gpu_node("n", [A, B, C]))
    api.create(gpu_pod("p", mem=4000, node="n", ledger="GPU-C,NVIDIA,4000,0:;"))
    extender = sandbox.start_extender(policy=[RULE])
    assert extender.metric("hami_gpu_shared_count", device_uuid="GPU-C") == 1

    register = gpu_node("n", [A, B | {"health": False}])["metadata"]["annotations"][REGISTER]
    api.patch("Node", "n", {"metadata": {"annotations": {REGISTER: register}}})

    def events():
        found = [each for each in api.list("Event") if each["reason"].startswith("GPU")]
        return {(each["involvedObject"]["name"], each["reason"]): each["message"] for each in found}

    wait_until(lambda: len(events()) == 3, "the Events")
    assert "GPU-B" in events()["n", "GPUUnhealthy"]
    assert "GPU-C" in events()["n", "GPUVanished"]
    assert "GPU-C" in events()["p", "GPUVanished"]
    for fault in "unhealthy", "vanished":
        assert extender.metric(f"extender_plugin_gpu_{fault}_cards", node="n") == 1
    status = run(extender, "status")
    assert "GPU-C ? 0/0 0/0 0/0 vanished, held by default/p" in status
    assert "GPU-B NVIDIA-Tesla T4 0/10 0/16000 0/100 unhealthy" in status
    assert "default <all pods> 4000 0" in status


@pytest.mark.parametrize("match", [{}, {"nodeSelector": {"matchLabels": {"gpu": "on"}}}])
def test_explain_and_status_say_what_is_so(sandbox, api, match):
    api.create_all([gpu_node("n", 2), node("plain")])
    extender = sandbox.start_extender(policy=[RULE | {"match": match}])
    sandbox.start_scheduler(extender, config=PROFILES)
    with DevicePlugin(api) as plugin:
        api.create(gpu_pod("both", 2))
        wait_until(lambda: "both" in plugin.grants)
    api.create_all([gpu_pod("waiting", mem=1000), gpu_pod("bytes", mem="3Gi")])
    wait_for_refusal(api, "waiting", "insufficient GPU memory")
    wait_for_refusal(api, "bytes", "counts MiB")

    explanation = run(extender, "explain", "default/waiting")
    assert "Accepted on" not in explanation
    assert ("has no nvidia.com/gpu" if match else "no GPUs are registered") in explanation
    assert "100% 2 2 2" in run(extender, "status").partition("nvidia.com/gpu")[2][:50]


def test_only_one_replica_stands_in_for_hamis_scheduler(sandbox, api):
    api.create(gpu_node("n", 1))
    flags = "--binder-lease", "default/gpu-binder"
    binder, standby = (sandbox.start_extender(*flags, policy=[RULE]) for _ in range(2))
    sandbox.start_scheduler(binder, config=PROFILES)
    api.create(gpu_pod("p"))
    wait_until(lambda: api.node_of("p"), "the pod to be bound")

    wait_until(lambda: not standby.metric("hami_gpu_memory_limit_bytes"), "the standby to see it")
    assert binder.metric("hami_gpu_memory_limit_bytes") == 16000 * 2**20
    assert standby.metric("extender_plugin_gpu_cards") == 1
