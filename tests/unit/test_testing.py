"""`extender.testing` itself."""

import subprocess
import sys

import pytest

from extender import Args, Plugin, PolledFeed, WatchFeed
from extender.testing import BrokenPromiseError, Cluster, GateClosedError, PolicyError, node, pod

AT_CAP = "kube-extender rule GroupCap: the group is at its cap"


def one_per_node(**options):
    cluster = Cluster("GroupCap", {"max": 1}, **options)
    cluster.apply(node("a"), node("b"), pod("first", node="a"))
    return cluster


def test_verbs_answer_as_the_extender_does():
    cluster = one_per_node()
    assert cluster.filter(pod("p")) == {"a": AT_CAP, "b": None}
    assert cluster.filter(pod("p"), ["c"]) == {"c": "kube-extender: node is not known"}
    assert cluster.score(pod("p")) == {"a": 0, "b": 0}
    assert one_per_node(mode="prefer").score(pod("p")) == {"a": 0, "b": 10}
    assert cluster.figures(pod("p"), "a") == "1 of 1 pods"
    assert cluster.explain(pod("p"))["nodes"][0]["rules"][0]["verdict"] == "refuse"
    assert cluster.preempt(pod("p"), {"a": ["first"]}) == ["a"]
    assert cluster.preempt(pod("p"), {"a": []}) == []
    assert cluster.bind(pod("p"), "a") == AT_CAP
    assert [cluster.schedule(pod(name)) for name in "pq"] == ["b", None]


def test_an_unconfirmed_bind_counts_until_its_pod_goes():
    cluster = one_per_node()
    assert cluster.bind(pod("p"), "b", confirm=False) is None
    assert cluster.feasible(pod("q")) == []
    assert cluster.feasible(pod("p")) == ["b"]
    with pytest.raises(ValueError, match="already placed"):
        cluster.bind(pod("p"), "b")
    cluster.delete("Pod", "p")
    assert cluster.feasible(pod("q")) == ["b"]


def test_a_new_uid_replaces_its_namesake():
    cluster = one_per_node()
    cluster.patch("Pod", "first", {"metadata": {"uid": "namesake"}})
    assert [each.uid for each in cluster.nodes["a"].pods] == ["namesake"]


@pytest.mark.parametrize(
    ("change", "feasible"),
    [
        (lambda c: c.delete("Pod", "first"), ["a", "b"]),
        (lambda c: c.delete("Pod", "first", grace_seconds=30), ["b"]),
        (lambda c: c.set_finished("first"), ["a", "b"]),
        (lambda c: c.apply(pod("first", labels={"still": "bound"})), ["b"]),
        (lambda c: c.patch("Node", "b", {"spec": {"unschedulable": True}}), []),
        (lambda c: c.delete("Node", "b"), []),
        (lambda c: c.set_policy([]), ["a", "b"]),
    ],
)
def test_changes_reach_the_cache(change, feasible):
    cluster = one_per_node()
    change(cluster)
    assert cluster.feasible(pod("p")) == feasible


def test_mode_match_and_max_wait_reach_the_rule():
    assert one_per_node(mode="audit").feasible(pod("p")) == ["a", "b"]
    others = {"podSelector": {"matchLabels": {"role": "broker"}}}
    assert one_per_node(match=others).feasible(pod("p")) == ["a", "b"]
    cluster = one_per_node(max_wait="10m")
    assert cluster.feasible(pod("p")) == ["b"]
    cluster.advance("10m")
    assert cluster.feasible(pod("p")) == ["a", "b"]
    assert cluster.feasible(pod("younger")) == ["b"]


def test_pods_are_stamped_and_defaulted_as_the_api_server_does():
    cluster = Cluster()
    cluster.now = 1000
    cluster.apply(node("a"), pod("p", limits={"cpu": "2"}))
    cluster.advance(5)
    cluster.schedule(pod("p", limits={"cpu": "2"}))
    cluster.set_ready("p")
    [seen] = cluster.nodes["a"].pods
    assert (seen.created, seen.scheduled, seen.ready) == (1000, 1005, True)
    assert seen.requests == {"cpu": 2000}


def test_mistakes_are_named():
    with pytest.raises(PolicyError, match="unknown field 'maxx'; did you mean 'max'"):
        Cluster("GroupCap", {"maxx": 1})
    with pytest.raises(LookupError, match="no Pod named 'ghost'"):
        Cluster().delete("Pod", "ghost")


class Raising(Plugin[Args]):
    def filter(self, pod, node):
        return pod.labels["missing"]

    def node_added(self, node):
        int(node.labels.get("disks", 0))


def test_an_exception_is_raised_from_the_call_that_met_it():
    cluster = Cluster(Raising)
    cluster.apply(node("a"))
    with pytest.raises(KeyError, match="missing"):
        cluster.filter(pod("p"))
    with pytest.raises(ValueError, match="many"):
        cluster.apply(node("b", labels={"disks": "many"}))


def test_an_exception_is_raised_when_a_new_policy_meets_old_nodes():
    cluster = Cluster()
    cluster.apply(node("b", labels={"disks": "many"}))
    with pytest.raises(ValueError, match="many"):
        cluster.set_policy([{"name": "r", "plugin": "Raising"}], [Raising])


def test_an_exception_is_contained_when_not_strict():
    cluster = Cluster(Raising, strict=False)
    cluster.apply(node("a"))
    assert cluster.filter(pod("p")) == {"a": "kube-extender rule Raising: its plugin failed"}


class FalseShape(Plugin[Args]):
    def filter(self, pod, node):
        return pod.labels.get("refuse")

    def shape(self, pod):
        return ()


class FalseDomain(Plugin[Args]):
    def score(self, pod, node):
        return 100 if node.name == "a" else 0

    def domain(self, node):
        return "everywhere"


class FalseExpiry(FalseShape):
    def filter(self, pod, node):
        return "too late" if self.now() > pod.created else None


def test_a_false_shape_is_caught():
    cluster = Cluster(FalseShape)
    cluster.apply(node("a"))
    cluster.filter(pod("p"))
    with pytest.raises(BrokenPromiseError, match=r"FalseShape\.filter .* None was remembered"):
        cluster.filter(pod("q", labels={"refuse": "no"}))


def test_a_false_domain_is_caught():
    cluster = Cluster(FalseDomain)
    cluster.apply(node("a"), node("b"))
    with pytest.raises(BrokenPromiseError, match=r"FalseDomain\.score"):
        cluster.score(pod("p"))


def test_a_missing_expiry_is_caught():
    cluster = Cluster(FalseExpiry)
    cluster.apply(node("a"))
    cluster.filter(pod("p"))
    cluster.advance("1s")
    with pytest.raises(BrokenPromiseError, match="too late"):
        cluster.filter(pod("p"))


class Closures(Plugin[Args]):
    def __init__(self, args):
        super().__init__(args)
        self.closed = WatchFeed("v1", "configmaps", namespace="ops", required=False)
        self.hot = PolledFeed(self.fetch, every=10)

    async def fetch(self):
        return [each["metadata"]["name"] for each in await self.list_objects("v1", "secrets")]

    def filter(self, pod, node):
        return "no" if f"ops/{node.name}" in self.closed or node.name in self.hot.value else None

    def shape(self, pod):
        return ()


def named(kind, name, namespace="ops"):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}}


def test_a_polled_feed_is_set_or_polled_and_holds_the_gate_until_then():
    cluster = Cluster(Closures)
    cluster.apply(node("a"), node("b"), named("Secret", "b"))
    with pytest.raises(GateClosedError, match=r"Closures/hot: .* call set_feed"):
        cluster.filter(pod("p"))
    cluster.set_feed(cluster.plugin.hot, ["a"])
    assert cluster.feasible(pod("p")) == ["b"]
    cluster.poll()
    assert cluster.feasible(pod("p")) == ["a"]


@pytest.mark.parametrize(
    ("mode", "feasible"), [("enforce", []), ("prefer", ["a"]), ("audit", ["a"])]
)
def test_only_an_enforced_rule_holds_pods_back_for_its_feed(mode, feasible):
    cluster = Cluster(Closures, mode=mode, strict=False)
    cluster.apply(node("a"))
    assert cluster.feasible(pod("p")) == feasible
    assert cluster.feasible(pod("dns", priorityClassName="system-cluster-critical")) == ["a"]


def test_a_stale_feed_of_a_rule_that_allocates_holds_back_only_the_pods_that_ask():
    cluster = Cluster("GPUShare", strict=False)
    cluster.apply(node("a"))
    cluster.set_stale(cluster.plugin.quotas)
    assert cluster.feasible(pod("web")) == ["a"]
    assert (
        "its feed is not current" in cluster.filter(pod("job", limits={"nvidia.com/gpu": 1}))["a"]
    )


def test_a_watch_feed_follows_applied_objects_and_can_be_made_stale():
    cluster = Cluster()
    cluster.apply(node("a"), node("b"), named("ConfigMap", "a"), named("ConfigMap", "b", "other"))
    cluster.set_policy([{"name": "r", "plugin": "Closures"}], [Closures])
    cluster.poll()
    assert list(cluster.plugin.closed) == ["ops/a"]
    cluster.apply(named("ConfigMap", "b"))
    cluster.delete("ConfigMap", "a", "ops")
    assert cluster.feasible(pod("p")) == ["a"]
    cluster.set_stale(cluster.plugin.closed)
    assert cluster.feasible(pod("p")) == ["a", "b"]


def test_it_imports_without_pytest_or_the_sandbox_extra():
    absent = "sys.modules.update(pytest=None, cryptography=None, rattler=None)"
    script = f"import sys; {absent}; from extender.testing import *; Cluster().apply(node('a'))"
    subprocess.run([sys.executable, "-c", script], check=True)
