"""The zones that a placeholder would ask for are those that the real kube-scheduler offers."""

import json
import random

from extender._model.filters import REQUIRED, matches_terms, suits
from extender._model.metadata import decode_metadata
from extender._model.node import decode_node
from extender._model.pod import decode_pod
from extender.sandbox import node, pod, wait_until
from tests.support.model import World
from tests.support.volumes import ZONE

REFUSE_ALL = {"name": "none", "plugin": "GroupCap", "args": {"max": 0}}
APPS, NAMESPACES = "abcd", ("default", "default", "neighbour")


def any_labels(rng):
    return {"app": rng.choice(APPS), "revision": rng.choice("12")}


def any_wishes(rng):
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": rng.choice(APPS)}}}
    scope = rng.choice([{}, {"namespaces": ["neighbour"]}, {"namespaceSelector": {}}])
    spread = term | {"whenUnsatisfiable": "DoNotSchedule", "maxSkew": rng.choice([1, 1, 2])}
    options = {"minDomains": 5, "matchLabelKeys": ["revision"], "nodeTaintsPolicy": "Honor"}
    spread |= rng.sample([*options.items(), ("nodeAffinityPolicy", "Ignore")], rng.randrange(3))
    return rng.choice(
        [
            {"affinity": {"podAffinity": {REQUIRED: [term | scope]}}},
            {"affinity": {"podAntiAffinity": {REQUIRED: [term | scope]}}},
            {"topologySpreadConstraints": [spread]},
            {"topologySpreadConstraints": [spread], "nodeSelector": {"pool": "main"}},
        ]
    )


def test_open_domains_are_those_that_kube_scheduler_offers(api, enforce):
    rng = random.Random(1)
    api.create({"kind": "Namespace", "metadata": {"name": "neighbour"}})
    nodes = [node(f"{zone}{n}", zone=zone, labels={"pool": "main"}) for zone in "xyz" for n in "12"]
    tainted = node("tainted", zone="w", taints=[{"key": "k", "effect": "NoSchedule"}])
    api.create_all([*nodes, tainted, node("spare", zone="v"), node("zoneless")])
    names = [each["metadata"]["name"] for each in nodes]
    api.create_all(
        pod(f"r{n}", node=rng.choice(names), namespace=rng.choice(NAMESPACES), labels=labels)
        for n, labels in enumerate(any_labels(rng) for _ in range(20))
    )
    world = World(nodes=decoded(api, "Node", decode_node), pods=decoded(api, "Pod", decode_pod))
    for each in decoded(api, "Namespace", decode_metadata):
        world.cache.on_namespace(None, each)
    extender = enforce(REFUSE_ALL)

    api.create_all(pod(f"p{n}", labels=any_labels(rng), **any_wishes(rng)) for n in range(80))

    wait_until(lambda: all(p.node_name or p.scheduling_message for p in pods(api)))
    offers, cluster = set(), world.cache.nodes.values()
    for each in (p for p in pods(api) if not p.node_name):
        terms = [{"matchExpressions": world.engine.filters(each).open_domains()}]
        foreseen = {n.name for n in cluster if suits(each, n) and matches_terms(terms, n)}
        assert foreseen == set(extender.explain(each.name)["offered"] or ()), each.spec
        offers.add(frozenset(foreseen))
    assert len(offers) >= 8


def decoded(api, kind, decode):
    return [decode(json.dumps(each).encode()) for each in api.list(kind)]


def pods(api):
    return decoded(api, "Pod", decode_pod)
