"""The extender protocol on the wire: names, whole nodes, and requests that make no sense."""

import http.client
import json
import re
from urllib.parse import urlsplit

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support.scenes import ONE_PER_NODE, REFUSED, broker, candidate, wait_for_refusal


@pytest.mark.parametrize("names_only", [True, False], ids=["names", "whole nodes"])
def test_kube_scheduler_follows_filter_and_scores(sandbox, api, serve, names_only):
    api.create_all([node("taken", cpu=4), node("idle", cpu=4), node("busy", cpu=4)])
    api.create(broker("occupant", "taken", requests={"cpu": 3, "memory": "24Gi"}))
    api.create(pod("load", node="busy", requests={"cpu": 2, "memory": "16Gi"}))
    # Packing is the opposite of what kube-scheduler's own scores ask for.
    pack = {"name": "pack", "plugin": "ResourceFit", "args": {"strategy": "MostAllocated"}}
    extender = serve(policy=[*ONE_PER_NODE, pack])
    sandbox.start_scheduler(extender, extender_config={"nodeCacheCapable": names_only})

    for name, expected in [("first", "busy"), ("second", "idle")]:
        api.create(broker(name, requests={"cpu": "500m", "memory": "4Gi"}))
        assert wait_until(lambda name=name: api.node_of(name)) == expected
        assert extender.wait_for_log('"Bound pod"', f'pod="default/{name}"', f'node="{expected}"')

    api.create(broker("third"))
    wait_for_refusal(api, "third", f"3 {REFUSED}")


def realistic(item):
    """A node's status is mostly its 50 images, which make it about 10 kB."""
    names = [f"registry.example.com/team/image@sha256:{'0' * 64}", "registry.example.com/a/b:" * 3]
    return item | {"status": item["status"] | {"images": [{"names": names, "sizeBytes": 1}] * 50}}


def test_5000_whole_nodes_are_filtered_and_returned_whole(api, serve):
    known = api.create_all([node("free"), node("taken")])
    api.create(broker("occupant", "taken"))
    extender = serve(policy=[ONE_PER_NODE[0] | {"weight": 1}])
    offered = [realistic(item) for item in (*known, *(node(f"n{i}") for i in range(4998)))]
    args = {"Pod": candidate(), "Nodes": {"items": offered}, "NodeNames": None}
    assert len(json.dumps(args)) > 50 * 2**20

    answer = extender.call("/filter", args)

    assert answer["Nodes"]["items"] == [offered[0]]
    assert list(answer["FailedNodes"]) == ["taken"]
    assert len(answer["FailedAndUnresolvableNodes"]) == 4998
    assert extender.call("/prioritize", args) == [{"Host": "free", "Score": 10}]


def with_cpu(quantity):
    return json.dumps({"Pod": candidate(requests={"cpu": quantity}), "NodeNames": ["a"]})


NESTED = "[" * 100_000 + "]" * 100_000
MALFORMED = [
    ("/filter", "", "JSON|truncated|empty"),
    ("/filter", "not json", "JSON"),
    ("/filter", '{"Pod": {"metadata": {"name": "\udcff"}}, "NodeNames": []}', "(?i)utf-8"),
    ("/filter", "[]", "object"),
    ("/filter", '{"NodeNames": ["a"]}', "(?i)pod"),
    ("/filter", '{"Pod": null, "NodeNames": ["a"]}', "(?i)pod"),
    ("/filter", '{"Pod": 7, "NodeNames": ["a"]}', "object"),
    ("/filter", json.dumps({"Pod": candidate(), "NodeNames": "a"}), "NodeNames"),
    ("/filter", json.dumps({"Pod": candidate(), "Nodes": {"items": [7]}}), "object"),
    ("/filter", with_cpu("plenty"), "plenty"),
    ("/filter", with_cpu("1e999999999"), "too large"),
    ("/filter", f'{{"Pod": {{"x": {NESTED}}}, "NodeNames": []}}', "(?i)nest|recursion"),
    ("/prioritize", "not json", "JSON"),
    ("/prioritize", with_cpu("plenty"), "plenty"),
    ("/bind", "{}", "Pod"),
    ("/bind", '{"PodName": 1, "PodNamespace": "a", "PodUID": "b", "Node": "c"}', "PodName"),
    ("/preempt", "{}", "(?i)pod"),
    ("/preempt", json.dumps({"Pod": candidate(), "NodeNameToMetaVictims": [1]}), "Victims"),
]


def test_malformed_requests_get_an_error_that_names_the_cause(api, serve, subtests):
    api.create(node("a"))
    extender = serve()

    for path, body, cause in MALFORMED:
        with subtests.test(path=path, body=ascii(body[:60])):
            response = extender.request("POST", path, body.encode(errors="surrogateescape"))
            assert response.status == 400
            assert re.search(cause, response.json()["Error"])

    assert "Traceback" not in extender.log
    assert extender.feasible(candidate(), ["a"]) == ["a"]


def test_body_over_the_limit_is_refused_with_the_limit(serve):
    extender = serve()
    connection = http.client.HTTPConnection(urlsplit(extender.url).netloc, timeout=30)
    connection.request("POST", "/filter", b" " * (128 * 2**20 + 1))
    response = connection.getresponse()
    assert response.status == 413
    assert "128" in json.load(response)["Error"]
    connection.close()


def test_names_in_a_bind_stay_names(api, proxy, serve):
    api.create(node("a"))
    web = api.create(pod("web"))
    extender = serve()

    for name in ("../pods/web", "web?watch=true", "web\nforged log line"):
        args = {"PodName": name, "PodNamespace": "default", "PodUID": "other", "Node": "a"}
        response = extender.request("POST", "/bind", json.dumps(args).encode())
        assert response.status in (200, 400)
        assert response.json()["Error"]

    assert "web" not in [request.name for request in proxy.requests()]
    assert "\nforged" not in extender.log
    assert extender.bind(web, "a") is None
