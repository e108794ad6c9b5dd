"""Who gets freed room, in the orders of calls that kube-scheduler makes only now and then.

The tests make its calls for it. Every node is full, and either half of them stands for a sample.
"""

import pytest

from extender.sandbox import node, wait_until
from tests.support.replicas import LEASE, TAKE_LEASE
from tests.support.scenes import ONE_PER_NODE, broker, priority_class, wait_for_status

NAMES = [f"n{n:03}" for n in range(200)]
WEST, EAST = NAMES[:100], NAMES[100:]
PEER = {"holderIdentity": "peer", "leaseDurationSeconds": 600}


@pytest.fixture
def extender(api, proxy, serve, room_token):
    api.create(priority_class("high", 100))
    api.create_all(node(name) for name in NAMES)
    api.create_all(broker(f"on-{name}", name) for name in NAMES)
    kubeconfig = proxy.kubeconfig(room_token)  # which may write hints
    return serve("--no-scale-down-protection", policy=ONE_PER_NODE, kubeconfig=kubeconfig)


def free(api, extender, name):
    before = extender.status()["pods"]
    api.delete("Pod", f"on-{name}")
    wait_for_status(extender, pods=before - 1)


def waiting(api, extender, name, **options):
    created = api.create(broker(name, **options))
    assert extender.feasible(created, WEST) == []
    return created


def pointed_at(api, name, node_name):
    def read():
        found = api.get("Pod", name)
        return found if found["status"].get("nominatedNodeName", "") == node_name else None

    return wait_until(read, f"a hint at {node_name or 'no node'}")


def test_a_turn_outlasts_a_sample_that_lacks_its_node(api, extender):
    urgent = waiting(api, extender, "urgent", priorityClassName="high")
    patient = waiting(api, extender, "patient")
    free(api, extender, EAST[0])

    for _ in range(3):
        assert extender.feasible(patient, EAST) == []
        assert extender.feasible(urgent, WEST) == []

    assert extender.feasible(urgent, EAST) == [EAST[0]]


def test_a_turn_ends_when_kube_scheduler_refuses_its_node(api, extender):
    waiting(api, extender, "urgent", priorityClassName="high")
    patient = waiting(api, extender, "patient")
    free(api, extender, EAST[0])
    assert extender.feasible(patient, EAST) == []

    assert extender.feasible(pointed_at(api, "urgent", EAST[0]), WEST) == []

    assert extender.feasible(patient, EAST) == [EAST[0]]


def test_a_pod_that_was_refused_a_moment_ago_is_in_line(api, extender):
    waiting(api, extender, "old")
    patient = api.create(broker("patient"))
    urgent = api.create(broker("urgent", priorityClassName="high"))
    free(api, extender, EAST[0])
    # It has not waited, and nobody outranks it.
    assert extender.feasible(patient, EAST) == [EAST[0]]

    assert extender.feasible(urgent, WEST) == []

    assert extender.feasible(patient, EAST) == []


def test_a_node_that_joins_goes_by_priority_too(api, extender):
    urgent = api.create(broker("urgent", priorityClassName="high"))
    patient = api.create(broker("patient"))
    assert extender.feasible(urgent, NAMES) == extender.feasible(patient, NAMES) == []
    api.create(node("new"))
    wait_for_status(extender, nodes=len(NAMES) + 1)

    assert extender.feasible(patient, [*NAMES, "new"]) == []
    assert extender.feasible(urgent, [*NAMES, "new"]) == ["new"]


def keeps_its_turn(api, extender, pod):
    """Through a bind that fails while a peer has the Lease."""
    assert "the binder Lease" in extender.bind(pod, "a")
    nominate(api, pod, None)  # as kube-scheduler does after an error
    wait_until(lambda: [each["kind"] for each in extender.status()["holds"]] == ["turn"])
    return extender.feasible(api.create(broker("second")), ["a"]) == []


def nominate(api, pod, name):
    patch = {"status": {"nominatedNodeName": name}}
    return api.patch("Pod", pod["metadata"]["name"], patch, subresource="status")


def test_a_pod_with_an_inherited_hint_keeps_its_turn_while_the_lease_is_awaited(api, replica):
    api.create_all([node("a"), {"kind": "Lease", "metadata": {"name": LEASE}, "spec": PEER}])
    first = nominate(api, api.create(broker("first")), "a")
    extender = replica(TAKE_LEASE, "--sync-timeout=100ms", policy=ONE_PER_NODE)
    assert extender.feasible(first, ["a"]) == ["a"]

    assert keeps_its_turn(api, extender, first)


def test_a_pod_that_waited_keeps_its_turn_while_the_lease_is_awaited(api, replica):
    api.create(node("a"))
    first, occupant = api.create(broker("first")), api.create(broker("on-a"))
    extender = replica(TAKE_LEASE, "--sync-timeout=100ms", policy=ONE_PER_NODE)
    wait_until(lambda: extender.bind(occupant, "a") is None, "the Lease")
    wait_for_status(extender, pods=1, reservations=0)
    assert extender.feasible(first, ["a"]) == []
    free(api, extender, "a")
    assert extender.feasible(first, ["a"]) == ["a"]

    api.patch("Lease", LEASE, {"spec": PEER})
    extender.wait_for_log("Lost binder lease")

    assert keeps_its_turn(api, extender, first)


def test_a_hinted_node_that_another_pod_took_is_hinted_again_once_it_is_free(api, extender):
    waiting(api, extender, "urgent", priorityClassName="high")
    free(api, extender, EAST[0])
    hinted = pointed_at(api, "urgent", EAST[0])
    api.create(broker(f"on-{EAST[0]}", EAST[0]))
    wait_for_status(extender, pods=len(NAMES))

    # One attempt makes two calls: for the nominated node, and then for a sample.
    assert extender.feasible(hinted, [EAST[0]]) == extender.feasible(hinted, WEST) == []
    assert extender.feasible(pointed_at(api, "urgent", ""), WEST) == []
    free(api, extender, EAST[0])

    assert extender.feasible(api.create(broker("patient")), EAST) == []
    assert extender.feasible(pointed_at(api, "urgent", EAST[0]), [EAST[0]]) == [EAST[0]]
