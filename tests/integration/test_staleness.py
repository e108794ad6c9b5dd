"""The gate closes when the view may be too old, and only then."""

import signal
import time
from pathlib import Path

from extender.sandbox import node, wait_until
from tests.support.replicas import FOLLOW_PLAN, PLAN, POLICY, create_policy
from tests.support.scenes import NOT_READY, ONE_PER_NODE, broker, candidate, wait_for_status

RESOURCES = ["nodes", "pods", "namespaces", "priorityclasses"]
SLUGGISH = Path(__file__).with_name("fixtures") / "sluggish.py"
IMPATIENT = ["--max-staleness=3s", "--sync-timeout=100ms"]


def failing_checks(extender):
    return {check["name"] for check in extender.status()["checks"] if not check["ok"]}


def test_quiet_healthy_cluster_never_closes_the_gate(api, replica):
    create_policy(api, ONE_PER_NODE)
    extender = replica(FOLLOW_PLAN, "--max-staleness=6s")

    # A watch lasts a third of the limit, so the fifth starts well after it.
    wait_until(lambda: all(len(extender.proxy.requests("watch", r)) >= 5 for r in RESOURCES))

    assert extender.ready
    assert not extender.log_lines("Closed the gate")
    assert extender.metric("extender_relists_total") == 0


def test_every_informer_replaces_a_socket_that_stays_open_and_sends_nothing(api, replica):
    api.create(node("a"))
    create_policy(api, ONE_PER_NODE)
    extender = replica(FOLLOW_PLAN, *IMPATIENT)

    def gave_up_on_every_watch():
        extender.proxy.silence_watches()  # again and again, in case one was between two watches
        names = [*RESOURCES, "daemonsets", "policy", "plan"]
        return all(extender.log_lines("Failed to watch", f'resource="{n}"') for n in names)

    wait_until(gave_up_on_every_watch)
    silenced = len(extender.proxy.requests())
    api.create(broker("occupant", "a"))

    def watched_again():
        watches = [r for r in extender.proxy.requests()[silenced:] if r.verb == "watch"]
        return {
            r.query["fieldSelector"] if r.resource == "configmaps" else r.resource for r in watches
        }

    expected = {*RESOURCES, "daemonsets", f"metadata.name={POLICY}", f"metadata.name={PLAN}"}
    wait_until(lambda: watched_again() == expected)
    wait_for_status(extender, ready=True, pods=1)


def test_silence_of_each_informer_closes_the_gate_until_it_has_listed_again(api, proxy, serve):
    api.create(node("a"))
    extender = serve(*IMPATIENT, policy=ONE_PER_NODE)
    proxy.hold_events("*")
    lists = {resource: proxy.hold("list", resource) for resource in RESOURCES}
    api.create(broker("missed", "a"))

    wait_until(lambda: failing_checks(extender) == set(RESOURCES))
    assert extender.filter(candidate(), ["a"])["Error"] == NOT_READY + ", ".join(RESOURCES)
    assert extender.bind(api.create(broker("second")), "a").startswith(NOT_READY)

    wait_until(lambda: all(each.hits for each in lists.values()), "every informer to list again")
    proxy.release_all()
    assert wait_until(lambda: extender.filter(candidate(), ["a"]).get("FailedNodes")).keys() == {
        "a"
    }


def test_plan_that_cannot_be_read_closes_the_gate(api, replica):
    create_policy(api, ONE_PER_NODE)
    extender = replica(FOLLOW_PLAN, *IMPATIENT)

    with extender.proxy.fail("get", "configmaps", 503):
        wait_until(lambda: failing_checks(extender) == {"plan"})

    assert extender.wait_ready().status()["planVersion"] == 1


def test_process_that_wakes_from_a_pause_does_not_answer_from_its_old_view(api, proxy, serve):
    api.create(node("a"))
    extender = serve(*IMPATIENT, policy=ONE_PER_NODE)
    extender.send_signal(signal.SIGSTOP)
    proxy.hold("list", "pods")
    api.create(broker("missed", "a"))
    time.sleep(3.5)  # the pause itself, longer than --max-staleness

    extender.send_signal(signal.SIGCONT)

    assert extender.filter(candidate(), ["a"])["Error"].startswith(NOT_READY)


def test_api_outage_fails_readiness_but_not_liveness_and_needs_no_restart(sandbox, api, serve):
    api.create(node("a"))
    extender = serve(*IMPATIENT, policy=ONE_PER_NODE, kubeconfig=sandbox.kubeconfig)

    sandbox.api_server.kill()
    try:
        wait_until(lambda: failing_checks(extender) == set(RESOURCES))
        assert extender.request("GET", "/readyz").status == 503
        assert extender.request("GET", "/livez").status == 200
        assert extender.metric("extender_gate_open") == 0
    finally:
        sandbox.restart_api_server()

    web = api.create(broker("web"))
    wait_until(lambda: extender.bind(web, "a") is None, timeout=60)
    assert api.node_of("web") == "a"


def test_slow_list_counts_as_staleness_and_the_gate_still_opens(api, proxy, serve):
    api.create(node("a"))
    with proxy.hold_reply("list", "pods", times=1) as slow:
        extender = serve(*IMPATIENT, policy=ONE_PER_NODE, wait=False).wait_listening()
        wait_until(lambda: slow.hits and slow.hits[0].status)
        api.create(broker("missed", "a"))
        wait_until(lambda: time.monotonic() - slow.hits[0].time > 4)
        events = proxy.hold_events("pods")

    extender.wait_for_log('"Listed"', 'resource="pods"')
    assert not extender.filter(candidate(), ["a"]).get("NodeNames")
    events.release()
    assert wait_until(lambda: extender.filter(candidate(), ["a"]).get("FailedNodes"))


def test_nodes_relabelled_faster_than_they_are_handled_close_the_gate(api, serve):
    names = [f"node-{i}" for i in range(100)]
    api.create_all(map(node, names))
    extender = serve(*IMPATIENT, "--plugin", SLUGGISH, policy=[{"name": "s", "plugin": "Sluggish"}])

    for name in names:
        api.patch("Node", name, {"metadata": {"labels": {"slow": "yes"}}})

    wait_until(lambda: extender.metric("extender_informer_staleness_seconds", resource="nodes") > 3)
    extender.wait_for_log("Closed the gate")
    extender.wait_ready()
