"""Lists and watches that are cut, throttled, expired or corrupt."""

from contextlib import contextmanager

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support.scenes import NOT_READY, ONE_PER_NODE, broker, candidate, wait_for_status

UNDECODABLE = "kube-extender: node has a pod that cannot be decoded"


def make_pod_watch_resumable(api, proxy, extender):
    """A watch that has had no event cannot be resumed, so any cut of it would cause a relist."""
    before = extender.status()["pods"]
    api.create(pod("passing", node="a"))
    wait_for_status(extender, pods=before + 1)
    api.delete("Pod", "passing")
    wait_for_status(extender, pods=before)
    wait_until(lambda: proxy.watching("pods"))


@contextmanager
def gap_in_pod_watch(api, proxy, extender, expire):
    """The extender never gets the events of what happens inside, and must list again."""
    make_pod_watch_resumable(api, proxy, extender)
    with proxy.hold_events("pods"):
        yield
        expire()
        proxy.cut_watches("pods")
        wait_until(lambda: extender.metric("extender_relists_total", resource="pods"), "a relist")
    extender.wait_ready()


@pytest.mark.parametrize("form", ["status", "event"])
def test_occupant_deleted_during_a_gap_frees_its_node(api, proxy, serve, form):
    api.create_all([node("a"), broker("occupant", "a")])
    extender = serve(policy=ONE_PER_NODE)
    expire = {
        "status": lambda: proxy.fail("watch", "pods", 410, times=1),
        "event": lambda: proxy.expire_watches("pods", times=1),
    }[form]

    with gap_in_pod_watch(api, proxy, extender, expire):
        api.delete("Pod", "occupant")
        assert extender.feasible(candidate(), ["a"]) == []

    assert extender.feasible(candidate(), ["a"]) == ["a"]


def test_pod_replaced_under_its_name_during_a_gap_moves_its_count(api, proxy, serve):
    api.create_all([node("a"), node("b"), broker("web-0", "a")])
    extender = serve(policy=ONE_PER_NODE)

    with gap_in_pod_watch(api, proxy, extender, lambda: proxy.expire_watches("pods", times=1)):
        api.delete("Pod", "web-0")
        replacement = api.create(broker("web-0", "b"))

    assert extender.feasible(candidate(), ["a", "b"]) == ["a"]
    assert extender.status(pods=True)["placements"] == {
        "a": [],
        "b": [replacement["metadata"]["uid"]],
    }


def test_gate_is_closed_from_a_410_until_the_relist(api, proxy, serve):
    api.create(node("a"))
    extender = serve("--sync-timeout=100ms", policy=ONE_PER_NODE)
    make_pod_watch_resumable(api, proxy, extender)

    with proxy.hold("list", "pods") as relist:
        expired = proxy.expire_watches("pods", times=1)
        proxy.cut_watches("pods")
        wait_until(lambda: expired.hits and relist.hits)
        api.create(broker("missed", "a"))
        assert extender.filter(candidate(), ["a"])["Error"].startswith(NOT_READY)

    assert extender.wait_ready().feasible(candidate(), ["a"]) == []


def test_cut_watch_resumes_where_it_was_without_a_relist(api, proxy, serve):
    api.create(node("a"))
    extender = serve(policy=ONE_PER_NODE)
    make_pod_watch_resumable(api, proxy, extender)

    with proxy.hold_events("pods"):
        api.create(broker("occupant", "a"))
        proxy.cut_watches("pods")

    wait_for_status(extender, ready=True, pods=1)
    assert extender.metric("extender_relists_total") == 0


def test_extender_outlives_a_restart_of_the_api_server(sandbox, api, serve):
    api.create_all([node("a"), node("b"), broker("old", "a")])
    extender = serve(policy=ONE_PER_NODE, kubeconfig=sandbox.kubeconfig)

    sandbox.restart_api_server()
    api.delete("Pod", "old")
    api.create(broker("new", "b"))

    wait_until(lambda: extender.filter(candidate(), ["a", "b"]).get("NodeNames") == ["a"])


def test_expired_continue_token_voids_the_earlier_pages(api, proxy, serve):
    api.create_all([node("a"), node("b"), broker("aa-first-page", "a"), broker("zz-last", "b")])
    api.create_all(pod(f"filler-{i}") for i in range(500))

    def delete_then_expire(request):
        if expires := "continue" in request.query:
            api.delete("Pod", "aa-first-page")
        return expires

    expired = proxy.fail("list", "pods", 410, when=delete_then_expire, times=1)
    extender = serve(policy=ONE_PER_NODE, wait=False)
    proxy.hold_events("pods")  # Only the second list can tell of the deletion.

    assert extender.wait_ready().feasible(candidate(), ["a", "b"]) == ["a"]
    assert expired.hits


@pytest.mark.parametrize("verb", ["list", "watch"])
def test_throttled_request_is_repeated_no_sooner_than_retry_after(api, proxy, serve, verb):
    proxy.fail(verb, "nodes", 429, retry_after=1, times=1)
    extender = serve()
    api.create(node("a"))

    wait_for_status(extender, nodes=1)
    throttled, repeated, *_ = proxy.requests(verb, "nodes")
    assert repeated.time - throttled.time >= 1


def test_server_errors_are_logged_and_retried(api, proxy, serve):
    api.create(node("a"))
    proxy.fail("list", "nodes", 503, times=2)
    extender = serve()
    assert extender.status()["nodes"] == 1
    assert extender.log_lines('"Failed to list"', 'resource="nodes"', "503")


def corrupt_occupant(item):
    if item["metadata"]["name"] == "occupant" and "healed" not in item["metadata"].get(
        "labels", {}
    ):
        item["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "plenty"}}


@pytest.mark.parametrize("source", ["list", "watch"])
def test_node_with_an_undecodable_pod_is_not_offered_as_empty(api, proxy, serve, source):
    api.create_all([node("a"), node("b"), node("c")])
    pods = [pod("occupant", node="a"), broker("zz-after-it", "b")]
    proxy.rewrite("pods", corrupt_occupant)
    api.create_all(pods if source == "list" else [])
    extender = serve(policy=ONE_PER_NODE)
    for manifest in pods if source == "watch" else []:
        api.create(manifest)

    wait_until(lambda: extender.feasible(candidate(), ["a", "b", "c"]) == ["c"])
    answer = extender.filter(candidate(), ["a"])
    assert answer["FailedAndUnresolvableNodes"] == {"a": UNDECODABLE}
    assert extender.log_lines('"Failed to decode object"', "default/occupant", "plenty")

    api.patch("Pod", "occupant", {"metadata": {"labels": {"healed": "yes"}}})
    wait_until(lambda: extender.feasible(candidate(), ["a"]) == ["a"])
