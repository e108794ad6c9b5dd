"""Which cards of a node a pod gets: by HAMi's policies, by links, and with many containers."""

import json
import random
from collections import Counter

import pytest

from extender._plugins.gpu_share import fit
from extender._plugins.gpu_share.cards import Amounts, Card, obstacle
from extender._plugins.gpu_share.fragmentation import Kind, Mix
from extender._plugins.gpu_share.request import Ask
from extender.sandbox._device_plugin import card, gpu_node
from extender.testing import pod
from tests.support.gpus import cluster_with, container, gpu_pod, place

LINKS = "hami.io/node-nvidia-score"


def given(cluster, name, policy, gpu=1, **options):
    """The UUIDs of the pod's cards, or the reason."""
    manifest = gpu_pod(name, gpu, **options)
    manifest["metadata"]["annotations"]["hami.io/gpu-scheduler-policy"] = policy
    ledger = place(cluster, manifest)
    return "".join(each[0] for each in ledger.split(":")[:-1]) if "NVIDIA" in ledger else ledger


def linked(names, *islands, **options):
    """Cards within an island have an NVLink."""

    def peers(one):
        near = "".join(each for each in islands if one in each)
        return {other: 100 if other in near else 10 for other in names if other != one}

    scores = json.dumps([{"uuid": one, "score": peers(one)} for one in names])
    return gpu_node(options.get("name", "n"), [*map(card, names)], annotations={LINKS: scores})


@pytest.mark.parametrize(
    ("policy", "strategy", "cards"),
    [
        ("spread", "fragmentation", "ABCD"),
        ("binpack", "spread", "AAAA"),
        ("mutex", "binpack", "ABCD"),
        (" numa , spread", "binpack", "CDCD"),
        ("spread,numa", "binpack", "CDAB"),
        ("unknown", "binpack", "AAAA"),
    ],
)
def test_pods_policy_overrides_the_rules(policy, strategy, cards):
    listed = [card("A", numa=1), card("B", numa=1), card("C"), card("D")]
    cluster = cluster_with(gpu_node("n", listed), args={"strategy": strategy})
    assert "".join(given(cluster, f"p{n}", policy, mem=1000) for n in range(4)) == cards


def test_mutex_waits_for_an_idle_card():
    cluster = cluster_with(gpu_node("n", [card("A")]))
    assert given(cluster, "first", "", mem=1) == "A"
    assert given(cluster, "second", "binpack,mutex", mem=1) == "no GPU is free for exclusive use"


def test_topology_aware_pods_get_the_best_connected_set_or_the_worst_connected_card():
    cluster = cluster_with(linked("ABCDEF", "ADF", "CE"))
    assert given(cluster, "one", "topology-aware") == "B"
    assert given(cluster, "three", "topology-aware", 3) == "ADF"
    assert given(cluster, "two", "topology-aware", 2) == "CE"


def test_topology_aware_finds_an_island_among_sixteen_cards():
    cluster = cluster_with(linked("ABCDEFGHIJKLMNOP", "ACEGIKM", "BDFHJLNP"))
    assert given(cluster, "p", "topology-aware", 8) == "BDFHJLNP"


@pytest.mark.parametrize("links", [None, "nonsense", "{}", "[]", '[{"uuid":"X"}]', "[" * 100_000])
def test_topology_aware_pod_runs_where_the_links_are_unknown(links):
    notes = {} if links is None else {LINKS: links}
    cluster = cluster_with(gpu_node("n", [*map(card, "ABC")], annotations=notes))
    assert given(cluster, "p", "topology-aware", 2) == "AB"


def test_pod_of_many_containers_costs_each_node_no_search(monkeypatch):
    monkeypatch.delattr(fit, "_search")
    cluster = cluster_with(gpu_node("n", 8))
    sizes = [1500 + index for index in range(64)]
    assert "at once" in place(
        cluster, pod("p", containers=[container(f"c{n}", mem=2 * n) for n in sizes])
    )
    ledger = place(cluster, pod("p", containers=[container(f"c{n}", mem=n) for n in sizes]))
    assert [int(each.split(",")[2]) for each in ledger.split(";")[:-1]] == sizes


@pytest.mark.parametrize("seed", range(30))
def test_pods_of_many_containers_overcommit_no_card(seed):
    chance = random.Random(seed)
    listed = [card(f"G{n}", count=6, numa=n % 2, health=n != 3) for n in range(8)]
    cluster, users = cluster_with(gpu_node("n", listed)), Counter()

    def any_container(name, **options):
        cores = chance.choice([0, 0, 10, 10, 30, 100])
        amount = chance.choice([{"mem": 500}, {"mem": 3000}, {"percent": 30}])
        return container(name, chance.choice([1, 1, 2]), cores=cores, **amount, **options)

    for step in range(6):
        apps = [any_container(f"c{n}") for n in range(chance.randint(3, 5))]
        inits = [any_container("side", sidecar=True), any_container("init")]
        notes = {"nvidia.com/numa-bind": str(bound := chance.random() < 0.3)}
        manifest = pod(f"p{step}", containers=apps, initContainers=inits, annotations=notes)
        if "NVIDIA" in (ledger := place(cluster, manifest)):
            for entry in ledger.split(";")[:-1]:
                uuids = [share.split(",")[0] for share in entry.split(":")[:-1]]
                assert len(set(uuids)) == len(uuids)
                assert not bound or len({int(uuid[1]) % 2 for uuid in uuids}) == 1
                users.update(uuids)
    assert users
    assert "G3" not in users
    for row in filter(lambda row: "slots" in row, cluster.plugin.report()):
        for use, capacity in (row[key].split("/") for key in ("slots", "MiB", "cores")):
            assert int(use) <= int(capacity)


def test_mix_counts_the_same_misfits_as_trying_each_ask():
    chance = random.Random(5)
    sizes = [(0, 0), (0, 25), (0, 101), (3000, 0), (8000, 0), (9000, 50), (30000, 0)]
    asks = [Ask(*size, cores) for size in sizes for cores in (0, 30, 100)]
    counts = {Kind(ask, 1, 1, 0, 0): chance.randint(1, 9) for ask in asks}
    mix, tried = Mix(counts), [(Ask(), 1), *((kind.ask, n) for kind, n in counts.items())]
    for _ in range(100):
        used = Amounts(chance.randint(0, 3), 1000 * chance.randint(0, 16), chance.choice([0, 80]))
        each = Card("T4", "", 0, Amounts(3, chance.choice([16000, 40000]), 100), used=used)
        misfits = sum(count for ask, count in tried if obstacle(each, ask))
        assert mix.misfits(each) == misfits / sum(count for _, count in tried)
