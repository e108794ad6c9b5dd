import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from extender.sandbox import node, pod, wait_until
from tests.support.scenes import ONE_PER_NODE, broker, policy_text, wait_for_status

ROOT = Path(__file__).parents[2]
MOODY = """
import time
from extender import Plugin

class Moody(Plugin):
    def node_added(self, node):
        assert node.name != "rejected"

    def filter(self, pod, node):
        time.sleep(0.11)
"""


def scrape(extender):
    text = extender.request("GET", "/metrics").data.decode()
    return [f for f in text_string_to_metric_families(text) if f.name.startswith("extender_")]


def test_metrics_follow_what_happens_and_are_exactly_those_documented(
    sandbox, api, proxy, tmp_path
):
    (plugin := tmp_path / "moody.py").write_text(MOODY)
    moody = {"name": "moody", "plugin": "Moody"}
    quiet = {"name": "quiet", "plugin": "ResourceFit", "mode": "audit"}
    data = {"policy.yaml": policy_text(ONE_PER_NODE[0] | {"weight": 1}, moody, quiet)}
    api.create({"kind": "ConfigMap", "metadata": {"name": "policy"}, "data": data})
    api.create_all([node("worker-a"), node("rejected"), pod("pod-lost", node="worker-gone")])
    first, second = api.create_all([broker("pod-first"), broker("pod-second")])
    extender = sandbox.start_extender(
        *("--policy-configmap=default/policy", "--binder-lease=default/binder", "--plugin", plugin),
        kubeconfig=proxy.kubeconfig(),
    )

    def value(name, **labels):
        return extender.metric(f"extender_{name}", **labels)

    assert (value("gate_open"), value("plan_version"), value("binder")) == (1, 1, 0)
    assert (value("orphan_pods"), value("cache_size", type="rejected_nodes")) == (1, 1)
    assert value("plugin_errors_total", rule="moody", plugin="Moody") >= 1
    (attempts,) = [f for f in scrape(extender) if f.name == "extender_bind_attempts"]
    assert [sample.value for sample in attempts.samples] == [0] * 5  # so that rate() sees the first

    extender.filter(first, ["worker-a"])
    extender.prioritize(first, ["worker-a"])
    wait_until(lambda: value("binder"))
    assert value("relists_total", resource="pods") == 1
    assert value("plugin_slow_total", rule="moody") == 1
    timed = {"rule": "one-broker", "plugin": "GroupCap", "extension_point": "score"}
    assert value("plugin_execution_duration_seconds_count", **timed) == 1
    with proxy.hold_events("pods"):
        assert extender.bind(first, "worker-a") is None
        assert value("reservations") == 1
        wait_until(lambda: value("informer_staleness_seconds", resource="pods") > 0.5)
    assert extender.bind(second, "worker-a")
    extender.filter(second, ["worker-a"])
    assert [value("bind_attempts_total", result=r) for r in ("bound", "refused")] == [1, 1]
    assert value("refusals_total", rule="one-broker", mode="enforce") == 1
    verbs = "filter", "prioritize", "bind", "preempt"
    assert [value("request_duration_seconds_count", verb=verb) for verb in verbs] == [2, 1, 2, 0]
    assert value("waiting_pods") == 1
    wait_until(lambda: 0.2 < value("oldest_waiting_pod_age_seconds") < 60)

    api.delete("Pod", "pod-first")
    wait_until(lambda: value("wakeups_total") == 1)
    api.patch("ConfigMap", "policy", {"data": {"policy.yaml": "rules: 7"}})
    wait_until(lambda: value("policy_rejected"))
    assert (value("policy_rejections_total"), value("plan_version")) == (1, 1)

    wait_until(lambda: extender.status()["rules"][0]["breaches"])
    families = scrape(extender)
    served = {
        family.name + "_total" * (family.type == "counter"): (
            family.type,
            {label for sample in family.samples for label in sample.labels} - {"le"},
        )
        for family in families
    }
    rows = re.findall(r"(?m)^\| `(extender_\w+)` \| (\w+) \|(.*?)\|", read("docs/metrics.md"))
    documented = {name: (kind, set(re.findall(r"\w+", cell))) for name, kind, cell in rows}
    for name in "feed_current", "missing_rights", "evictions_total", "moves_total":  # no samples
        assert served[f"extender_{name}"] == (documented[f"extender_{name}"][0], set())
        served[f"extender_{name}"] = documented[f"extender_{name}"]
    assert served == documented
    alerts = read("manifests/chart/templates/prometheusrule.yaml")
    # This policy has no GPUShare. The chart's tests read that rule's gauges.
    assert set(re.findall(r"extender_(?!plugin_gpu_)\w+", alerts)) <= served.keys()
    labels = {text for f in families for sample in f.samples for text in sample.labels.values()}
    assert not [text for text in labels if re.search("worker-|pod-|default", text)]


def read(path):
    return (ROOT / path).read_text()


def test_a_closed_gate_is_scraped_too(proxy, serve):
    with proxy.hold("list", "pods"):
        extender = serve(wait=False).wait_listening()
        (gate,) = [f for f in scrape(extender) if f.name == "extender_gate_open"]
        assert gate.samples[0].value == 0
    wait_until(lambda: extender.metric("extender_gate_open"))


def test_a_draining_node_is_out_of_every_gauge(api, serve):
    api.create_all([node("a", cpu=4), pod("web", node="a", requests={"cpu": "500m"})])
    extender = serve()

    def gauges():
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in scrape(extender)
            if family.type == "gauge" and "staleness" not in family.name
            for sample in family.samples
        }

    wait_until(lambda: ("extender_breaching_pods", "fit") in gauges(), "the first breach scan")
    before = gauges()
    assert before["extender_resource_allocatable", "cpu"] == 4
    assert before["extender_resource_allocatable", "memory"] == 32 * 2**30
    assert before["extender_resource_requested", "cpu"] == 0.5
    assert (before["extender_cache_size", "nodes"], before["extender_cache_size", "pods"]) == (1, 1)

    api.create(node("b"))
    api.create(pod("old", node="b", requests={"cpu": 2, "memory": "1Gi"}))
    wait_for_status(extender, nodes=2, pods=2)
    api.patch("Node", "b", {"spec": {"unschedulable": True}})
    wait_for_status(extender, drainingNodes=1)

    assert gauges() == before | {("extender_cache_size", "draining_nodes"): 1}
