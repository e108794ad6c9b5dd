"""Starting, logging and stopping."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from extender.sandbox import node, pod, wait_until


@pytest.mark.parametrize("gate", ["open", "closed"])
def test_sigterm_ends_it_cleanly(proxy, serve, gate):
    if gate == "closed":
        proxy.hold("list", "pods")
    extender = serve(wait=gate == "open").wait_listening()

    assert extender.stop() == 0

    assert extender.log_lines('"Shutting down"')
    assert [line for line in extender.log.splitlines() if not line.startswith("I")] == []


def test_sigterm_lets_a_bind_in_flight_finish(api, proxy, serve):
    api.create(node("a"))
    web = api.create(pod("web"))
    extender = serve()

    with ThreadPoolExecutor() as pool, proxy.hold("create", "pods/binding") as binding:
        error = pool.submit(extender.bind, web, "a")
        wait_until(lambda: binding.hits)
        extender.send_signal(signal.SIGTERM)
        extender.wait_for_log('"Shutting down"')

    assert error.result() is None
    assert extender.wait() == 0
    assert api.node_of("web") == "a"


def test_json_log_is_chosen_by_environment_and_every_line_parses(api, serve):
    api.create(node("a"))
    extender = serve(env={"EXTENDER_LOG_FORMAT": "json"})
    assert extender.bind(api.create(pod("web")), "a") is None
    extender.stop()

    lines = [json.loads(line) for line in extender.log.splitlines()]

    assert all({"ts", "level", "msg"} <= line.keys() for line in lines)
    [bound] = (line for line in lines if line["msg"] == "Bound pod")
    assert (bound["pod"], bound["node"]) == ("default/web", "a")


def test_wrong_policy_stops_it_before_it_listens(serve):
    extender = serve(policy=[{"name": "cap", "plugin": "GroupCup"}], wait=False)
    assert extender.wait() != 0
    assert "GroupCap" in extender.log
    assert "Listening" not in extender.log
    assert "Traceback" not in extender.log
