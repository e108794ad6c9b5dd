"""What a plugin allocates is on the reservation at once and goes out on the Binding."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from extender.sandbox import node, pod, wait_until
from extender.testing import Cluster
from tests.support.commands import output_of, words
from tests.support.scenes import placements, refused_pods

EXAMPLE = Path(__file__).parents[2] / "examples/plugins/ports"
PORT = "ports.example.com/port"
BINDING = ("create", "pods/binding")


def server(name, **options):
    manifest = pod(name, **options)
    manifest["spec"]["containers"][0]["ports"] = [{"name": "game", "containerPort": 7777}]
    return manifest


def ports(api):
    bound = api.list("Pod", fields="spec.nodeName!=")
    return sorted((p["spec"]["nodeName"], p["metadata"]["annotations"][PORT]) for p in bound)


def requests_on(api, name):
    return list(api.get("Node", name)["metadata"].get("annotations", {}).values())


@pytest.fixture
def extender(sandbox, proxy):
    options = {"policy": EXAMPLE / "policy.yaml", "kubeconfig": proxy.kubeconfig()}
    return sandbox.start_extender("--plugin", EXAMPLE / "ports.py", **options)


def test_ports_stay_unique_in_a_burst_and_across_a_restart(sandbox, api, extender):
    api.create_all([node("a"), node("b")])
    sandbox.start_scheduler(extender, config={"podInitialBackoffSeconds": 1})
    api.create_all(server(f"first-{n}", annotations={PORT: "7000"}) for n in range(6))
    wait_until(lambda: len(placements(api)) == 6)

    extender.restart().wait_ready()
    api.create_all(server(f"second-{n}") for n in range(8))

    wait_until(lambda: len(placements(api)) == 10 and len(refused_pods(api)) == 4, timeout=60)
    assert ports(api) == [(name, str(port)) for name in "ab" for port in range(7000, 7005)]
    explained = words(output_of("explain", "default/first-0", "--server", extender.url))
    assert "Accepted on 1 node" in explained, "a bound pod is judged with its whole spec"


def test_the_step_is_undone_only_once_the_binding_cannot_commit(api, proxy, extender):
    api.create(node("a"))
    first = api.create(server("first"))
    wait_until(lambda: extender.feasible(first, ["a"]))

    with proxy.fail(*BINDING, 500), proxy.hold("get", "pods") as settling:
        assert extender.bind(first, "a")
        wait_until(lambda: settling.hits)
        assert requests_on(api, "a") == ["7000"]

    wait_until(lambda: not requests_on(api, "a"))
    assert extender.bind(first, "a") is None
    assert (requests_on(api, "a"), ports(api)) == (["7000"], [("a", "7000")])


def test_a_binding_that_was_stored_after_all_is_not_undone(api, proxy, extender):
    api.create(node("a"))
    first, second = api.create_all([server("first"), server("second")])
    wait_until(lambda: extender.feasible(first, ["a"]))

    with proxy.fail(*BINDING, 500, stored=True):
        extender.bind(first, "a")

    assert extender.bind(second, "a") is None
    assert extender.stop() == 0  # which waits for any undo
    assert sorted(requests_on(api, "a")) == ["7000", "7001"]


def test_a_failed_or_slow_step_costs_only_its_own_pod(api, proxy, extender):
    api.create(node("a"))
    failing, slow, plain = api.create_all([server("failing"), server("slow"), pod("plain")])
    wait_until(lambda: extender.feasible(failing, ["a"]))

    with proxy.fail("patch", "nodes", 500, times=1):
        assert extender.bind(failing, "a").endswith("rule ports: its step before the bind failed")
    with ThreadPoolExecutor() as pool, proxy.hold("patch", "nodes") as held:
        binding = pool.submit(extender.bind, slow, "a")
        wait_until(lambda: any(b"7000" in each.body for each in held.hits))
        assert extender.bind(plain, "a") is None

    assert binding.result() is None
    assert placements(api).keys() == {"slow", "plain"}


def test_the_cluster_in_memory_stores_allocations():
    cluster = Cluster.from_policy(EXAMPLE / "policy.yaml", [EXAMPLE / "ports.py"])
    cluster.apply(node("a"), pod("forger", node="a", annotations={PORT: "7000"}))

    assert [cluster.schedule(server(f"p{n}")) for n in range(6)] == [*"aaaaa", None]
    cluster.delete("Pod", "p2")
    cluster.schedule(server("next"))

    assert {p.name: p.annotations[PORT] for p in cluster.nodes["a"].pods}["next"] == "7002"
