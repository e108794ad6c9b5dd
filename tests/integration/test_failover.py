"""One process binds at a time, and it has seen every bind of those before it."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support.replicas import (
    FOLLOW_PLAN,
    LEADER_ELECTION,
    LEASE,
    TAKE_LEASE,
    create_policy,
    edit_policy,
)
from tests.support.scenes import (
    NOT_READY,
    ONE_PER_NODE,
    REFUSED,
    broker,
    candidate,
    placements,
    wait_for_refusal,
    wait_for_status,
)

BINDING = ("create", "pods/binding")
LEASE_DURATION = 10
ZONE = "topology.kubernetes.io/zone"
QUARANTINE = Path(__file__).with_name("fixtures") / "quarantine.py"


@pytest.fixture
def start(api, replica):
    """A replica whose binds wait for a takeover, and whose gate no held watch closes."""
    api.create_all([node("a"), node("b")])
    patient = ["--sync-timeout=60s", "--max-staleness=1h"]
    return lambda *flags: replica(TAKE_LEASE, *patient, *flags, policy=ONE_PER_NODE)


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


def holder(api):
    return api.get("Lease", LEASE)["spec"].get("holderIdentity")


def identity(extender):
    return extender.status()["binder"]["identity"]


def test_standby_is_ready_without_the_lease_and_takes_it_only_when_called(api, start):
    leader, standby = start(), start()
    assert not api.list("Lease", "default")

    assert leader.bind(api.create(broker("first")), "a") is None

    wait_until(lambda: standby.status()["binder"]["holder"] == identity(leader))
    assert standby.ready
    assert [each.metric("extender_binder") for each in (leader, standby)] == [1, 0]

    assert standby.bind(api.create(broker("second")), "b") is None

    assert holder(api) == identity(standby)
    assert [each.metric("extender_binder") for each in (leader, standby)] == [0, 1]
    assert standby.log_lines('"Caught up as binder"', "afterExpiry=false")


def test_standby_whose_watch_lags_never_adds_to_what_the_leader_bound(api, start):
    leader, standby = start(), start()
    standby.proxy.hold_events("pods")
    first, second = api.create_all([broker("first"), broker("second")])
    assert leader.bind(first, "a") is None
    assert leader.stop() == 0

    assert standby.status()["pods"] == 0
    assert standby.bind(second, "a").startswith(REFUSED)

    assert placements(api) == {"first": "a"}


def test_clean_handover_lists_nothing_when_the_standby_has_kept_up(api, start):
    leader, standby = start(), start()
    first, second = api.create_all([broker("first"), broker("second")])
    assert leader.bind(first, "a") is None
    assert leader.stop() == 0
    lists = len(standby.log_lines('"Listed"'))

    assert standby.bind(second, "a").startswith(REFUSED)
    assert standby.bind(second, "b") is None

    assert len(standby.log_lines('"Listed"')) == lists


def test_standby_lists_when_the_leaders_own_watch_missed_its_last_bind(api, start):
    leader, standby = start(), start()
    first, second = api.create_all([broker("first"), broker("second")])
    for each in leader, standby:
        each.proxy.hold_events("pods")
    assert leader.bind(first, "a") is None
    assert leader.stop() == 0

    assert standby.bind(second, "a").startswith(REFUSED)


def test_standby_that_missed_a_node_counts_the_pods_there_in_their_zone(api, replica):
    one_per_zone = [{**ONE_PER_NODE[0], "args": {"max": 1, "topologyKey": ZONE}}]
    api.create(node("a", zone="east"))
    flags = TAKE_LEASE, "--sync-timeout=60s", "--max-staleness=1h"
    leader, standby = (replica(*flags, policy=one_per_zone) for _ in range(2))
    standby.proxy.hold_events("nodes")
    api.create(node("new", zone="east"))
    first, second = api.create_all([broker("first"), broker("second")])
    wait_until(lambda: leader.bind(first, "new") is None)
    assert leader.stop() == 0

    assert standby.bind(second, "a").startswith(REFUSED)

    assert standby.metric("extender_relists_total", resource="nodes") == 1


def test_sigterm_releases_the_lease_only_once_its_binds_have_settled(api, start, pool):
    leader = start()
    first, second = api.create_all([broker("first"), broker("second")])

    with leader.proxy.hold(*BINDING) as binding:
        in_flight = pool.submit(leader.bind, first, "a")
        wait_until(lambda: binding.hits)
        leader.send_signal(signal.SIGTERM)
        leader.wait_for_log('"Shutting down"')
        assert "shutting down" in leader.bind(second, "b")
        assert holder(api) == identity(leader)

    assert in_flight.result() is None
    assert leader.wait() == 0
    assert not holder(api)


def test_sigterm_leaves_the_lease_to_expire_while_a_binding_is_in_doubt(api, start):
    leader = start()
    leader.proxy.fail(*BINDING, 500)
    leader.proxy.fail("get", "pods", 503)
    first = api.create(broker("first"))
    assert leader.feasible(first, ["a"])
    assert leader.bind(first, "a")
    held_by = identity(leader)

    assert leader.stop() == 0

    assert holder(api) == held_by


def test_takeover_after_sigkill_waits_out_the_lease_and_the_last_binding(api, start, pool):
    leader, standby = start(), start()
    standby.proxy.hold_events("pods")
    first, second = api.create_all([broker("first"), broker("second")])
    with leader.proxy.hold(*BINDING) as binding:
        pool.submit(leader.bind, first, "a")
        wait_until(lambda: binding.hits)
        leader.kill()
    assert wait_until(lambda: binding.hits[0].status) == 201

    assert standby.bind(second, "a").startswith(REFUSED)

    writes = [r for r in leader.proxy.requests("*", "leases") if r.verb != "get"]
    last_renewal = [r for r in writes if r.status in (200, 201)][-1]
    claim = f'"holderIdentity": "{identity(standby)}"'.encode()
    taken = next(r for r in standby.proxy.requests("update", "leases") if claim in r.body)
    assert taken.time - last_renewal.time >= LEASE_DURATION


@pytest.mark.parametrize("announced", [True, False], ids=["announced", "as by an older release"])
def test_late_binding_of_a_paused_holder_cannot_commit(api, start, pool, announced):
    paused, successor = start(), start()
    first, second = api.create_all([broker("first"), broker("second")])
    # A busy API server is no reason to leave a pod unfenced, nor a webhook to stop binding.
    api.create(pod("guarded"))
    successor.proxy.fail("patch", "pods", 400, when=lambda patch: patch.name == "guarded")
    successor.proxy.fail("patch", "pods", 429, times=3, when=lambda patch: patch.name == "first")
    with paused.proxy.hold(*BINDING) as late:
        in_flight = pool.submit(paused.bind, first, "a")
        wait_until(lambda: late.hits)
        paused.send_signal(signal.SIGSTOP)
        try:
            if not announced:
                forgotten = {"metadata": {"annotations": {"kube-extender/bindings": None}}}
                api.patch("Lease", LEASE, forgotten)
            assert successor.bind(second, "a") is None
            late.release()
            assert wait_until(lambda: late.hits[0].status) == 409
        finally:
            paused.send_signal(signal.SIGCONT)

    assert in_flight.result()
    assert announced or successor.log_lines('"Left pod unfenced"', "default/guarded")
    paused.wait_for_log('"Lost binder lease"')
    wait_for_status(paused, reservations=0, pods=1)
    assert placements(api) == {"second": "a"}


def test_holder_that_cannot_renew_stops_binding(api, start):
    leader = start("--sync-timeout=500ms")
    first, second = api.create_all([broker("first"), broker("second")])
    wait_until(lambda: leader.bind(first, "a") is None)

    with leader.proxy.fail("*", "leases", 503):
        wait_until(lambda: not leader.status()["binder"]["binding"])
        assert leader.bind(second, "b") == NOT_READY + "the binder Lease"

    wait_until(lambda: leader.bind(second, "b") is None)


def test_only_a_leader_whose_gate_stays_closed_is_told_to_give_way(api, replica):
    def leadership(extender):
        return extender.request("GET", "/readyz/leadership").status

    # With no policy yet, neither gate opens. The standby's has been closed for longer.
    flags = FOLLOW_PLAN, TAKE_LEASE, "--max-staleness=3s", "--sync-timeout=100ms"
    standby = replica(*flags, wait=False).wait_listening()
    leader = replica(*flags, wait=False).wait_listening()

    wait_until(lambda: leader.filter(candidate(), ["a"]) and leadership(leader) == 503)

    assert leadership(standby) == 200
    assert leader.request("GET", "/livez").status == 200
    assert not api.list("Lease", "default")
    create_policy(api, ONE_PER_NODE)
    wait_until(lambda: leadership(leader) == 200, timeout=10)  # sooner than the call is forgotten


def test_scheduling_goes_on_through_a_rollout_of_a_plugin_and_its_policy(sandbox, api, replica):
    def start_pair(*flags):
        extender = replica(FOLLOW_PLAN, TAKE_LEASE, *flags)
        # The old kube-scheduler releases the leadership, so a long lease costs nothing.
        election = LEADER_ELECTION | {"leaseDuration": "30s", "renewDeadline": "20s"}
        return extender, sandbox.start_scheduler(extender, config={"leaderElection": election})

    def place(name):
        api.create(pod(name))
        return wait_until(lambda: api.node_of(name), f"{name} to be bound", timeout=60)

    api.create(node("a", labels={"quarantined": "yes"}))
    create_policy(api, ONE_PER_NODE)
    old, old_scheduler = start_pair()
    assert place("before") == "a"

    edit_policy(api, [{"name": "quarantine", "plugin": "Quarantine"}])
    new, _ = start_pair("--plugin", QUARANTINE)
    old.wait_for_log('"Rejected policy"', "Quarantine")
    assert place("during") == "a"
    assert new.status()["planVersion"] == 1

    old_scheduler.stop()
    old.stop()
    wait_for_status(new, planVersion=2)
    api.create(pod("after"))
    wait_for_refusal(api, "after", "node is quarantined")
    api.create(node("b"))
    assert wait_until(lambda: api.node_of("after")) == "b"
    assert not old.log_lines("Failed to load plan")
