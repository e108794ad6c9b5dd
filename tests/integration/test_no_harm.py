"""What kube-scheduler would place is placed, and trouble shows where an operator looks."""

import time

from extender.sandbox import Sandbox, node, pod, wait_until
from tests.support.commands import output_of, words
from tests.support.replicas import FOLLOW_PLAN, TAKE_LEASE, create_policy, edit_policy
from tests.support.scenes import (
    ONE_PER_NODE,
    broker,
    candidate,
    wait_for_bind,
    wait_for_refusal,
    wait_for_status,
)

FEEDS = """
import asyncio
from extender import Plugin, PolledFeed, WatchFeed

class Nested(Plugin):
    def __init__(self, args):
        self.feeds = {"closed": [WatchFeed("v1", "namespaces")]}

    def filter(self, pod, node):
        return "closed" if node.name in self.feeds["closed"][0] else None

    def score(self, pod, node):
        return 0

class Missing(Plugin):
    def __init__(self, args):
        self.things = WatchFeed("example.com/v1", "nothings")

class Late(Plugin):
    def filter(self, pod, node):
        self.feed = WatchFeed("v1", "namespaces")

class Dying(Plugin):
    def __init__(self, args):
        self.feed = PolledFeed(self.fetch, every=3600)

    async def fetch(self):
        asyncio.get_running_loop().call_later(0.5, asyncio.current_task().cancel)
"""


def rule(plugin, **fields):
    return {"name": plugin.lower(), "plugin": plugin, **fields}


def with_feeds(tmp_path):
    (path := tmp_path / "feeds.py").write_text(FEEDS)
    return "--plugin", path


def explain(extender, name):
    return words(output_of("explain", f"default/{name}", "--server", extender.url))


def test_an_extended_resource_that_a_device_class_supplies_is_placed():
    gate = "--feature-gates=DRAExtendedResource=true"
    with Sandbox("1.34.3", api_server_flags=[gate]) as sandbox:
        api, pool = sandbox.api, {"name": "a", "generation": 1, "resourceSliceCount": 1}
        spec = {"extendedResourceName": "example.com/fpga"}
        api.create_all(
            [node("a"), {"kind": "DeviceClass", "metadata": {"name": "f"}, "spec": spec}]
        )
        spec = {"driver": "example.com", "nodeName": "a", "pool": pool, "devices": [{"name": "d"}]}
        api.create({"kind": "ResourceSlice", "metadata": {"name": "a"}, "spec": spec})
        sandbox.start_scheduler(sandbox.start_extender(), flags=[gate])

        api.create(pod("job", limits={"example.com/fpga": 1}))

        assert wait_for_bind(api, "job") == "a"


def test_a_feed_in_a_dict_runs_and_survives_an_edit_of_the_weight(api, replica, tmp_path):
    api.create_all([node("default"), node("open")])
    create_policy(api, [rule("Nested")])
    extender = replica(FOLLOW_PLAN, *with_feeds(tmp_path))
    assert extender.feasible(candidate(), ["default", "open"]) == ["open"]

    edit_policy(api, [rule("Nested", weight=7)])

    wait_for_status(extender, planVersion=2, ready=True)
    assert len(extender.log_lines('"Listed"', "nested/feeds[closed][0]")) == 1


def test_a_feed_that_is_created_too_late_fails_its_rule(api, serve, tmp_path):
    api.create(node("a"))
    extender = serve(*with_feeds(tmp_path), policy=[rule("Late")])

    assert extender.feasible(candidate(), ["a"]) == []
    assert extender.log_lines("Plugin failed", "would never run")


def test_an_audited_rules_feed_cannot_close_the_gate_but_shows(api, serve, tmp_path):
    api.create(node("a"))
    extender = serve(*with_feeds(tmp_path), policy=[rule("Missing", mode="audit")])

    assert extender.feasible(candidate(), ["a"]) == ["a"]
    assert [(each["name"], each["ok"]) for each in extender.status()["feeds"]] == [
        ("feed missing/things", False)
    ]
    assert 'extender_feed_current{feed="things",rule="missing"} 0.0' in (
        extender.request("GET", "/metrics").data.decode()
    )


def test_a_feed_whose_task_dies_holds_back_its_pods_and_says_so(api, serve, tmp_path):
    api.create(node("a"))
    extender = serve(*with_feeds(tmp_path), policy=[rule("Dying")])

    wait_until(lambda: "its task has ended" in (extender.status()["feeds"][0]["detail"] or ""))

    assert extender.feasible(candidate(), ["a"]) == []


def test_an_unreadable_lease_fails_the_probes(api, replica):
    api.create(node("a"))
    extender = replica(TAKE_LEASE, "--max-staleness=6s", "--sync-timeout=200ms")
    web = api.create(pod("web"))

    def leadership():
        return extender.request("GET", "/readyz/leadership").status

    with extender.proxy.fail("*", "leases", 403):
        wait_until(lambda: extender.bind(web, "a") and leadership() == 503, timeout=60)
        assert "[-]lease failed" in extender.request("GET", "/readyz").data.decode()
        assert extender.metric("extender_lease_error") == 1
        assert extender.metric("extender_bind_stalled_seconds") > 6
        assert explain(extender, "web").startswith(
            "default/web is pending: the extender cannot bind"
        )

    wait_until(lambda: extender.bind(web, "a") is None)
    assert leadership() == 200


def test_audit_is_summed_up_for_the_decision_to_enforce(api, serve):
    api.create_all([node("a"), node("b")])
    extender = serve(policy=[ONE_PER_NODE[0] | {"mode": "audit"}])
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "kafka-7c9f", "uid": "u"}
    burst = []
    for number in range(4):
        manifest = broker(f"kafka-{number}", labels={"pod-template-hash": "7c9f"})
        manifest["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        burst.append(api.create(manifest))
        assert extender.feasible(burst[-1], "ab") == ["a", "b"]
    for each, name in zip(burst, "aabb", strict=True):
        assert extender.bind(each, name) is None

    text = words(output_of("status", "--server", extender.url))

    assert "would have refused 2 of 4 binds. For 1 of those it accepted no node at all." in text
    assert "WORKLOAD REFUSED Deployment default/kafka 2" in text
    counts = [
        extender.metric("extender_audit_binds_total", verdict=verdict)
        for verdict in ("pass", "would_refuse", "no_node")
    ]
    assert counts == [2, 1, 1]


def test_audit_sums_up_the_runs_of_a_cron_job(api, serve):
    api.create_all([node("a"), broker("occupant", "a")])
    extender = serve(policy=[ONE_PER_NODE[0] | {"mode": "audit"}])
    minute = int(time.time() / 60)
    for job in f"report-{minute - 5}", f"report-{minute}", "migrate-20240131":
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job}
        manifest = broker(job)
        manifest["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        assert extender.bind(api.create(manifest), "a") is None

    workloads = extender.status()["rules"][0]["audit"]["workloads"]

    assert workloads == {"CronJob default/report": 2, "Job default/migrate-20240131": 1}


def test_explain_leads_with_the_true_cause(sandbox, api, proxy, serve):
    api.create_all([node("a"), node("b"), broker("occupant", "a")])
    api.create(pod("gated", schedulingGates=[{"name": "example.com/quota"}]))
    api.create(pod("huge", requests={"cpu": 99}))
    api.create(broker("tied", nodeSelector={"kubernetes.io/hostname": "a"}))
    scheduler = sandbox.start_scheduler(extender := serve(policy=ONE_PER_NODE))
    wait_for_refusal(api, "tied")
    wait_until(lambda: extender.explain("huge")["schedulingMessage"])

    for name, cause in {
        "tied": "the extender refuses the 1 node that kube-scheduler offered.",
        "gated": "it has the scheduling gates example.com/quota.",
        "huge": "kube-scheduler's own filters refuse it.",
    }.items():
        assert explain(extender, name).startswith(f"default/{name} is pending: {cause}")

    scheduler.kill()
    proxy.fail("patch", "pods", 403)
    api.create(pod("new"))
    api.delete("Pod", "occupant")
    extender.wait_for_log("Failed to wake pod")
    text = explain(extender, "tied")
    assert text.startswith(
        "default/tied is pending: there is room, but the extender cannot wake it."
    )
    assert "grant the RBAC verb 'patch'" in text
    assert "kube-scheduler has not tried it yet" in explain(extender, "new")
