"""Admission webhooks that never answer make binds late, and do nothing worse."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support.replicas import LEASE, TAKE_LEASE
from tests.support.scenes import ONE_PER_NODE, REFUSED, broker, placements, wait_for_status
from tests.support.webhook import BINDINGS, LEASE_UPDATES, POD_UPDATES, hanging_webhook

BINDING = ("create", "pods/binding")


@pytest.fixture
def start(api, replica):
    api.create_all([node("a"), node("b")])
    return lambda: replica(TAKE_LEASE, "--sync-timeout=60s", policy=ONE_PER_NODE)


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


def test_pods_bind_late_behind_a_hanging_webhook_on_bindings(sandbox, api, start):
    sandbox.start_scheduler(extender := start())

    with hanging_webhook(api, BINDINGS, seconds=10):
        api.create_all([*map(broker, "xyz"), *(pod(f"web-{i}") for i in range(30))])
        wait_until(lambda: len(placements(api)) >= 32, timeout=60, interval=0.5)

    assert sorted(placements(api, "role=broker").values()) == ["a", "b"]
    assert extender.metric("extender_bind_attempts_total", result="unknown") == 0


def test_binding_that_a_fail_closed_webhook_stops_leaves_nothing_in_doubt(api, start):
    extender, first = start(), api.create(broker("first"))

    with hanging_webhook(api, BINDINGS, seconds=1, on_failure="Fail"):
        assert "failed calling webhook" in extender.bind(first, "a")
        assert extender.status()["reservations"] == 0

    assert extender.bind(first, "a") is None


def test_takeover_waits_for_no_patch_and_still_outlasts_a_paused_holder(api, start, pool):
    paused, successor = start(), start()
    first, second, third = api.create_all(map(broker, ["first", "second", "third"]))
    api.create_all(pod(f"pending-{i}") for i in range(100))

    # No pod can be fenced at all, so the late Binding commits. Its slot must have been kept.
    with hanging_webhook(api, POD_UPDATES, seconds=10, on_failure="Fail"):
        with paused.proxy.hold(*BINDING) as late:
            pool.submit(paused.bind, first, "a")
            wait_until(lambda: late.hits)
            paused.send_signal(signal.SIGSTOP)
            try:
                assert successor.bind(third, "b") is None
                assert successor.bind(second, "a").startswith(REFUSED)
            finally:
                paused.kill()
        assert wait_until(lambda: late.hits[0].status) == 201

    assert {patch.name for patch in successor.proxy.requests("patch", "pods")} == {"first"}
    wait_for_status(successor, reservations=0, pods=2)
    assert placements(api) == {"first": "a", "third": "b"}


def test_fence_gets_past_a_hanging_webhook_and_frees_the_slot(api, start):
    extender, first = start(), api.create(broker("first"))
    extender.proxy.fail(*BINDING, 500, times=1)

    with hanging_webhook(api, POD_UPDATES, seconds=6):
        assert extender.bind(first, "a")
        wait_for_status(extender, reservations=0)


def test_pods_bind_late_behind_a_hanging_webhook_on_the_lease(api, start):
    extender = start()
    first, second = api.create_all([broker("first"), broker("second")])
    assert extender.bind(first, "a") is None

    with hanging_webhook(api, LEASE_UPDATES, seconds=9):
        wait_until(lambda: extender.bind(second, "b") is None, timeout=90)
        assert api.get("Lease", LEASE)["spec"]["leaseDurationSeconds"] > 10
