"""A refused pod is retried when room appears. kube-scheduler alone would wait five minutes."""

import datetime
import time
from contextlib import contextmanager

from extender.sandbox import node, pod, wait_until
from tests.support.scenes import (
    ONE_PER_NODE,
    broker,
    placements,
    priority_class,
    until_woken,
    wait_for_refusal,
    wait_for_status,
    was_woken,
)


def scheduled_at(api, name):
    conditions = api.get("Pod", name)["status"]["conditions"]
    [when] = (c["lastTransitionTime"] for c in conditions if c["type"] == "PodScheduled")
    return datetime.datetime.fromisoformat(when).timestamp()


def test_room_made_by_the_clock_wakes_the_pod(sandbox, api, serve):
    api.create(node("a"))
    args = {"max": 1, "maxStartupTime": "6s"}
    extender = serve(policy=[{"name": "gentle", "plugin": "StartupThrottle", "args": args}])
    scheduler = sandbox.start_scheduler(extender)
    api.create(pod("never-ready"))
    wait_until(lambda: api.node_of("never-ready"))

    api.create(pod("waiting"))
    wait_for_refusal(api, "waiting", "too many pods are starting")

    with until_woken(scheduler, api, "waiting"):
        assert not api.node_of("waiting")

    assert wait_until(lambda: api.node_of("waiting")) == "a"
    assert scheduled_at(api, "waiting") - scheduled_at(api, "never-ready") >= 6


def test_waiter_with_an_impossible_name_does_not_end_the_process(api, serve):
    api.create_all([node("a"), broker("occupant", "a")])
    extender = serve(policy=ONE_PER_NODE)
    assert extender.feasible(broker("../../nodes/a"), ["a"]) == []

    api.delete("Pod", "occupant")

    extender.wait_for_log('"Failed to wake pod"', "is not a valid name")
    assert extender.ready


@contextmanager
def refused_from_an_old_view(sandbox, api, proxy, extender):
    """A pod waits for a node that is free. After the block, the extender must wake it."""
    scheduler = sandbox.start_scheduler(extender)
    with proxy.hold_events("pods") as lag:
        api.set_finished("occupant")
        api.create(broker("waiting"))
        wait_for_refusal(api, "waiting")
        with until_woken(scheduler, api, "waiting"):
            yield lag
            lag.release()


def test_room_that_only_the_extender_learns_of_late_wakes_the_pod(sandbox, api, proxy, serve):
    api.create_all([node("a"), broker("occupant", "a")])

    with refused_from_an_old_view(sandbox, api, proxy, serve(policy=ONE_PER_NODE)):
        assert not was_woken(api, "waiting")

    assert wait_until(lambda: api.node_of("waiting")) == "a"


def test_restarted_extender_wakes_a_pod_that_its_predecessor_refused(sandbox, api, proxy, serve):
    api.create_all([node("a"), broker("occupant", "a")])
    extender = serve(policy=ONE_PER_NODE)

    with refused_from_an_old_view(sandbox, api, proxy, extender) as lag:
        extender.kill()
        lag.release()
        extender.restart()

    assert wait_until(lambda: api.node_of("waiting")) == "a"


def test_overdue_pods_are_let_through_one_at_a_time(sandbox, api, serve):
    api.create_all([node("a"), broker("occupant", "a")])
    sandbox.start_scheduler(serve(policy=[ONE_PER_NODE[0] | {"maxWait": "2s"}]))

    api.create_all([broker("first"), broker("second")])

    wait_until(lambda: len(placements(api)) == 3)
    assert abs(scheduled_at(api, "first") - scheduled_at(api, "second")) >= 1


def test_one_free_slot_wakes_a_few_of_2000_pods_by_priority_then_age(api, proxy, serve):
    api.create_all([node("a"), broker("occupant", "a"), priority_class("high", 1000)])
    waiting = [api.create(broker("zz-oldest"))]
    created = time.time()
    wait_until(lambda: int(time.time()) > created, "a later creationTimestamp")
    waiting += api.create_all(broker(f"crowd-{i}") for i in range(1998))
    waiting.append(api.create(broker("zz-urgent", priorityClassName="high")))
    extender = serve(policy=ONE_PER_NODE)
    # No kube-scheduler: it would retry every pod by itself when the occupant goes.
    assert not any(extender.feasible(each, ["a"]) for each in waiting)
    wait_for_status(extender, waitingPods=2000)
    assert not proxy.requests("patch", "pods")

    api.delete("Pod", "occupant")

    def woken():
        return [request.name for request in proxy.requests("patch", "pods")]

    wait_until(lambda: {"zz-urgent", "zz-oldest"} <= set(woken()))
    assert extender.bind(api.get("Pod", "zz-urgent"), "a") is None
    wait_for_status(extender, reservations=0, waitingPods=1999)
    assert "zz-urgent" in woken()[:2]
    assert len(woken()) <= 10


def test_freed_room_goes_by_priority_and_age_whoever_is_tried_first(api, serve):
    api.create_all([node("a"), node("b"), priority_class("high", 1000)])
    api.create_all([broker("on-a", "a"), broker("on-b", "b")])
    old = api.create(broker("old"))
    created = time.time()
    wait_until(lambda: int(time.time()) > created, "a later creationTimestamp")
    young, urgent = (
        api.create(broker("young")),
        api.create(broker("urgent", priorityClassName="high")),
    )
    extender = serve(policy=ONE_PER_NODE)
    assert not any(extender.feasible(each, "ab") for each in (young, old, urgent))

    api.delete("Pod", "on-a")
    wait_for_status(extender, pods=1)
    assert extender.feasible(api.create(broker("newcomer")), "ab") == []
    api.delete("Pod", "on-b")
    wait_for_status(extender, pods=0)
    assert extender.feasible(young, "ab") == []

    assert extender.feasible(api.create(pod("unrelated")), "ab") == ["a", "b"]
    assert [extender.feasible(each, "ab") for each in (urgent, old)] == [["a", "b"], ["b"]]
