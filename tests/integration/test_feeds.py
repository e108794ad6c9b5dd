"""Feeds, against the real API server."""

import json
import secrets

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support import custom_resources
from tests.support.cluster import EXTENDER_RULES
from tests.support.scenes import (
    BROKERS,
    ONE_PER_NODE,
    broker,
    candidate,
    until_woken,
    wait_for_bind,
    wait_for_refusal,
)

PLUGINS = '''
import asyncio
from pathlib import Path

import msgspec

from extender import Args, Plugin, PolledFeed, WatchFeed


class Closure(msgspec.Struct):
    node: str

    def __post_init__(self):
        self.node[0]


class Options(Args):
    group: str = ""
    file: str = ""
    required: bool = True


class Watching(Plugin[Options]):
    """Refuses the nodes that a Closure names. Its handler waits for `file`, if given, to exist."""

    def __init__(self, args):
        super().__init__(args)
        self.closed = set()
        self.closures = WatchFeed(
            f"{args.group}/v1", "closures",
            into=Closure, on_change=self.changed, required=args.required,
        )

    async def changed(self, old, new):
        while not Path(self.args.file).exists():
            await asyncio.sleep(0.02)
        self.closed -= {old and old.node}
        self.closed |= {new and new.node}

    def filter(self, pod, node):
        return "closed" if node.name in self.closed else None

    def shape(self, pod):
        return ()


class Polling(Plugin[Options]):
    """Refuses the nodes that `file` names."""

    def __init__(self, args):
        super().__init__(args)
        self.closed = PolledFeed(self.fetch, every=0.1, max_age=2, required=args.required)

    async def fetch(self):
        await self.list_objects("v1", "namespaces")
        return Path(self.args.file).read_text().split()

    def filter(self, pod, node):
        return "closed" if node.name in self.closed.value else None

    def shape(self, pod):
        return ()
'''


@pytest.fixture
def group():
    return f"{secrets.token_hex(4)}.example.com"


@pytest.fixture
def define(api, group):
    crd = custom_resources.definition(group, "Closure", "closures", scope="Namespaced")
    return lambda: custom_resources.install(api, crd)


@pytest.fixture
def close(api, group):
    """Creates a Closure, and returns its path."""

    def close(name, node):
        path = f"/apis/{group}/v1/namespaces/default/closures"
        closure = {"apiVersion": f"{group}/v1", "kind": "Closure", "metadata": {"name": name}}
        api.request("POST", path, closure | {"node": node})
        return f"{path}/{name}"

    return close


@pytest.fixture
def start(api, serve, proxy, tmp_path):
    """Starts an extender with the plugins above and every right, on the nodes a, b and c."""
    api.create_all(node(name) for name in "abc")
    (plugins := tmp_path / "plugins.py").write_text(PLUGINS)

    def start(*flags, **options):
        return serve("--plugin", plugins, *flags, **{"kubeconfig": proxy.kubeconfig()} | options)

    return start


def rule(plugin, **args):
    return {"name": plugin.lower(), "plugin": plugin, "args": args}


def failing_checks(extender):
    return {c["name"]: c["detail"] for c in extender.status()["checks"] if not c["ok"]}


def test_a_required_feed_holds_the_gate_until_its_handler_has_finished(
    start, define, close, group, tmp_path
):
    define()
    close("repair", "a")
    policy = [rule("Watching", group=group, file=str(latch := tmp_path / "latch"))]
    extender = start("--sync-timeout", "200ms", policy=policy, wait=False).wait_listening()
    held = {"feed watching/closures": "handler plugin has 1 objects to go"}
    wait_until(lambda: failing_checks(extender) == held, "the list to reach the handler")
    assert extender.filter(candidate(), "abc")["Error"].endswith("for feed watching/closures")
    latch.touch()
    assert extender.wait_ready().feasible(candidate(), "abc") == ["b", "c"]


def test_a_change_of_a_custom_resource_wakes_a_refused_pod(
    sandbox, api, start, define, close, group
):
    define()
    paths = {name: close(f"repair-{name}", name) for name in "abc"}
    extender = start(policy=[rule("Watching", group=group)])
    scheduler = sandbox.start_scheduler(extender)
    api.create(pod("p"))
    wait_for_refusal(api, "p", "rule watching: closed")
    with until_woken(scheduler, api, "p"):
        api.request("DELETE", paths["b"])
    assert wait_until(lambda: api.node_of("p")) == "b"
    api.request("PATCH", paths["c"], {"node": "b"}, "application/merge-patch+json")
    wait_until(lambda: extender.feasible(candidate(), "abc") == ["c"])


def test_an_object_that_does_not_fit_the_type_is_logged_and_left_out(start, define, close, group):
    define()
    for name, target in {"mistyped": 7, "raises": "", "repair": "c"}.items():
        close(name, target)
    extender = start(policy=[rule("Watching", group=group)])
    assert extender.feasible(candidate(), "abc") == ["a", "b"]
    assert extender.log_lines("Failed to decode object", "default/mistyped", "$.node")
    assert extender.log_lines("Failed to decode object", "default/raises", "IndexError")


def test_a_missing_crd_is_named_and_the_gate_opens_once_it_is_installed(start, define, group):
    extender = start(policy=[rule("Watching", group=group)], wait=False)
    remedy = f"install the CustomResourceDefinition or API service for closures.{group}"
    extender.wait_for_log("Failed to list", "watching/closures", remedy)
    assert remedy in failing_checks(extender.wait_listening())["feed watching/closures"]
    define()
    extender.wait_ready()


@pytest.mark.parametrize(("granted", "missing"), [("watch", "list"), ("list", "watch")])
def test_a_403_names_the_verb_to_grant(sandbox, start, proxy, define, group, granted, missing):
    define()
    grant = {"apiGroups": [group], "resources": ["closures"], "verbs": [granted]}
    kubeconfig = proxy.kubeconfig(sandbox.create_user(group, [*EXTENDER_RULES, grant]))
    extender = start(policy=[rule("Watching", group=group)], kubeconfig=kubeconfig, wait=False)
    extender.wait_for_log(f"grant the RBAC verb '{missing}' on the resource 'closures.{group}'")


def test_a_stale_optional_feed_silences_only_its_own_rule(api, start, proxy, define, close, group):
    define()
    close("repair", "a")
    policy = [rule("Watching", group=group, required=False), *ONE_PER_NODE]
    api.create(broker("occupant", "b"))
    extender = start("--max-staleness", "3s", policy=policy)
    wait_until(lambda: extender.feasible(candidate(), "abc") == ["c"])
    with proxy.fail("*", "closures"):
        proxy.cut_watches("closures")
        wait_until(lambda: extender.feasible(candidate(), "abc") == ["a", "c"])
        assert [each["silenced"] for each in extender.status()["rules"]] == [True, False]
    wait_until(lambda: extender.feasible(candidate(), "abc") == ["c"])


def test_a_polled_feed_without_data_holds_back_only_its_rules_pods(sandbox, api, start, tmp_path):
    file = tmp_path / "closed"
    extender = start(policy=[rule("Polling", file=str(file)) | {"match": BROKERS}])
    extender.wait_for_log("Failed to poll feed", "polling/closed", "FileNotFoundError")
    sandbox.start_scheduler(extender)

    api.create_all([broker("matched"), pod("other")])
    wait_for_refusal(api, "matched", "rule polling: its feed is not current")
    wait_for_bind(api, "other")
    assert "FileNotFoundError" in json.dumps(extender.explain("matched"))

    (update := tmp_path / "update").write_text("a b")
    update.replace(file)
    assert wait_for_bind(api, "matched") == "c"

    file.unlink()
    wait_until(lambda: extender.feasible(candidate(), "abc") == [])
    assert "its feed is not current" in extender.bind(
        api.create(broker("late", scheduler="x")), "c"
    )
    wait_for_bind(api, api.create(pod("another"))["metadata"]["name"])
    assert not extender.log_lines("Closed the gate")
    assert not extender.log_lines("Plugin failed")


def test_a_watch_feed_that_goes_stale_holds_back_only_its_rules_pods_and_nodes(
    api, start, proxy, define, group
):
    define()
    api.patch("Node", "a", {"metadata": {"labels": {"pool": "x"}}})
    match = BROKERS | {"nodeSelector": {"matchLabels": {"pool": "x"}}}
    extender = start(policy=[rule("Watching", group=group) | {"match": match}])
    other = api.create(pod("other"))

    with proxy.fail("*", "closures"):
        proxy.cut_watches("closures")
        wait_until(lambda: extender.feasible(candidate(), "abc") == ["b", "c"])
        assert extender.bind(other, "a") is None

    wait_until(lambda: extender.feasible(candidate(), "abc") == ["a", "b", "c"])


def test_a_poll_that_hangs_is_abandoned_and_tried_again(start, proxy, tmp_path):
    (file := tmp_path / "closed").write_text("a")
    extender = start(policy=[rule("Polling", file=str(file), required=False)])
    extender.wait_for_log("Polled feed")
    proxy.hold("list", "namespaces", times=1)
    extender.wait_for_log("Failed to poll feed", "TimeoutError")
    file.write_text("b")
    wait_until(lambda: extender.feasible(candidate(), "abc") == ["a", "c"])


def test_a_new_result_of_a_polled_feed_wakes_a_refused_pod(sandbox, api, start, tmp_path):
    (file := tmp_path / "closed").write_text("a b c")
    extender = start(policy=[rule("Polling", file=str(file))])
    extender.wait_for_log("Polled feed")
    scheduler = sandbox.start_scheduler(extender)
    api.create(pod("p"))
    wait_for_refusal(api, "p", "rule polling: closed")
    (update := tmp_path / "update").write_text("a b")
    with until_woken(scheduler, api, "p"):
        update.replace(file)
    assert wait_until(lambda: api.node_of("p")) == "c"


def test_feeds_stop_when_a_plan_drops_their_rules(api, start, proxy, define, group, tmp_path):
    def data(*rules):
        policy = {"apiVersion": "kube-extender/v1", "kind": "SchedulingPolicy", "rules": rules}
        return {"data": {"policy.yaml": json.dumps(policy)}}

    def polls():
        return sum("limit" not in each.query for each in proxy.requests("list", "namespaces"))

    define()
    (file := tmp_path / "closed").touch()
    both = data(rule("Watching", group=group), rule("Polling", file=str(file)))
    api.create({"kind": "ConfigMap", "metadata": {"name": "policy"}} | both)
    extender = start("--policy-configmap", "default/policy", "--max-staleness", "3s")
    wait_until(lambda: proxy.watching("closures") and polls())
    api.patch("ConfigMap", "policy", data())
    extender.wait_for_log("Applied plan", "version=2")

    def two_more_watches_of_nodes():  # each lasts as long as the feed's would, or ten polls
        seen = len(proxy.requests("watch", "nodes"))
        wait_until(lambda: len(proxy.requests("watch", "nodes")) >= seen + 2)
        return polls(), len(proxy.requests("*", "closures"))

    assert two_more_watches_of_nodes() == two_more_watches_of_nodes()
    assert extender.ready
