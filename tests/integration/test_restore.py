"""etcd is restored from a snapshot, so the cluster goes back in time and says nothing of it."""

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support import etcd
from tests.support.proxy import Proxy
from tests.support.replicas import TAKE_LEASE
from tests.support.sandbox import Sandbox
from tests.support.scenes import (
    NOT_READY,
    ONE_PER_NODE,
    REFUSED,
    broker,
    candidate,
    placements,
    wait_for_status,
)

NEVER_STALE = "--max-staleness=1h"


def restore(sandbox, snapshot):
    sandbox.api_server.kill()
    etcd.restore(sandbox, snapshot)
    sandbox.restart_api_server()


def revision(api):
    return int(api.request("GET", "/api/v1/pods?limit=1")["metadata"]["resourceVersion"])


def lose_the_occupant(sandbox, extender):
    """Returns a snapshot that has it."""
    snapshot = etcd.snapshot(sandbox)
    sandbox.api.create_all(pod(f"lost-{i}") for i in range(200))
    sandbox.api.delete("Pod", "occupant")
    wait_for_status(extender, pods=0)
    return snapshot


def test_restore_closes_the_gate_and_the_node_is_full_again(sandbox, api, serve):
    *_, second = api.create_all([node("a"), broker("occupant", "a"), broker("second")])
    flags = NEVER_STALE, "--sync-timeout=100ms"
    extender = serve(*flags, policy=ONE_PER_NODE, kubeconfig=sandbox.kubeconfig)

    restore(sandbox, lose_the_occupant(sandbox, extender))

    def refused():
        error = extender.bind(second, "a")
        assert error, "it was bound on a view from before the restore"
        return error.startswith(REFUSED)

    wait_until(refused, timeout=60)
    assert extender.log_lines("Closed the gate")
    assert placements(api) == {"occupant": "a"}


def test_restore_is_noticed_after_the_revision_has_passed_ours_again(sandbox, api, proxy, serve):
    api.create_all([node("a"), broker("occupant", "a")])
    extender = serve(NEVER_STALE, "--sync-timeout=100ms", policy=ONE_PER_NODE)
    snapshot = lose_the_occupant(sandbox, extender)
    ours = revision(api)

    with proxy.fail("*", "pods", 503):
        restore(sandbox, snapshot)
        api.create_all(pod(f"new-{i}") for i in range(300))
        assert revision(api) > ours
        assert extender.filter(candidate(), ["a"])["Error"].startswith(NOT_READY)

    assert extender.wait_ready().feasible(candidate(), ["a"]) == []
    assert extender.log_lines("Storage may have gone back", 'resource="pods"')


def test_restore_behind_a_running_api_server_is_noticed():
    # This leaves the API server's own caches wrong for good, so it has a control plane to itself.
    with Sandbox() as sandbox, Proxy(sandbox) as proxy:
        sandbox.api.create_all([node("a"), broker("occupant", "a")])
        extender = sandbox.start_extender(
            "--max-staleness=9s", policy=ONE_PER_NODE, kubeconfig=proxy.kubeconfig()
        )
        snapshot = lose_the_occupant(sandbox, extender)

        etcd.restore(sandbox, snapshot)

        extender.wait_for_log("Storage may have gone back", 'resource="pods"', timeout=60)


@pytest.mark.parametrize("restored_holder", ["the binder", "its predecessor"])
def test_binds_that_a_restore_undid_are_forgotten_and_made_again(
    sandbox, api, replica, restored_holder
):
    api.create_all([node("a"), node("b")])
    first, second, third = api.create_all(map(broker, ["first", "second", "third"]))
    flags = TAKE_LEASE, NEVER_STALE, "--sync-timeout=60s"
    old = replica(*flags, policy=ONE_PER_NODE)
    new = old if restored_holder == "the binder" else replica(*flags, policy=ONE_PER_NODE)
    assert old.bind(first, "a") is None
    snapshot = etcd.snapshot(sandbox)
    api.delete("Pod", "first")
    wait_for_status(new, pods=0)
    assert new.bind(second, "b") is None
    wait_for_status(old, pods=1, reservations=0)
    with new.proxy.hold_events("pods"):  # so that this one is only a reservation
        wait_until(lambda: new.bind(third, "a") is None)
        restore(sandbox, snapshot)

    for each in old, new:
        wait_for_status(each, ready=True, pods=1, reservations=0)
        each.wait_for_log("Binder lease went back")
    assert old.bind(third, "a").startswith(REFUSED)
    assert old.bind(second, "b") is None
    assert placements(api) == {"first": "a", "second": "b"}
