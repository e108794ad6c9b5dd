"""LoadAware, on NodeMetrics objects as metrics-server writes them."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest

from extender.testing import Cluster, PolicyError, node, pod

EXAMPLE = Path(__file__).parents[2] / "examples/policies/load-aware.yaml"
PROMETHEUS = {"url": "http://127.0.0.1:9090", "queries": {"cpu": "load"}}


def measure(cluster, name, cpu="0", memory="0", age=0, **fields):
    cluster.apply(
        {
            "apiVersion": "metrics.k8s.io/v1beta1",
            "kind": "NodeMetrics",
            "metadata": {"name": name},
            "timestamp": f"{datetime.fromtimestamp(cluster.now - age, UTC):%Y-%m-%dT%H:%M:%SZ}",
            "window": "20.04s",
            "usage": {"cpu": cpu, "memory": memory},
            **fields,
        }
    )
    cluster.poll()


def cluster_of(names, args=None):
    cluster = Cluster("LoadAware", args or {"max": {"cpu": "80%"}})
    cluster.apply(*(node(name, cpu=10, memory="10Gi") for name in names))
    return cluster


def test_less_loaded_nodes_score_higher_even_where_memory_is_the_higher_load():
    cluster = cluster_of("abc")
    measure(cluster, "a", cpu="0", memory="6Gi")
    measure(cluster, "b", cpu="4000000000n", memory="6291456Ki")
    measure(cluster, "c", cpu="14", memory="10Gi")
    assert cluster.score(pod("p")) == {"a": 7, "b": 5, "c": 0}


def test_a_node_is_refused_only_above_a_threshold():
    cluster = cluster_of("abc", {"max": {"cpu": "80%", "memory": "9Gi"}})
    measure(cluster, "a", cpu="8", memory="9Gi")
    measure(cluster, "b", cpu="8001m")
    measure(cluster, "c", memory="9.1Gi")
    assert cluster.filter(pod("p")) == {
        "a": None,
        "b": "kube-extender rule LoadAware: cpu load is too high",
        "c": "kube-extender rule LoadAware: memory load is too high",
    }


def test_without_a_threshold_nothing_is_refused():
    cluster = cluster_of("a", {"interval": "5s"})
    measure(cluster, "a", cpu="100")
    assert cluster.feasible(pod("p")) == ["a"]


def test_a_burst_does_not_pile_onto_the_one_idle_node():
    cluster = cluster_of("abc")
    for name, cpu in {"a": "0", "b": "4", "c": "4"}.items():
        measure(cluster, name, cpu)
    placed = Counter(cluster.schedule(pod(f"p{n}", requests={"cpu": 2})) for n in range(8))
    assert placed == {"a": 4, "b": 2, "c": 2}


def test_a_burst_stops_at_the_threshold_even_without_requests():
    cluster = cluster_of("a")
    measure(cluster, "a", cpu="7750m")
    assert [cluster.schedule(pod(f"p{n}")) for n in range(4)] == ["a", "a", "a", None]


def test_a_new_pod_is_estimated_until_a_sample_is_taken_after_its_warm_up():
    cluster = cluster_of("a")
    measure(cluster, "a", cpu="5")
    cluster.schedule(pod("new", requests={"cpu": 4}))
    cluster.advance("59s")
    measure(cluster, "a", cpu="6")
    assert cluster.figures(pod("p"), "a").startswith("cpu load 6 + 4 for new pods of 8, ")
    cluster.advance("30s")
    assert cluster.feasible(pod("p")) == []  # time alone shows nothing about the pod
    measure(cluster, "a", cpu="6")
    assert cluster.feasible(pod("p")) == ["a"]


def test_a_sample_from_a_clock_that_runs_ahead_does_not_hide_new_pods():
    cluster = cluster_of("a")
    measure(cluster, "a", cpu="5", age=-600)
    cluster.schedule(pod("new", requests={"cpu": 4}))
    assert cluster.feasible(pod("p")) == []


def test_a_node_is_let_through_once_its_sample_is_old():
    cluster = cluster_of("a")
    measure(cluster, "a", cpu="10", age=119)
    assert cluster.feasible(pod("p")) == []
    cluster.advance("1s")
    assert cluster.feasible(pod("p")) == ["a"]
    assert cluster.figures(pod("p"), "a") == "no recent cpu sample, no recent memory sample"


def test_a_node_without_a_sample_is_let_through_and_scored_by_its_requests():
    cluster = cluster_of("ab")
    cluster.apply(pod("old", node="a", requests={"cpu": 10, "memory": "6Gi"}))
    cluster.advance("1h")
    cluster.poll()
    assert cluster.feasible(pod("p")) == ["a", "b"]
    assert cluster.score(pod("p")) == {"a": 2, "b": 10}


@pytest.mark.parametrize(
    "fields",
    [
        {"usage": {}},
        {"usage": None},
        {"usage": {"cpu": "lots", "memory": "1"}},
        {"usage": {"cpu": None}},
        {"usage": {"cpu": "-1"}},
        {"usage": {"cpu": "1e99"}},
        {"timestamp": None},
        {"timestamp": "yesterday"},
        {"timestamp": "0001-01-01T00:00:00Z"},
        {"age": 90},
    ],
    ids=str,
)
def test_an_odd_sample_costs_only_its_node_and_only_when_the_last_good_one_is_old(fields):
    cluster = cluster_of("ab")
    measure(cluster, "a", cpu="10")
    measure(cluster, "b", cpu="0")
    cluster.advance("1m")
    measure(cluster, "a", **fields)
    measure(cluster, "b", cpu="10")
    assert cluster.feasible(pod("p")) == []
    cluster.advance("1m")
    cluster.poll()
    assert cluster.feasible(pod("p")) == ["a"]


def test_a_lasting_problem_in_the_answers_is_logged_once(caplog):
    cluster = cluster_of("a")
    for _ in range(3):
        measure(cluster, "a", cpu="lots")
    assert [message.rpartition(": ")[2] for message in caplog.messages] == [
        "a NodeMetrics has no readable cpu usage and time"
    ]


def test_the_rule_is_silent_while_its_source_is_down():
    cluster = cluster_of("a")
    assert cluster.feasible(pod("p")) == ["a"]
    measure(cluster, "a", cpu="10")
    assert cluster.feasible(pod("p")) == []
    cluster.set_stale(cluster.plugin.samples)
    assert cluster.feasible(pod("p")) == ["a"]


@pytest.mark.parametrize(
    ("args", "mistake"),
    [
        ({"interval": "2m"}, "interval must be shorter than maxSampleAge"),
        ({"max": {"gpu": "80%"}}, "unknown value 'gpu'"),
        ({"max": {"cpu": "180%"}}, "expected 0% to 100%"),
        ({"max": {"memory": "1%"}, "prometheus": PROMETHEUS}, "prometheus.queries does not"),
        ({"prometheus": PROMETHEUS | {"url": "prometheus:9090"}}, "prometheus.url"),
        ({"prometheus": PROMETHEUS | {"queries": {}}}, "prometheus.queries"),
    ],
)
def test_bad_arguments_are_named(args, mistake):
    with pytest.raises(PolicyError, match=mistake):
        Cluster("LoadAware", args)


def test_the_example_policy_refuses_a_busy_node_until_the_pod_is_overdue():
    cluster = Cluster.from_policy(EXAMPLE)
    cluster.apply(node("a", cpu=10))
    measure(cluster, "a", cpu="9")
    assert cluster.feasible(pod("p")) == []
    cluster.advance("5m")
    measure(cluster, "a", cpu="9")
    assert cluster.feasible(pod("p")) == ["a"]
