import json
import os
import pty
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

from extender.sandbox import node, pod, wait_until
from tests.support.commands import command, environment, error_of, output_of, words
from tests.support.replicas import FOLLOW_PLAN, PLAN, TAKE_LEASE, create_policy, edit_policy
from tests.support.scenes import ONE_PER_NODE, broker, policy_text, wait_for_status


def test_status_shows_totals_and_everything_out_of_the_ordinary(api, proxy, serve):
    api.create_all([node("a", cpu=8), node("leaving", unschedulable=True)])
    api.create(broker("first", "a", requests={"cpu": 2}, limits={"cpu": 3}))
    api.create(pod("old", node="leaving", requests={"cpu": 4}))
    api.create(pod("lost", node="missing"))
    extender = serve(policy=ONE_PER_NODE)
    assert extender.feasible(api.create(broker("second")), ["a"]) == []
    with proxy.hold_events("pods"):
        assert extender.bind(api.create(pod("web", requests={"cpu": 2})), "a") is None
        text = output_of("status", "--server", extender.url)
        report = json.loads(output_of("status", "--server", extender.url, "-o", "json"))

    for expected in (
        "Gate: open",
        "Binder: this replica, without a Lease",
        "Nodes: 1 in service, 1 draining, 0 rejected",
        r"Pods: 2 placed \(1 reserved\), 1 waiting, 1 orphaned",
        "cpu █{10}░{10} 50% 4 3 8",
        "one-broker GroupCap enforce 0 active",
        "pods cache synced 0",
        "DRAINING NODE PODS leaving 1",
        r"ORPHAN POD NODE AGE default/lost missing \d+s",
        r"RESERVED POD NODE AGE default/web a \d+s",
        r"WAITING POD AGE default/second \d+s",
    ):
        assert re.search(expected, words(text))
    assert max(map(len, text.splitlines())) <= 80
    assert "\x1b" not in text
    assert report["orphans"] == [{"pod": "default/lost", "node": "missing"}]
    assert report.keys() == extender.status().keys()


def test_a_closed_gate_is_shown_with_what_it_waits_for(proxy, serve):
    proxy.fail("list", "pods", 403)
    extender = serve(wait=False)
    extender.wait_for_log("Failed to list")

    text = words(output_of("status", "--server", extender.url))

    assert "Gate: closed" in text
    assert "waiting for pods: cannot list pods: 403" in text
    assert "pods cache not synced" in text
    assert "the gate is closed" in error_of("explain", "default/web", "--server", extender.url)


def test_each_replica_names_the_binder_the_plan_and_a_rejected_edit(sandbox, api):
    data = {"policy.yaml": policy_text(*ONE_PER_NODE)}
    api.create({"kind": "ConfigMap", "metadata": {"name": "policy"}, "data": data})
    api.create(node("a"))
    flags = "--policy-configmap=default/policy", "--binder-lease=default/binder"
    with ThreadPoolExecutor() as pool:
        leader, standby = pool.map(lambda _: sandbox.start_extender(*flags), range(2))
    assert "Binder: none;" in words(output_of("status", "--server", leader.url))

    assert leader.bind(api.create(pod("web")), "a") is None
    api.patch("ConfigMap", "policy", {"data": {"policy.yaml": policy_text({"name": "x"})}})
    identity = leader.status()["binder"]["identity"]
    wait_until(lambda: standby.status()["binder"]["holder"] and standby.status()["policyError"])

    assert "holds the Lease default/binder" in words(output_of("status", "--server", leader.url))
    text = words(output_of("status", "--server", standby.url))
    assert "Plan: version 1 the policy is rejected: rule 'x': plugin: is required" in text
    assert f"Binder: {identity}," in text
    assert "only the binder lists the waiting pods" in text
    assert "0 waiting" not in text


def test_long_lists_are_cut_short(api, serve):
    api.create_all(pod(f"lost-{i}", node="missing") for i in range(25))
    extender = serve()
    wait_for_status(extender, ready=True)

    text = output_of("status", "--server", extender.url)

    assert text.count("default/lost-") == 10
    assert "... and 15 more" in text


def test_it_finds_the_server_beside_it_and_colours_only_a_terminal(serve):
    beside = {"EXTENDER_LISTEN": serve().url.removeprefix("http://")}

    def on_terminal(**env):
        screen, terminal = pty.openpty()
        with os.fdopen(screen, "rb", buffering=0) as reader:
            env = environment(**beside, **env)
            subprocess.run(command("status"), stdout=terminal, env=env, check=True)
            os.close(terminal)
            return reader.readline().decode()

    assert "\x1b[32mopen" in on_terminal()
    assert on_terminal(NO_COLOR=1).split() == ["Gate:", "open"]


def test_a_server_with_mutual_tls_is_reached_with_a_certificate(sandbox, serve):
    url, own = serve(mutual_tls=True).url, sandbox.certificate("operator")
    trust = "--certificate-authority", own.ca
    identity = "--client-certificate", own.cert, "--client-key", own.key

    assert "Gate: open" in words(output_of("status", "--server", url, *trust, *identity))
    assert "--client-certificate" in error_of("status", "--server", url, *trust)
    assert "--certificate-authority" in error_of("status", "--server", url, *identity)
    assert "use https://" in error_of("status", "--server", url.replace("https", "http"))


def test_a_valid_edit_that_cannot_be_published_is_not_called_rejected(api, replica):
    create_policy(api, [])
    extender = replica(FOLLOW_PLAN)
    api.patch("ConfigMap", PLAN, {"immutable": True})
    edit_policy(api, ONE_PER_NODE)
    wait_until(lambda: extender.status()["policyError"])

    text = words(output_of("status", "--server", extender.url))

    assert "Plan: version 1 the edit is not published:" in text


def test_time_on_standby_does_not_pass_for_a_clean_audit(api, replica):
    api.create(node("a"))
    audited = [ONE_PER_NODE[0] | {"mode": "audit"}]
    standby = replica(TAKE_LEASE, "--sync-timeout=60s", policy=audited)
    binder = replica(TAKE_LEASE, "--sync-timeout=60s", policy=audited)

    def audit(extender):
        return extender.status()["rules"][0]["audit"]

    assert binder.bind(api.create(broker("first")), "a") is None
    wait_until(lambda: audit(binder)["seconds"] >= 2 and standby.status()["binder"]["holder"])

    assert audit(standby)["seconds"] == 0
    text = words(output_of("status", "--server", standby.url))
    assert "Ask the binder for its tally" in text
    assert "would have refused" not in text
