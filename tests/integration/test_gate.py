"""No verb answers until the view is whole."""

import json
from concurrent.futures import ThreadPoolExecutor

from extender.sandbox import node, pod, wait_until
from tests.support.scenes import (
    NOT_READY,
    ONE_PER_NODE,
    broker,
    candidate,
    wait_for_refusal,
)


def test_filter_after_restart_waits_for_the_last_page_of_a_slow_list(api, proxy, serve):
    api.create_all([node("a"), node("b"), node("crowded", pods=1000)])
    api.create_all(pod(f"filler-{i}", node="crowded") for i in range(510))
    api.create(broker("zz-listed-last", "a"))
    last_page = proxy.hold("list", "pods", when=lambda request: "continue" in request.query)
    extender = serve("--sync-timeout=10s", policy=ONE_PER_NODE, wait=False).wait_listening()

    with ThreadPoolExecutor() as pool, last_page:
        answer = pool.submit(extender.feasible, candidate(), ["a", "b"])
        extender.wait_for_log('"Held request at the gate"', 'verb="filter"')
        extender.wait_for_log('"Waiting for the gate"', "pods", "500")
        assert not answer.done()

    assert answer.result() == ["b"]


def test_closed_gate_names_what_it_awaits_and_still_answers_probes(api, proxy, serve):
    api.create(node("a"))
    web = api.create(pod("web"))
    held = proxy.hold("list", "pods")
    extender = serve("--sync-timeout=100ms", wait=False).wait_listening()
    extender.wait_for_log('"Listed"', 'resource="nodes"')

    answer = extender.filter(web, ["a"])
    assert answer["Error"].startswith(NOT_READY)
    assert "pods" in answer["Error"]
    assert not answer.get("NodeNames")
    assert extender.bind(web, "a").startswith(NOT_READY)
    scoring = json.dumps({"Pod": web, "NodeNames": ["a"]}).encode()
    assert extender.request("POST", "/prioritize", scoring).status == 503
    preemption = json.dumps({"Pod": web, "NodeNameToMetaVictims": {"a": {"Pods": []}}}).encode()
    assert extender.request("POST", "/preempt", preemption).status == 503
    assert api.node_of("web") is None

    readyz = extender.request("GET", "/readyz")
    assert readyz.status == 503
    assert b"[-]pods" in readyz.data
    assert b"[+]nodes" in readyz.data
    assert extender.request("GET", "/livez").status == 200
    assert extender.status()["ready"] is False
    assert extender.metric("extender_gate_open") == 0

    held.release()
    assert extender.wait_ready().feasible(web, ["a"]) == ["a"]
    assert extender.metric("extender_gate_open") == 1


def test_pod_shows_why_it_waits_and_is_placed_once_the_gate_opens(sandbox, api, proxy, serve):
    api.create(node("a"))
    with proxy.hold("list", "nodes"):
        extender = serve("--sync-timeout=100ms", wait=False).wait_listening()
        sandbox.start_scheduler(extender)
        api.create(pod("web"))
        wait_for_refusal(api, "web", NOT_READY)
    assert wait_until(lambda: api.node_of("web")) == "a"


def test_terminating_occupant_still_counts_after_a_restart(api, serve):
    api.create_all([node("a"), node("b"), broker("occupant", "a")])
    extender = serve(policy=ONE_PER_NODE)
    api.delete("Pod", "occupant", grace_seconds=3600)

    extender.restart().wait_ready()

    assert "deletionTimestamp" in api.get("Pod", "occupant")["metadata"]
    assert extender.feasible(candidate(), ["a", "b"]) == ["b"]
