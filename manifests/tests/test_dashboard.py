"""The dashboard and the alerts, against a real Prometheus that scrapes a real extender."""

import json
import re
import shutil
from urllib.parse import urlencode

import pytest

from extender.sandbox import Server, wait_until
from extender.sandbox._binaries import install
from extender.sandbox._device_plugin import gpu_node
from extender.sandbox._process import Workspace, free_port
from tests.support.cluster import EXTENDER_RULES
from tests.support.gpus import gpu_pod
from tests.support.scenes import ONE_PER_NODE, broker, priority_class, wait_for_refusal

JOB = "ops/kube-extender"
PROMETHEUS_VERSION = "2.34.0"
CLUMSY = """
from extender import Plugin, WatchFeed

class Clumsy(Plugin):
    def __init__(self, args):
        super().__init__(args)
        self.forbidden = WatchFeed("v1", "services", required=False)

class Broken(Plugin):
    def filter(self, pod, node):
        raise RuntimeError
"""


@pytest.fixture(scope="module")
def extender(sandbox):
    """One that has bound, refused and evicted a pod, and has a failing rule and a missing right."""
    (plugin := sandbox.directory / "clumsy.py").write_text(CLUMSY)
    rules = [
        ONE_PER_NODE[0] | {"preempt": True},
        {"name": "gpu", "plugin": "GPUShare", "move": True},
        {"name": "clumsy", "plugin": "Clumsy"},
        {"name": "broken", "plugin": "Broken", "mode": "audit"},
    ]
    rights = [
        {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
        {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["resourcequotas"], "verbs": ["list", "watch"]},
    ]
    token = sandbox.create_user("monitored", [*EXTENDER_RULES, *rights])
    kubeconfig, api = sandbox.write_kubeconfig(user=token), sandbox.api
    api.create_all([gpu_node("a", 1), priority_class("urgent", 1000)])
    api.create(broker("victim", "a"))
    api.create(gpu_pod("share", mem=4000, node="a", ledger="GPU-a-0,NVIDIA,4000,0:;"))
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpus"}}
    api.create(quota | {"spec": {"hard": {"limits.nvidia.com/gpumem": "4200"}}})
    extender = sandbox.start_extender("--plugin", plugin, policy=rules, kubeconfig=kubeconfig)
    sandbox.start_scheduler(extender)
    api.create(broker("urgent", priorityClassName="urgent"))
    wait_until(lambda: api.node_of("urgent"), "the urgent pod to take the victim's place")
    api.create(broker("waiting"))
    wait_for_refusal(api, "waiting")
    return extender


@pytest.fixture(scope="module")
def query(extender):
    program = shutil.which("prometheus")
    if program is None:
        specs, remedy = [f"prometheus=={PROMETHEUS_VERSION}"], "put a prometheus on PATH"
        program = install("Prometheus", PROMETHEUS_VERSION, specs, remedy) / "bin/prometheus"
    # With the labels that the Prometheus Operator gives a PodMonitor's targets.
    target = {"targets": [extender.url.split("/")[2]], "labels": {"namespace": "ops", "pod": "a"}}
    job = {"job_name": JOB, "scrape_interval": "1s", "static_configs": [target]}
    workspace, address = Workspace(), f"127.0.0.1:{free_port()}"
    config = workspace.new_file("prometheus.yaml", json.dumps({"scrape_configs": [job]}))
    command = [program, f"--config.file={config}", f"--web.listen-address={address}"]
    place = {"url": f"http://{address}", "ready_path": "/-/ready", "cwd": workspace.directory}

    def query(expression):
        answer = server.request("GET", f"/api/v1/query?{urlencode({'query': expression})}").json()
        assert answer["status"] == "success", (expression, answer)
        return answer["data"]["result"]

    try:
        server = Server(workspace, "prometheus", command, env={}, **place).wait_ready()
        wait_until(lambda: query("rate(extender_bind_attempts_total[5m])"), "scrapes", timeout=90)
        yield query
    finally:
        workspace.close()


@pytest.fixture(scope="module")
def objects(render):
    return render(dashboard={"enabled": True}, prometheusRule={"enabled": True})


def test_every_query_of_the_dashboard_finds_data_with_the_labels_of_its_legend(objects, query):
    config_map = objects["ConfigMap", "kube-extender-dashboard"]
    assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
    dashboard = json.loads(config_map["data"]["kube-extender.json"])
    variable = dashboard["templating"]["list"][1]["query"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups()
    [job] = [series["metric"][label] for series in query(metric)]

    shown, empty = {}, []
    for panel in dashboard["panels"]:
        for target in panel.get("targets", ()):
            found = query(target["expr"].replace("$job", job).replace("$__rate_interval", "5m"))
            legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            if found and all(legend == series["metric"].keys() & legend for series in found):
                shown.setdefault(panel["title"], float(found[0]["value"][1]))
            else:
                empty.append(target["expr"])

    assert empty == []
    assert (shown["Ready replicas"], shown["Waiting pods"], shown["Binds stalled for"]) == (1, 1, 0)
    assert shown["Missing rights"] >= 1


def test_alerts_read_series_that_exist_and_see_this_extenders_faults(objects, query):
    [group] = objects["PrometheusRule", "kube-extender"]["spec"]["groups"]
    selectors = {s for rule in group["rules"] for s in re.findall(r"\w+{.*?}", rule["expr"])}

    assert [selector for selector in selectors if not query(selector)] == []
    assert {rule["alert"] for rule in group["rules"] if query(rule["expr"])} == {
        "KubeExtenderFeedNotCurrent",
        "KubeExtenderGPUQuotaAlmostFull",
        "KubeExtenderMissingRights",
    }
