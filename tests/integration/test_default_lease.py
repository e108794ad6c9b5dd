"""`serve` takes a binder Lease unless it is told not to, and schedules without the right to one."""

from extender.sandbox import node, wait_until
from tests.support.commands import error_of
from tests.support.scenes import ONE_PER_NODE, REFUSED, broker

DEFAULT_FLAGS = {"policy": ONE_PER_NODE, "env": {"EXTENDER_NO_BINDER_LEASE": "false"}}
LEASE = "kube-extender-binder"


def test_two_processes_with_default_flags_keep_a_cap_while_one_watch_is_late(sandbox, api, proxy):
    api.create(node("a"))
    first, second = api.create(broker("first")), api.create(broker("second"))
    prompt = sandbox.start_extender(**DEFAULT_FLAGS)
    late = sandbox.start_extender(kubeconfig=proxy.kubeconfig(), **DEFAULT_FLAGS)

    with proxy.hold_events("pods"):
        assert prompt.bind(first, "a") is None
        wait_until(lambda: REFUSED in (late.bind(second, "a") or "") or api.node_of("second"))

    assert api.node_of("second") is None
    assert late.status()["binder"]["lease"] == f"default/{LEASE}"


def test_without_the_right_it_binds_says_so_and_takes_the_lease_once_granted(sandbox, api, proxy):
    api.create_all([node("a"), node("b")])
    with proxy.fail("*", "leases", 403):
        extender = sandbox.start_extender(kubeconfig=proxy.kubeconfig(), **DEFAULT_FLAGS)

        assert extender.bind(api.create(broker("first")), "a") is None
        assert len(extender.log_lines("Binding without a Lease", "grant the RBAC verb")) == 1
        assert extender.status()["binder"]["lease"] is None
        assert extender.ready

    extender.wait_for_log("Caught up as binder")
    assert extender.bind(api.create(broker("second")), "b") is None
    assert api.get("Lease", LEASE)["spec"]["holderIdentity"]


def test_the_right_to_read_leases_is_not_enough_to_stop_binding(sandbox, api, proxy):
    api.create(node("a"))
    proxy.fail("create", "leases", 403)
    extender = sandbox.start_extender(kubeconfig=proxy.kubeconfig(), **DEFAULT_FLAGS)

    assert extender.bind(api.create(broker("first")), "a") is None


def test_no_binder_lease_leaves_leases_alone(api, proxy, serve):
    api.create(node("a"))

    assert serve("--no-binder-lease").bind(api.create(broker("first")), "a") is None

    assert not proxy.requests("*", "leases")
    assert "not both" in error_of("serve", "--no-binder-lease", "--binder-lease=a/b")
