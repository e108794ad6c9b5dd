"""The sandbox itself: what it starts, whom it admits, and that it leaves nothing behind."""

import importlib.util
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from extender.sandbox import ApiError, Sandbox, SandboxError, node, pod, wait_until


def test_plain_kube_scheduler_places_a_pod(sandbox, api):
    api.create_all([node("small", cpu=1), node("large", cpu=8)])
    sandbox.start_scheduler()
    api.create(pod("web", requests={"cpu": 2}))
    assert wait_until(lambda: api.node_of("web")) == "large"


def test_limited_user_may_do_only_what_its_rules_allow(sandbox):
    rules = [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]
    kubeconfig = sandbox.write_kubeconfig(user=sandbox.create_user("node-reader", rules))

    def may_get(resource):
        command = [sandbox.kubectl, "--kubeconfig", kubeconfig, "get", resource]
        cache = f"--cache-dir={sandbox.directory}/kubectl"
        return subprocess.run([*command, cache], capture_output=True).returncode == 0

    wait_until(lambda: may_get("nodes"))
    assert not may_get("pods")


def test_api_errors_carry_the_status(api):
    with pytest.raises(ApiError, match="not found") as raised:
        api.get("Pod", "absent")
    assert raised.value.status == 404
    with pytest.raises(ApiError, match="no kind 'Pud'"):
        api.list("Pud")


def test_waiting_on_a_dead_process_quotes_its_log(sandbox):
    process = sandbox.start_process("doomed", [sys.executable, "-c", "exit('out of luck')"])
    with pytest.raises(SandboxError, match="doomed exited with code 1:\nout of luck"):
        process.wait_for_log("ready")


OWNER = """
import time
from extender.sandbox import Sandbox
with Sandbox() as sandbox:
    print(sandbox.directory, *(process.pid for process in sandbox.processes), flush=True)
    time.sleep(300)
"""


def _alive(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_killed_owner_leaves_nothing_behind():
    with subprocess.Popen(
        [sys.executable, "-c", OWNER], stdout=subprocess.PIPE, text=True
    ) as owner:
        directory, *pids = owner.stdout.readline().split()
        alive = [_alive(pid) for pid in pids]
        owner.send_signal(signal.SIGKILL)
    assert alive == [True, True]
    wait_until(lambda: not any(map(_alive, pids)), "etcd and kube-apiserver to end")
    wait_until(lambda: not Path(directory).exists(), "the directory to go")


def _start(version=None):
    with Sandbox(version):
        pass


def test_other_systems_are_told_what_to_do(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(SandboxError, match="needs Linux: run it in a Linux VM"):
        _start()


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(SandboxError, match="the extra 'sandbox'"):
        _start()


def test_malformed_version_is_refused():
    with pytest.raises(SandboxError, match="'latest' is not a Kubernetes version"):
        _start("latest")


def test_incomplete_kubebuilder_assets_are_named(monkeypatch, tmp_path):
    monkeypatch.delenv("EXTENDER_KUBERNETES_VERSION", raising=False)
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    with pytest.raises(SandboxError, match="has no etcd"):
        _start()
