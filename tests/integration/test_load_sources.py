"""LoadAware's two sources: a real Prometheus, and metrics.k8s.io on the real API server."""

import json
import re
import shutil
import socket
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from extender._plugins.load_samples import Prometheus, from_prometheus
from extender.sandbox import Server, node, pod, wait_until
from extender.sandbox._binaries import install
from extender.sandbox._process import Workspace, free_port
from tests.support import custom_resources
from tests.support.cluster import EXTENDER_RULES
from tests.support.scenes import candidate, wait_for_refusal

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/policies/load-aware.yaml"
PROMETHEUS_VERSION = "2.34.0"


class Exporter(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(
            "".join(f"{k} {v}\n" for k, v in dict(self.server.series).items()).encode()
        )

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def series():
    """What Prometheus scrapes: each series' value, as in its text format."""
    return {}


@pytest.fixture(scope="module")
def prometheus(series):
    program = shutil.which("prometheus")
    if program is None:
        specs, remedy = [f"prometheus=={PROMETHEUS_VERSION}"], "put a prometheus on PATH"
        program = install("Prometheus", PROMETHEUS_VERSION, specs, remedy) / "bin/prometheus"
    exporter = ThreadingHTTPServer(("127.0.0.1", 0), Exporter)
    exporter.series = series
    threading.Thread(target=exporter.serve_forever, daemon=True).start()
    workspace, address = Workspace(), f"127.0.0.1:{free_port()}"
    job = {"job_name": "nodes", "scrape_interval": "500ms"}
    job["static_configs"] = [{"targets": [f"127.0.0.1:{exporter.server_port}"]}]
    config = workspace.new_file("prometheus.yaml", json.dumps({"scrape_configs": [job]}))
    command = [program, f"--config.file={config}", f"--web.listen-address={address}"]
    place = {"url": f"http://{address}", "ready_path": "/-/ready", "cwd": workspace.directory}
    try:
        server = Server(workspace, "prometheus", command, env={}, **place).wait_ready()
        wait_for_series(server, "up", 1)
        yield server
    finally:
        workspace.close()
        exporter.shutdown()
        exporter.server_close()


def wait_for_series(prometheus, name, count):
    def found():
        return prometheus.request("GET", f"/api/v1/query?query={name}").json()["data"]["result"]

    wait_until(lambda: len(found()) == count, f"Prometheus to scrape {name}")


def load_rule(prometheus, query, **source):
    source |= {"url": prometheus.url, "queries": {"cpu": query}}
    args = {"max": {"cpu": "80%"}, "interval": "200ms", "maxSampleAge": "1m", "prometheus": source}
    return [{"name": "load", "plugin": "LoadAware", "args": args}]


async def usage_from(source):
    reading = await from_prometheus(source, 120)
    return {key: sample.usage for key, sample in reading.samples.items()}


def test_pods_follow_the_load_in_prometheus(sandbox, api, serve, prometheus, series):
    series |= {'busy{node="a"}': 0.95, 'busy{node="b"}': 0.1, 'busy{node="c"}': 0.7}
    wait_for_series(prometheus, "busy", 3)
    api.create_all(node(name) for name in "abc")
    extender = serve(policy=load_rule(prometheus, "busy"))
    extender.wait_for_log("Polled feed", "load/samples")
    assert extender.feasible(candidate(), "abc") == ["b", "c"]
    sandbox.start_scheduler(extender)
    api.create(pod("first"))
    assert wait_until(lambda: api.node_of("first")) == "b"

    series |= {'busy{node="b"}': 0.9, 'busy{node="c"}': 0.9}
    wait_until(lambda: not extender.feasible(candidate(), "abc"))
    api.create(pod("second"))
    wait_for_refusal(api, "second", "rule load: cpu load is too high")
    series['busy{node="a"}'] = 0.2
    assert wait_until(lambda: api.node_of("second")) == "a"


def test_an_old_sample_is_let_through_though_prometheus_still_answers_with_it(
    api, serve, prometheus, series
):
    now = round(time.time() * 1000)
    series |= {'aged{node="old"}': f"1 {now - 90_000}", 'aged{node="new"}': 1}
    wait_for_series(prometheus, "aged", 2)
    api.create_all(node(name) for name in ("old", "new", "silent"))
    extender = serve(policy=load_rule(prometheus, "aged * 1", timestampQuery="timestamp(aged)"))
    extender.wait_for_log("Polled feed")
    assert extender.feasible(candidate(), ["old", "new", "silent"]) == ["old", "silent"]


async def test_a_node_has_its_highest_series_and_no_sample_for_nan(prometheus, series):
    series |= {f'core{{host="a",n="{n}"}}': value for n, value in enumerate([0.2, 0.6, "NaN", 0])}
    series['core{host="b"}'] = "NaN"
    wait_for_series(prometheus, "core", 5)
    source = Prometheus(prometheus.url + "/", {"cpu": "core", "memory": "core / 2"}, "host")
    assert await usage_from(source) == {("a", "cpu"): 0.6, ("a", "memory"): 0.3}


async def test_odd_series_and_a_failing_query_leave_the_rest(prometheus, series):
    series |= {'odd{node="a"}': 0.97, 'odd{pool="x"}': 0.5, 'odd{node="idle"}': -0.01}
    series |= {'odd{node="low"}': -40, 'odd{node="high"}': 1e300, 'odd{node="inf"}': "+Inf"}
    wait_for_series(prometheus, "odd", 6)
    source = Prometheus(prometheus.url, {"cpu": "odd", "memory": "sum("})
    assert await usage_from(source) == {("a", "cpu"): 0.97, ("idle", "cpu"): 0}


def test_a_busy_node_stays_refused_through_a_blank_and_an_odd_answer(
    api, serve, prometheus, series
):
    series['gaps{node="a"}'] = 0.97
    wait_for_series(prometheus, "gaps", 1)
    api.create_all(node(name) for name in "abc")
    extender = serve(policy=load_rule(prometheus, "gaps"))
    extender.wait_for_log("Polled feed")

    del series['gaps{node="a"}']
    wait_for_series(prometheus, "gaps", 0)
    series |= {'gaps{node="b"}': 0.97, "gaps": 0.5}

    extender.wait_for_log("has no label 'node'")
    wait_until(lambda: extender.feasible(candidate(), "abc") == ["c"])


def test_a_misspelt_metric_shows_in_status_and_in_the_alerts_metric(serve, prometheus):
    extender = serve(policy=load_rule(prometheus, "no_such_metric"))
    extender.wait_for_log("load/samples")

    (feed,) = extender.status()["feeds"]

    assert "the cpu query gives no series" in feed["detail"]
    assert extender.metric("extender_feed_current", rule="load") == 0


async def test_a_query_that_hangs_is_given_up_before_the_samples_age_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        source = Prometheus(f"http://127.0.0.1:{silent.getsockname()[1]}", {"cpu": "up"})
        reading = await from_prometheus(source, max_age=0.4)
    assert reading == ({}, {"Prometheus did not answer the cpu query in time"})


async def test_the_documented_queries_read_node_exporters_series(prometheus, series):
    series |= {
        'node_cpu_seconds_total{node="a",cpu="0",mode="idle"}': 50,  # it stands still: never idle
        'node_memory_MemAvailable_bytes{node="a"}': 25,
        'node_memory_MemTotal_bytes{node="a"}': 100,
    }
    wait_for_series(prometheus, "rate(node_cpu_seconds_total[1m])", 1)
    page = (ROOT / "docs/policy.md").read_text()
    [rule] = yaml.safe_load(re.search("(?s)# Prometheus.*?```yaml\n(.*?)```", page)[1])
    documented = rule["args"]["prometheus"]
    source = Prometheus(prometheus.url, documented["queries"], "node", documented["timestampQuery"])
    assert await usage_from(source) == {("a", "cpu"): 1, ("a", "memory"): 0.75}


@pytest.mark.parametrize(
    ("path", "query", "cause"),
    [
        ("", "sum(", "Prometheus refused the cpu query: .*parse error"),
        ("", "1", "the cpu query gives a scalar, not a vector"),
        ("", "up[1m]", "the cpu query gives a matrix, not a vector"),
        ("", "up", "no label 'node'; set nodeLabel"),
        ("/wrong", "up", "Prometheus answered 404 Not Found"),
    ],
)
async def test_a_query_that_cannot_work_says_why(prometheus, path, query, cause):
    source = Prometheus(prometheus.url + path, {"cpu": query})
    samples, [problem] = await from_prometheus(source, 120)
    assert not samples
    assert re.search(cause, problem)


def test_metrics_api_silences_the_rule_until_it_is_installed(sandbox, api, serve, proxy, request):
    """A custom resource with the group, version and fields of NodeMetrics plays metrics-server."""
    grant = {"apiGroups": ["metrics.k8s.io"], "resources": ["nodes"], "verbs": ["list"]}
    token = sandbox.create_user("load-aware", [*EXTENDER_RULES, grant])
    api.create_all(node(name, cpu=4) for name in "ab")
    policy = EXAMPLE.read_text() + "    interval: 200ms\n"
    extender = serve(policy=policy, kubeconfig=proxy.kubeconfig(token))
    extender.wait_for_log("Failed to poll feed", "API service for nodes.metrics.k8s.io")
    assert extender.feasible(candidate(), "ab") == ["a", "b"]

    unapproved = {"api-approved.kubernetes.io": "unapproved, a stand-in for metrics-server"}
    crd = custom_resources.definition(
        "metrics.k8s.io", "NodeMetrics", "nodes", version="v1beta1", annotations=unapproved
    )
    custom_resources.install(api, crd)
    request.addfinalizer(lambda: custom_resources.uninstall(api, crd))
    for name, cpu in {"a": "3712345678n", "b": "151234567n"}.items():
        api.create(
            {
                "apiVersion": "metrics.k8s.io/v1beta1",
                "kind": "NodeMetrics",
                "metadata": {"name": name},
                "timestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
                "window": "20.04s",
                "usage": {"cpu": cpu, "memory": "1048576Ki"},
            }
        )
    wait_until(lambda: extender.feasible(candidate(), "ab") == ["b"])
