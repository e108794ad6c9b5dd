"""A reservation ends only on knowledge, whatever happens to the Binding or its reply."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from extender.sandbox import node, wait_until
from tests.support.scenes import (
    NOT_READY,
    ONE_PER_NODE,
    REFUSED,
    broker,
    candidate,
    placements,
    pods_per_node,
    refused_pods,
    wait_for_status,
)

BINDING = ("create", "pods/binding")


@pytest.fixture
def extender(api, serve):
    api.create(node("a"))
    return serve(policy=ONE_PER_NODE)


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


def is_free(extender):
    return extender.feasible(candidate(), ["a"]) == ["a"]


def test_five_pods_for_three_slots_bind_three_while_events_are_held(sandbox, api, proxy, serve):
    api.create_all(node(name) for name in "abc")
    sandbox.start_scheduler(extender := serve(policy=ONE_PER_NODE))
    proxy.hold_events("pods")

    api.create_all(broker(f"broker-{i}") for i in range(5))

    wait_until(lambda: len(placements(api)) + len(refused_pods(api)) == 5)
    wait_until(lambda: len(placements(api)) >= 3)
    assert pods_per_node(api) == {"a": 1, "b": 1, "c": 1}
    assert extender.status()["reservations"] == 3


def test_concurrent_binds_for_one_slot_admit_one(api, extender, pool):
    pods = api.create_all(broker(f"broker-{i}") for i in range(6))
    assert all(extender.feasible(each, ["a"]) for each in pods)

    errors = list(pool.map(lambda each: extender.bind(each, "a"), pods))

    assert errors.count(None) == 1
    assert all(REFUSED in error for error in errors if error)
    assert pods_per_node(api) == {"a": 1}
    assert extender.metric("extender_bind_attempts_total", result="refused") == 5


@pytest.mark.parametrize("seen", [True, False], ids=["deletion seen", "deletion not yet seen"])
def test_late_bind_of_a_deleted_pod_fails_and_reserves_nothing(api, proxy, extender, seen):
    late = api.create(broker("late"))
    assert extender.feasible(late, ["a"]) == ["a"]
    if not seen:
        proxy.hold_events("pods")
    api.delete("Pod", "late")
    if seen:
        wait_until(lambda: extender.request("GET", "/explain/default/late").status == 404)

    assert extender.bind(late, "a")

    wait_for_status(extender, reservations=0, pods=0)
    assert is_free(extender)


def test_bind_meant_for_a_deleted_pod_does_not_place_its_namesake(api, proxy, extender):
    proxy.hold_events("pods")
    old = api.create(broker("web-0"))
    assert extender.feasible(old, ["a"]) == ["a"]
    api.delete("Pod", "web-0")
    api.create(broker("web-0"))

    assert extender.bind(old, "a")

    assert api.node_of("web-0") is None
    wait_for_status(extender, reservations=0)


def test_filtered_pod_holds_nothing_and_never_counts_against_itself(api, proxy, extender):
    proxy.hold_events("pods")
    abandoned, other = api.create_all([broker("abandoned"), broker("other")])

    assert extender.feasible(abandoned, ["a"]) == ["a"]
    assert extender.feasible(abandoned, ["a"]) == ["a"]
    assert extender.status()["reservations"] == 0

    assert extender.bind(other, "a") is None
    assert extender.feasible(other, ["a"]) == ["a"]
    assert extender.feasible(abandoned, ["a"]) == []


def test_bind_survives_a_mere_update_of_the_pod(api, proxy, extender):
    proxy.hold_events("pods")
    web = api.create(broker("web"))
    assert extender.feasible(web, ["a"]) == ["a"]
    api.patch("Pod", "web", {"metadata": {"annotations": {"touched": "yes"}}})

    assert extender.bind(web, "a") is None

    assert api.node_of("web") == "a"
    assert [request.status for request in proxy.requests(*BINDING)] == [409, 201]


@pytest.mark.parametrize("reply", ["is an error", "is dropped", "never comes"])
def test_stored_binding_keeps_its_slot_whatever_the_reply(api, proxy, extender, pool, reply):
    first, second = api.create_all([broker("first"), broker("second")])
    events = proxy.hold_events("pods")
    fault = {
        "is an error": lambda: proxy.fail(*BINDING, 500, stored=True, times=1),
        "is dropped": lambda: proxy.drop_reply(*BINDING, times=1),
        "never comes": lambda: proxy.hold_reply(*BINDING, times=1),
    }[reply]()
    assert extender.feasible(first, ["a"]) == ["a"]

    pool.submit(extender.bind, first, "a")

    wait_until(lambda: fault.hits and fault.hits[0].status)
    if reply != "never comes":
        wait_until(lambda: any(r.status for r in proxy.requests("get", "pods")), "a read of it")
    assert not is_free(extender)
    assert REFUSED in extender.bind(second, "a")
    assert placements(api) == {"first": "a"}
    events.release()
    wait_for_status(extender, reservations=0, pods=1)
    assert not is_free(extender)
    fault.release()


def test_bound_pod_keeps_its_slot_however_late_the_watch_is(api, proxy, serve):
    api.create(node("a"))
    first = api.create(broker("first"))
    extender = serve("--max-staleness=3s", "--sync-timeout=100ms", policy=ONE_PER_NODE)
    proxy.hold_events("pods")
    relist = proxy.hold("list", "pods")
    assert extender.bind(first, "a") is None

    def gate_closed():
        answer = extender.filter(candidate(), ["a"])
        assert not answer.get("NodeNames")
        return (answer.get("Error") or "").startswith(NOT_READY)

    wait_until(gate_closed)
    assert extender.status()["reservations"] == 1
    relist.release()
    wait_until(lambda: not gate_closed())
    wait_for_status(extender, reservations=0, pods=1)


def test_relist_older_than_the_binding_does_not_end_its_reservation(api, proxy, extender, pool):
    first = api.create(broker("first"))
    with proxy.hold(*BINDING) as binding:
        bound = pool.submit(extender.bind, first, "a")
        wait_until(lambda: binding.hits and proxy.watching("pods"))
        proxy.expire_watches("pods", times=1)
        proxy.cut_watches("pods")
        wait_until(lambda: extender.metric("extender_relists_total", resource="pods"))
        assert not is_free(extender.wait_ready())
    assert bound.result() is None
    wait_for_status(extender, reservations=0, pods=1)


def test_failed_bind_on_a_deleted_node_leaves_it_empty_on_return(api, proxy, extender, pool):
    first = api.create(broker("first"))
    with proxy.hold(*BINDING) as binding:
        error = pool.submit(extender.bind, first, "a")
        wait_until(lambda: binding.hits)
        api.delete("Node", "a")
        wait_for_status(extender, nodes=0)
        # The Binding will conflict with this update, and the retry will be forbidden.
        api.patch("Pod", "first", {"metadata": {"annotations": {"touched": "yes"}}})
        proxy.fail(*BINDING, 403)
    assert error.result()

    api.create(node("a"))

    wait_for_status(extender, nodes=1, pods=0, reservations=0, orphans=[])
    assert is_free(extender)
    assert api.node_of("first") is None


def test_binding_that_commits_after_its_timeout_finds_its_slot_kept(api, proxy, extender):
    first, second = api.create_all([broker("first"), broker("second")])
    binding = proxy.hold(*BINDING, times=1, hang_up=True)
    fence = proxy.hold("patch", "pods", when=lambda request: request.name == "first")

    assert extender.bind(first, "a")
    wait_until(lambda: fence.hits, "the extender to read the pod, and find it unbound")
    assert api.node_of("first") is None
    assert REFUSED in extender.bind(second, "a")
    assert extender.bind(first, "a"), "an unsettled pod must not be bound again"

    binding.release()
    assert wait_until(lambda: binding.hits[0].status) == 201
    fence.release()
    wait_for_status(extender, reservations=0, pods=1)
    assert REFUSED in extender.bind(second, "a")
    assert placements(api) == {"first": "a"}


def test_slot_is_given_away_only_once_the_late_binding_cannot_commit(api, proxy, extender):
    first, second = api.create_all([broker("first"), broker("second")])
    binding = proxy.hold(*BINDING, times=1, hang_up=True)

    assert extender.bind(first, "a")
    wait_for_status(extender, reservations=0)
    assert extender.bind(second, "a") is None

    binding.release()
    assert wait_until(lambda: binding.hits[0].status) == 409
    assert placements(api) == {"second": "a"}


def test_kube_scheduler_places_a_pod_whose_first_binding_failed(sandbox, api, proxy, extender):
    failure = proxy.fail(*BINDING, 500, times=1)
    sandbox.start_scheduler(extender)

    api.create(broker("first"))

    assert wait_until(lambda: api.node_of("first")) == "a"
    assert failure.hits
    wait_for_status(extender, reservations=0, pods=1)
