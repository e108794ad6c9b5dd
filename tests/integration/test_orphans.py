"""Pods whose node is not known, and nodes that come and go."""

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support.scenes import ONE_PER_NODE, REFUSED, broker, candidate, wait_for_status

ORPHAN = [{"pod": "default/occupant", "node": "a"}]


def test_pod_bound_to_an_unseen_node_is_parked_then_adopted(api, serve):
    extender = serve(policy=ONE_PER_NODE)
    api.create(broker("occupant", "a"))
    wait_for_status(extender, orphans=ORPHAN, pods=0)
    assert extender.log_lines('"Parked orphan pod"', 'pod="default/occupant"', 'node="a"')

    api.create(node("a"))

    wait_for_status(extender, orphans=[], nodes=1, pods=1)
    assert extender.log_lines('"Adopted orphan pod"', 'pod="default/occupant"', 'node="a"')
    assert extender.filter(candidate(), ["a"])["FailedNodes"]["a"].startswith(REFUSED)


def test_start_up_names_only_true_orphans_when_pods_are_listed_first(api, proxy, serve):
    api.create_all(node(f"n{i}") for i in range(20))
    api.create_all([broker("occupant", "a"), *(pod(f"p{i}", node=f"n{i}") for i in range(20))])
    with proxy.hold("list", "nodes"):
        extender = serve(wait=False)
        extender.wait_for_log('"Listed"', 'resource="pods"')

    wait_for_status(extender.wait_ready(), nodes=20, pods=20, orphans=ORPHAN)
    [parked] = extender.log_lines('"Parked orphan pod"')
    assert 'pod="default/occupant"' in parked
    assert len(extender.log_lines('"Registered node')) == 1
    assert not extender.log_lines('"Adopted orphan pod"')


@pytest.mark.parametrize("end", ["finishes", "is deleted"])
def test_orphan_that_ends_leaves_its_late_node_empty(api, serve, end):
    api.create(broker("occupant", "a"))
    extender = serve(policy=ONE_PER_NODE)
    assert extender.status()["orphans"] == ORPHAN

    if end == "finishes":
        api.set_finished("occupant")
    else:
        api.delete("Pod", "occupant")
    wait_for_status(extender, orphans=[])
    api.create(node("a"))

    wait_for_status(extender, nodes=1, pods=0)
    assert extender.feasible(candidate(), ["a"]) == ["a"]


def test_recreated_node_is_refused_while_absent_and_full_afterwards(api, serve):
    api.create_all([node("a"), broker("occupant", "a")])
    extender = serve(policy=ONE_PER_NODE)

    api.delete("Node", "a")
    wait_for_status(extender, nodes=0, orphans=ORPHAN)
    absent = extender.filter(candidate(), ["a"])
    assert not absent["NodeNames"]
    assert absent["FailedAndUnresolvableNodes"] == {"a": "kube-extender: node is not known"}

    api.create(node("a"))
    wait_for_status(extender, nodes=1, orphans=[])
    full = extender.filter(candidate(), ["a"])
    assert not full["NodeNames"]
    assert full["FailedNodes"]["a"].startswith(REFUSED)


PICKY = """
from extender import Args, Plugin

class Picky(Plugin[Args]):
    def node_added(self, node):
        if "broken" in node.labels:
            raise ValueError("no inventory for this node")
"""


def node_events(api):
    events = api.list("Event", fields="involvedObject.kind=Node")
    return sorted((e["involvedObject"]["name"], e["reason"], e["type"]) for e in events)


def test_node_registration_is_told_in_events_and_a_rejection_is_retried(api, serve, tmp_path):
    (plugin := tmp_path / "picky.py").write_text(PICKY)
    api.create_all([node("old"), broker("occupant", "a")])
    extender = serve("--plugin", plugin, policy=[{"name": "picky", "plugin": "Picky"}])

    api.create(node("a", labels={"broken": "yes"}))
    [rejected] = wait_until(lambda: extender.status()["rejected"])
    assert "no inventory for this node" in rejected["error"]
    wait_for_status(extender, nodes=2, pods=1, orphans=[])
    assert extender.feasible(candidate(), ["a", "old"]) == ["old"]

    api.patch("Node", "a", {"metadata": {"labels": {"broken": None}}})
    wait_for_status(extender, nodes=2, pods=1, orphans=[], rejected=[])
    api.delete("Node", "old")

    wait_until(lambda: len(node_events(api)) >= 3)
    assert node_events(api) == [
        ("a", "NodeAccepted", "Normal"),
        ("a", "NodeRejected", "Warning"),
        ("old", "NodeDeleted", "Normal"),
    ]


def test_verbs_answer_while_events_cannot_be_written(api, proxy, serve):
    extender = serve(policy=ONE_PER_NODE)
    held = proxy.hold("create", "events")
    api.create(node("a"))
    first, second = api.create_all([broker("first"), broker("second")])
    wait_until(lambda: held.hits, "an attempt to write NodeAccepted")

    assert extender.bind(first, "a") is None
    assert extender.feasible(second, ["a"]) == []

    # Had a verb waited for its Event, the write would have timed out by now.
    assert not extender.log_lines('"Failed to write event"')
    held.release()
    [event] = wait_until(lambda: api.list("Event", fields="reason=RuleRefused"))
    assert event["involvedObject"]["name"] == "second"
    assert "one-broker" in event["message"]
