"""`extender check --live`. What it finds offline is in tests/unit/test_commands.py."""

import json
from pathlib import Path

import pytest

from extender.sandbox import node, pod
from tests.support.commands import error_of, output_of, words
from tests.support.scenes import BROKERS, ONE_PER_NODE, broker, policy_text

SCRATCH = Path(__file__).parents[2] / "examples/plugins/scratch.py"
ZONE = "topology.kubernetes.io/zone"
QUOTAS = """
from extender import Plugin, WatchFeed

class Quotas(Plugin):
    def __init__(self, args):
        super().__init__(args)
        self.quotas = WatchFeed("v1", "configmaps", namespace="default")

    def filter(self, pod, node):
        allowed = int(self.quotas["default/quota"]["data"][node.name])
        return "over quota" if len(node.pods) >= allowed else None
"""


@pytest.fixture(scope="module")
def reader(control_plane):
    """The token of a user who can only list, and only what the built-in plugins need."""
    resources = ["pods", "nodes", "namespaces", "priorityclasses"]
    rule = {"apiGroups": ["", "scheduling.k8s.io"], "resources": resources, "verbs": ["list"]}
    return control_plane.create_user("policy-trial", [rule])


@pytest.fixture
def live(proxy, reader):
    def check(rules, *flags, user=reader, expect=output_of):
        flags = "--live", "--kubeconfig", proxy.kubeconfig(user), *flags
        return expect("check", "-", *flags, stdin=policy_text(*rules))

    return check


def breaches(text):
    """By rule: the nodes and the pods' names of each breach."""
    return {
        rule["name"]: [
            (breach["nodes"], sorted(key.split("/")[1] for key in breach["pods"]))
            for breach in rule["breaches"]
        ]
        for rule in json.loads(text)["rules"]
    }


def test_only_groups_above_their_cap_are_reported(api, live):
    api.create_all([node("a1", zone="a"), node("a2", zone="a"), node("b1", zone="b"), node("bare")])
    api.create(
        node(
            "leaving", zone="b", taints=[{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]
        )
    )
    layout = {"red": ["a1", "a1", "a2", "b1", "b1", "leaving"], "blue": ["a1", "a2", "bare"]}
    layout["green"] = ["a2"] * 4
    api.create_all(
        broker(f"{team}-{i}", name, labels={"team": team})
        for team, names in layout.items()
        for i, name in enumerate(names)
    )
    args = {"max": 2, "topologyKey": ZONE, "groupBy": ["team"]}
    rules = [{"name": "cap", "plugin": "GroupCap", "mode": "audit", "match": BROKERS, "args": args}]

    assert breaches(live(rules, "-o", "json"))["cap"] == [
        (["a2"], ["green-0", "green-1", "green-2", "green-3"]),
        (["a1", "a2"], ["red-0", "red-1", "red-2"]),
        (["bare"], ["blue-2"]),
    ]
    text = live(rules)
    assert "cap GroupCap audit broken by 8 of 12 pods, on 3 nodes" in words(text)
    assert "3 nodes; 4 would have to move" in words(text)
    assert "Today: 3 of 2 pods with team=red in a To move: default/red-" in words(text)
    assert f"Rule cap: node has no label {ZONE} Nodes: bare" in words(text)
    assert max(map(len, text.splitlines())) <= 80


def test_each_kind_of_rule_blames_only_the_pods_that_contribute(api, live):
    api.create_all([node("over", cpu=4), node("full", cpu=4)])
    for name, host, cpu in (
        ("big", "over", 3),
        ("small", "over", 2),
        ("idle", "over", 0),
        ("exact", "full", 4),
    ):
        api.create(pod(name, node=host, limits={"cpu": cpu}, annotations={"scratch-gib": "60"}))
    api.create(pod("critical", node="over", priorityClassName="system-node-critical"))
    api.set_ready("big")
    rules = [
        {"name": "fit", "plugin": "ResourceFit"},
        {"name": "limits", "plugin": "LimitsOvercommit", "args": {"ratios": {"cpu": 1}}},
        {"name": "start", "plugin": "StartupThrottle", "args": {"max": 1}},
        {"name": "scratch", "plugin": "Scratch", "args": {"maxGib": 100}},
    ]

    assert breaches(live(rules, "--plugin", SCRATCH, "-o", "json")) == {
        "fit": [(["over"], ["big", "small"])],
        "limits": [(["over"], ["big", "small"])],
        "start": [(["over"], ["idle", "small"])],
        "scratch": [(["over"], ["big", "idle", "small"])],
    }


def test_it_only_reads_even_as_an_administrator(api, proxy, live):
    api.create(node("a"))
    api.create_all([broker("one", "a"), broker("two", "a"), broker("pending"), broker("lost", "b")])

    assert "broken by 2 of 2 pods" in live(ONE_PER_NODE, user=None)
    assert {request.verb for request in proxy.requests()} - {"watch"} == {"list"}


def test_feeds_are_awaited_and_a_rule_without_its_data_is_not_called_sound(
    api, proxy, live, tmp_path
):
    (plugin := tmp_path / "quotas.py").write_text(QUOTAS)
    api.create({"kind": "ConfigMap", "metadata": {"name": "quota"}, "data": {"a": "0"}})
    api.create_all([node("a"), node("unlisted"), pod("x", node="a"), pod("y", node="unlisted")])
    rules = [{"name": "quota", "plugin": "Quotas"}, {"name": "load", "plugin": "LoadAware"}]
    assert "cannot list configmaps: 403" in live(rules, "--plugin", plugin, expect=error_of)

    proxy.delay("list", "configmaps", 0.5)
    text = words(live(rules, "--plugin", plugin, user=None))

    assert "Rule quota: over quota Nodes: a Pods: default/x" in text
    assert "its plugin failed Nodes: unlisted Pods: default/y Figures: KeyError" in text
    assert "not tried: silenced by its feed samples: ApiError: cannot list nodes.metrics" in text


def test_it_gives_up_on_a_server_that_refuses_or_stalls(sandbox, proxy, live):
    forbidden = live(ONE_PER_NODE, user=sandbox.create_user("no-rights", []), expect=error_of)
    assert "403" in forbidden
    assert "grant the RBAC verb 'list'" in forbidden
    assert "401" in live(ONE_PER_NODE, user="not-a-token", expect=error_of)
    proxy.hold("list", "pods")
    stalled = live(ONE_PER_NODE, "--timeout=1s", expect=error_of)
    assert "still waiting for" in stalled
    assert "pods" in stalled
