"""The static pod's three commands, as its files give them, run against the real API server."""

import ssl
import subprocess
from pathlib import Path

import pytest
import urllib3
import yaml

from extender.sandbox import node, pod, wait_until
from extender.sandbox._process import free_port
from tests.support.commands import output_of

STATIC = Path(__file__).parents[1] / "default-scheduler"


def test_only_the_pods_own_containers_reach_the_verbs_status_and_explain(sandbox, tmp_path):
    api, health = sandbox.api, free_port()

    def load(name, port=8888):
        text = (STATIC / name).read_text().replace("/run/kube-extender", str(tmp_path))
        text = text.replace("/etc/kubernetes/scheduler.conf", str(sandbox.kubeconfig))
        return yaml.safe_load(text.replace("8888", str(port)).replace("8889", str(health)))

    port = free_port()
    spec = load("kube-scheduler+strategic.yaml", port)["spec"]
    [init], [scheduler, extender] = spec["initContainers"], spec["containers"]
    env = {each["name"]: each["value"] for each in extender["env"] if "value" in each}
    api.create_all([load("policy.yaml"), node("a")])
    subprocess.run(init["command"] + init["args"], check=True)
    server = sandbox.start_extender(*extender["args"][1:], env=env, wait=False)
    server.wait_for_log("Opened the gate")
    web = api.create(pod("web", scheduler="default-scheduler"))

    binding = {"PodName": "web", "PodNamespace": "default", "PodUID": web["metadata"]["uid"]}
    anonymous = ssl.create_default_context(cafile=tmp_path / "tls.crt")
    other = sandbox.certificate("kubelet").client_context()  # The cluster's authority signed it.
    other.load_verify_locations(tmp_path / "tls.crt")
    requests = ("POST", "/bind"), ("GET", "/status"), ("GET", "/explain/default/web")
    for method, path in requests:
        for scheme, tls in ("http", None), ("https", anonymous), ("https", other):
            client = urllib3.PoolManager(ssl_context=tls, retries=False)
            url = f"{scheme}://127.0.0.1:{port}{path}"
            with pytest.raises(urllib3.exceptions.HTTPError):
                client.request(method, url, json=binding | {"Node": "a"})
        assert urllib3.request(method, f"http://127.0.0.1:{health}{path}").status == 404
    assert api.node_of("web") is None

    for probe in scheduler["livenessProbe"], extender["livenessProbe"], extender["readinessProbe"]:
        url = "http://{host}:{port}{path}".format(**probe["httpGet"])
        assert urllib3.request("GET", url).status == 200
    assert "fit" in output_of("status", env=env | {"EXTENDER_LISTEN": f"127.0.0.1:{port}"})
    sandbox.start_scheduler(config=load("scheduler-config.yaml", port))
    wait_until(lambda: api.node_of("web"))
    server.wait_for_log('"Bound pod"', "default/web")
