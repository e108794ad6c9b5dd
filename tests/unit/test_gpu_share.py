"""GPUShare's verdicts and ledger. The cluster is strict, so each call also checks its promises."""

import json
import logging
import random
from collections import Counter

import pytest

from extender.sandbox._device_plugin import card, gpu_node
from extender.testing import Cluster, node, pod
from tests.support.gpus import LEDGER, REGISTER, container, gpu_pod, place

A, B = card("A"), card("B")


def cluster_of(*objects, **args):
    cluster = Cluster.from_policy(
        [{"name": "gpu", "plugin": "GPUShare", "shortlist": 1, "args": args}]
    )
    cluster.apply(*objects)
    return cluster


def registered(text):
    return node("n", annotations={REGISTER: text})


def annotations_of(cluster, node_name, name):
    return next(each for each in cluster.nodes[node_name].pods if each.name == name).annotations


def use(cluster):
    """Of each card: its slots, MiB and cores in use."""
    return {
        row["gpu"]: tuple(int(row[key].split("/")[0]) for key in ("slots", "MiB", "cores"))
        for row in cluster.plugin.report()
    }


def gauges(cluster):
    totals = [each for each in cluster.plugin.gauges() if each.labels.keys() <= {"model"}]
    return {(each.name, *each.labels.values()): each.value for each in totals}


@pytest.mark.parametrize(
    "register",
    [
        '[{"id":"A","count":10,"devmem":8000,"devcore":100,"type":"NVIDIA A10","health":true}]',
        ' [{"id":"A","count":1,"devmem":8000,"devcore":100,"health":true,"mode":"mps","new":{}}]\n',
        "A,10,8000,100,NVIDIA-NVIDIA A10,0,true,0,hami-core:",
        "A,10,8000,100,NVIDIA-Tesla T4,0,true:",
        "B,10,8000,100,NVIDIA-Tesla T4,-1,false:A,10,8000,100,NVIDIA-Tesla T4,-1,true:",
    ],
)
def test_reads_every_form_of_the_register(register):
    assert place(cluster_of(registered(register)), gpu_pod("p")) == "A,NVIDIA,8000,100:;"


@pytest.mark.parametrize(
    "register",
    [
        "nonsense",
        '[{"id":"A"',
        '{"id":"A"}',
        '[{"count":10}]',
        '[{"id":"A","devmem":-1}]',
        '[{"id":"A;B"}]',
        '[{"id":"A"},{"id":"A"}]',
        '[{"id":"A","x":' + "[" * 100_000,
        "A,ten,8000,100,T4,0,true:",
        "A,10,8000,100,T4,0,true,0:",
    ],
    ids=lambda text: text[:30],
)
def test_malformed_register_costs_that_nodes_gpus_and_is_named(register, caplog):
    with caplog.at_level(logging.WARNING):
        cluster = cluster_of(registered(register), gpu_node("other", [A]))
        cluster.patch("Node", "n", {"metadata": {"labels": {"changed": "yes"}}})

    assert f"{REGISTER} is malformed" in cluster.filter(gpu_pod("p"))["n"]
    assert cluster.feasible(gpu_pod("p")) == ["other"]
    assert cluster.bind(pod("plain"), "n") is None
    assert REGISTER in next(iter(cluster.plugin.report()))["state"]
    assert gauges(cluster)["gpu_malformed_nodes",] == 1
    assert [REGISTER in line and "node n " in line for line in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("asked", "ledger"),
    [
        ({"mem": 3000, "cores": 30}, "A,NVIDIA,3000,30:;"),
        ({"mem": 3000}, "A,NVIDIA,3000,0:;"),
        ({"mem": 3000, "percent": 50}, "A,NVIDIA,3000,0:;"),
        ({"percent": 33}, "A,NVIDIA,5068,0:;"),
        ({"percent": 100}, "A,NVIDIA,15360,100:;"),
        ({"mem": 0, "percent": 0}, "A,NVIDIA,15360,100:;"),
        ({"cores": 0}, "A,NVIDIA,15360,0:;"),
        ({"mem": 1, "cores": 250}, "A,NVIDIA,1,100:;"),
        ({"gpu": 2, "mem": 8000}, "A,NVIDIA,8000,0:B,NVIDIA,8000,0:;"),
        ({"gpu": 3, "mem": 1}, "too few GPUs"),
        ({"mem": 16001}, "the GPUs are smaller than the request"),
        ({"percent": 101}, "the GPUs are smaller than the request"),
        ({"gpu": 0, "mem": 99999}, None),
    ],
)
def test_reads_a_request_as_hami_does(asked, ledger):
    cluster = cluster_of(gpu_node("n", [card("A", devmem=15360), card("B", devmem=15360)]))
    assert place(cluster, gpu_pod("p", **asked)) == ledger


def test_writes_all_that_the_device_plugin_reads_over_what_the_author_wrote():
    cluster = cluster_of(gpu_node("n", [A]))
    containers = [container("plain", 0), container("app", mem=3000), container("last", 0)]
    inits = [container("fetch", 0), container("warm", mem=500)]
    manifest = gpu_pod("p", ledger="A,NVIDIA,0,0:;", containers=containers, initContainers=inits)
    manifest["metadata"]["annotations"]["hami.io/vgpu-devices-to-allocate"] = "A,NVIDIA,0,0:;"

    cluster.schedule(manifest)

    text, now = ";A,NVIDIA,500,0:;;A,NVIDIA,3000,0:;;", str(int(cluster.now))
    assert annotations_of(cluster, "n", "p") == {
        LEDGER: text,
        "hami.io/vgpu-devices-to-allocate": text,
        "hami.io/vgpu-node": "n",
        "hami.io/bind-phase": "allocating",
        "hami.io/vgpu-time": now,
        "hami.io/bind-time": now,
    }


@pytest.mark.parametrize(
    ("fields", "first", "second", "outcome"),
    [
        ({}, {"mem": 8000, "cores": 50}, {"mem": 8000, "cores": 50}, "A,NVIDIA,8000,50:;"),
        ({"count": 1}, {"mem": 1}, {"mem": 1}, "no free GPU slot"),
        ({}, {"mem": 8000}, {"mem": 8001}, "insufficient GPU memory"),
        ({}, {"mem": 1, "cores": 60}, {"mem": 1, "cores": 41}, "insufficient GPU cores"),
        ({}, {"mem": 1, "cores": 100}, {"mem": 1}, "insufficient GPU cores"),
        ({}, {"mem": 1}, {"mem": 1, "cores": 100}, "no GPU is free for exclusive use"),
        ({"devcore": 200}, {"mem": 1, "cores": 100}, {"mem": 1, "cores": 100}, "A,NVIDIA,1,100:;"),
        ({"devcore": 0}, {"mem": 1}, {"mem": 1}, "A,NVIDIA,1,0:;"),
    ],
)
def test_fits_beside_another_as_in_hami(fields, first, second, outcome):
    cluster = cluster_of(gpu_node("n", [card("A", **fields)]))
    assert cluster.bind(gpu_pod("first", **first), "n", confirm=False) is None
    assert place(cluster, gpu_pod("second", **second)) == outcome


@pytest.mark.parametrize(
    ("wants", "cards"),
    [
        ({"use-gputype": "a10"}, "AB"),
        ({"use-gputype": " a100 , t4"}, "BC"),
        ({"use-gputype": "A10", "nouse-gputype": "A100"}, "A"),
        ({"use-gputype": " , ", "nouse-gputype": "", "use-gpuuuid": " "}, "ABC"),
        ({"use-gpuuuid": "a, B"}, "B"),
        ({"use-gpuuuid": "A,B", "nouse-gpuuuid": "A"}, "B"),
        ({"vgpu-mode": "mps"}, "C"),
        ({"vgpu-mode": "hami-core,mig"}, "AB"),
        ({"use-gputype": "H100"}, ""),
    ],
)
def test_gives_only_the_cards_that_a_pod_accepts(wants, cards):
    listed = [card("A", type="NVIDIA A10"), card("B", type="NVIDIA A100"), card("C", mode="mps")]
    cluster = cluster_of(gpu_node("n", listed))
    for index in range(3):
        place(cluster, gpu_pod(f"p{index}", wants=wants))
    assert "".join(uuid for uuid, (slots, _, _) in use(cluster).items() if slots) == cards


def test_skips_unhealthy_cordoned_and_mig_cards_and_says_so():
    listed = [card("A", health=False), B, card("C", mode="mig"), card("D")]
    cluster = cluster_of(gpu_node("n", listed, annotations={"hami.io/device-cordon": "X, B"}))

    assert place(cluster, gpu_pod("p", 2)) == "too few healthy GPUs"
    assert place(cluster, gpu_pod("p", mem=9000, cores=5)) == "D,NVIDIA,9000,5:;"
    assert cluster.figures(gpu_pod("q", mem=8000), "n") == (
        "wants 1 of 4 GPUs; GPU 0: unhealthy; GPU 1: cordoned; GPU 2: in MIG mode;"
        " GPU 3: 9000 + 8000 of 16000 MiB, 5 + 0 of 100 cores"
    )


def test_numa_bind_keeps_a_containers_cards_on_one_numa_node():
    cluster = cluster_of(gpu_node("n", [A, card("B", numa=1), card("C", numa=1)]))
    bound = {"numa-bind": "True"}
    assert "NUMA" in place(cluster, gpu_pod("p", 3, mem=1, wants=bound))
    assert place(cluster, gpu_pod("p", 2, mem=1, wants=bound)) == "B,NVIDIA,1,0:C,NVIDIA,1,0:;"


@pytest.mark.parametrize("strategy", ["fragmentation", "binpack", "spread"])
def test_finds_room_for_containers_that_a_greedy_choice_would_strand(strategy):
    cluster = cluster_of(
        gpu_node("n", [card("A", devmem=9), card("B", devmem=7)]), strategy=strategy
    )
    containers = [container(f"c{mem}", mem=mem) for mem in (3, 4, 9)]
    assert place(cluster, pod("p", containers=containers)) == (
        "B,NVIDIA,3,0:;B,NVIDIA,4,0:;A,NVIDIA,9,0:;"
    )


def test_refuses_requests_past_the_limits_of_size():
    cluster = cluster_of(gpu_node("n", 8))
    many = [container(f"c{index}", mem=1) for index in range(65)]
    assert "more than 64" in place(cluster, pod("p", containers=many))
    assert "over 1024" in place(cluster, gpu_pod("p", wants={"use-gputype": "T4," * 400}))
    assert place(cluster, pod("p", containers=many[:64])).count("NVIDIA") == 64


def test_gives_up_quickly_on_containers_that_cannot_be_packed():
    cluster = cluster_of(gpu_node("n", [card(f"G{n}", devmem=16000 + n) for n in range(16)]))
    containers = [container(f"c{index}", mem=9000 + index) for index in range(17)]
    assert "do not all fit" in place(cluster, pod("p", containers=containers))


def test_init_container_counts_at_its_peak_and_only_until_it_has_ended():
    cluster = cluster_of(gpu_node("n", [A, B]), strategy="spread")
    inits = [container("one", mem=12000), container("two", mem=9000)]

    place(cluster, gpu_pod("p", mem=5000, initContainers=inits))

    assert use(cluster) == {"A": (1, 12000, 0), "B": (0, 0, 0)}
    initialized = {"status": {"conditions": [{"type": "Initialized", "status": "True"}]}}
    cluster.patch("Pod", "p", initialized)
    assert use(cluster) == {"A": (1, 5000, 0), "B": (0, 0, 0)}


def test_sidecar_adds_to_the_app_and_to_later_init_containers():  # HAMi's #2563
    cluster = cluster_of(gpu_node("n", [A]))
    sidecar, init = container("side", mem=6000, sidecar=True), container("init", mem=11000)

    assert "at once" in place(cluster, gpu_pod("p", mem=11000, initContainers=[sidecar]))
    assert "at once" in place(cluster, gpu_pod("p", mem=1000, initContainers=[sidecar, init]))
    place(cluster, gpu_pod("p", mem=7000, initContainers=[init, sidecar]))

    assert use(cluster) == {"A": (2, 13000, 0)}


@pytest.mark.parametrize(
    ("ledger", "used"),
    [
        ("A,NVIDIA,500,0:;;B,NVIDIA,3000,0:;", {"A": (1, 500, 0), "B": (1, 3000, 0)}),
        ("A,NVIDIA,500,0:;B,NVIDIA,3000,0:;", {"A": (1, 500, 0), "B": (1, 3000, 0)}),
        (";B,NVIDIA,3000,0:;", {"A": (0, 0, 0), "B": (1, 3000, 0)}),
        (",,0,0:;B,NVIDIA,3000,0:;", {"A": (0, 0, 0), "B": (1, 3000, 0)}),
        (";B,NVIDIA,0,0:;", {"A": (0, 0, 0), "B": (1, 16000, 0)}),
        (";Gone,NVIDIA,3000,0:;", {"A": (0, 0, 0), "B": (0, 0, 0), "Gone": (0, 0, 0)}),
    ],
    ids=["2.9", "2.10.0", "2.8", "2.5", "no limit", "a card that has left"],
)
def test_reads_the_ledger_of_pods_that_hami_placed(ledger, used):
    inits, apps = [container("init", mem=500)], [container("plain", 0), container("app", mem=3000)]
    theirs = gpu_pod("p", node="n", ledger=ledger, initContainers=inits, containers=apps)
    cluster = cluster_of(theirs, gpu_node("n", [A, B]))
    assert use(cluster) == used
    assert cluster.feasible(gpu_pod("next", mem=1)) == ["n"]


def test_share_is_held_while_its_pod_terminates_and_not_after():  # HAMi's #2812 and #2923
    old = gpu_pod("old", node="n", ledger="A,NVIDIA,16000,100:;")
    old["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:30Z"
    cluster = cluster_of(old, gpu_node("n", [A]))

    assert place(cluster, gpu_pod("new")) == "insufficient GPU memory"
    cluster.delete("Pod", "old")
    assert place(cluster, gpu_pod("new")) == "A,NVIDIA,16000,100:;"
    cluster.set_finished("new")
    assert use(cluster) == {"A": (0, 0, 0)}


def test_replacement_gets_the_pair_that_was_freed():  # HAMi's #1491
    cluster = cluster_of(gpu_node("n", 8))
    pairs = [place(cluster, gpu_pod(f"p{index}", 2)) for index in range(4)]
    register = json.loads(cluster.nodes["n"].annotations[REGISTER])
    cluster.patch(
        "Node", "n", {"metadata": {"annotations": {REGISTER: json.dumps(register[::-1])}}}
    )

    cluster.delete("Pod", "p1")

    assert place(cluster, gpu_pod("replacement", 2)) == pairs[1]
    assert set(use(cluster).values()) == {(1, 16000, 100)}


@pytest.mark.parametrize("forged", ["A,NVIDIA,16000,100:B,NVIDIA,16000,100:;", "nonsense"])
def test_ledger_on_a_pending_pod_or_one_without_a_gpu_counts_for_nothing(forged):
    plain = pod("plain", node="n", annotations={LEDGER: forged})
    cluster = cluster_of(gpu_node("n", [A, B]), plain, gpu_pod("pending", ledger=forged))
    assert place(cluster, gpu_pod("p", 2, mem=1)) == "A,NVIDIA,1,0:B,NVIDIA,1,0:;"


@pytest.mark.parametrize(
    ("edited", "used"),
    [
        ("A,NVIDIA,1,0:;", (1, 4000, 20)),
        ("A,NVIDIA,99999,999:B,NVIDIA,16000,100:;B,NVIDIA,16000,100:;", (1, 16000, 100)),
    ],
)
def test_edited_ledger_neither_hides_a_share_nor_claims_more_cards(edited, used):
    edited = gpu_pod("p", mem=4000, cores=20, node="n", ledger=edited)
    assert use(cluster_of(gpu_node("n", [A, B]), edited)) == {"A": used, "B": (0, 0, 0)}


@pytest.mark.parametrize(("asked", "used"), [({}, (1, 3000, 10)), ({"cores": 40}, (1, 3000, 40))])
def test_ledger_is_believed_where_hami_may_have_applied_its_own_default(asked, used):
    theirs = gpu_pod("p", node="n", ledger="A,NVIDIA,3000,10:;", **asked)
    assert use(cluster_of(gpu_node("n", [A]), theirs)) == {"A": used}


@pytest.mark.parametrize("ledger", [None, ";", "nonsense", "A,NVIDIA,-5,0:;"])
def test_pod_on_unknown_cards_closes_its_nodes_gpus_until_it_goes(ledger):
    cluster = cluster_of(gpu_node("n", [A, B]), gpu_pod("odd", node="n", ledger=ledger))

    assert LEDGER in place(cluster, gpu_pod("p", mem=1))
    assert f"{LEDGER} of pod default/odd" in cluster.figures(gpu_pod("p", mem=1), "n")
    assert cluster.bind(pod("plain"), "n") is None
    cluster.delete("Pod", "odd")
    assert place(cluster, gpu_pod("p", mem=1)) == "A,NVIDIA,1,0:;"


@pytest.mark.parametrize(
    ("strategy", "slots"),
    [("fragmentation", [4, 0, 0, 0]), ("binpack", [4, 0, 0, 0]), ("spread", [1, 1, 1, 1])],
)
def test_strategy_chooses_the_node_and_the_card(strategy, slots):
    cluster = cluster_of(gpu_node("a", 2), gpu_node("b", 2), strategy=strategy)
    for index in range(4):
        place(cluster, gpu_pod(f"p{index}", percent=25))
    assert [used[0] for used in use(cluster).values()] == slots


@pytest.mark.parametrize(("usual", "chosen"), [(30, "roomy"), (50, "snug")])
def test_leaves_the_gaps_that_the_clusters_pods_can_use(usual, chosen):
    """Another 20% leaves 10 and 50 free, or 30 and 30."""
    cluster = cluster_of(gpu_node("snug", [A]), gpu_node("roomy", [B]))
    cluster.apply(gpu_node("others", [card("C", count=99, devmem=16000 * 50)], unschedulable=True))
    for name, percent, uuid in ("snug", 70, "A"), ("roomy", 50, "B"):
        ledger = f"{uuid},NVIDIA,{160 * percent},0:;"
        cluster.apply(gpu_pod(name, percent=percent, node=name, ledger=ledger))
    candidate = gpu_pod("p", percent=20)
    cluster.feasible(candidate)  # what is remembered now must not outlive the mix
    for index in range(20):
        ledger = f"C,NVIDIA,{160 * usual},0:;"
        cluster.apply(gpu_pod(f"usual-{index}", mem=160 * usual, node="others", ledger=ledger))

    assert cluster.schedule(candidate) == chosen


def test_pod_without_a_gpu_leaves_cpu_beside_free_cards():
    cluster = cluster_of(gpu_node("free", [A], cpu=8), gpu_node("taken", [B], cpu=12))
    cluster.bind(gpu_pod("first", requests={"cpu": 4}), "taken")
    assert cluster.schedule(pod("plain", requests={"cpu": 6})) == "taken"


def test_gauges_give_allocated_and_fragmented_capacity_by_model():
    cluster = cluster_of(gpu_node("n", [A, B, card("C", type="NVIDIA A10", health=False)]))
    place(cluster, gpu_pod("p", percent=75))
    assert gauges(cluster) == {
        ("gpu_cards", "NVIDIA-Tesla T4"): 2,
        ("gpu_allocated_cards", "NVIDIA-Tesla T4"): 0.75,
        ("gpu_fragmented_cards", "NVIDIA-Tesla T4"): 0.25,
        ("gpu_closed_cards", "NVIDIA-Tesla T4"): 0,
        ("gpu_cards", "NVIDIA A10"): 1,
        ("gpu_allocated_cards", "NVIDIA A10"): 0,
        ("gpu_fragmented_cards", "NVIDIA A10"): 0,
        ("gpu_closed_cards", "NVIDIA A10"): 1,
        ("gpu_malformed_nodes",): 0,
    }


@pytest.mark.parametrize("strategy", ["fragmentation", "binpack", "spread"])
def test_churn_overcommits_no_card_and_strands_no_simple_pod(strategy):
    chance, names = random.Random(14), ["a", "b", "c"]
    cluster = cluster_of(*(gpu_node(name, 3, cpu=16) for name in names), strategy=strategy)
    for step in range(300):
        running = [each for name in names for each in cluster.nodes[name].pods]
        memory, cores, slots = Counter(), Counter(), Counter()
        for share in ":".join(each.annotations[LEDGER].replace(";", "") for each in running).split(
            ":"
        ):
            if share:
                uuid, _, mib, percent = share.split(",")
                memory[uuid] += int(mib)
                cores[uuid] += int(percent)
                slots[uuid] += 1
        assert use(cluster) == {
            each: (slots[each], memory[each], cores[each]) for each in use(cluster)
        }
        assert all(
            memory[each] <= 16000 and cores[each] <= 100 >= 10 * slots[each] for each in slots
        )
        if running and chance.random() < 0.35:
            cluster.delete("Pod", chance.choice(running).name)
            continue
        asks = [
            {"gpu": chance.choice([1, 1, 2]), "mem": chance.choice([500, 4000, 9000]), "cores": c}
            for c in chance.choices([1, 10, 45], k=chance.choice([1, 1, 3]))
        ]
        manifest = pod(f"p{step}", containers=[container(f"c{n}", **a) for n, a in enumerate(asks)])
        manifest["spec"]["containers"][0]["resources"]["requests"] = {"cpu": chance.randint(0, 4)}
        placed = "NVIDIA" in place(cluster, manifest)
        if len(asks) == 1:
            roomy = Counter(
                name
                for name in names
                for uuid in (f"GPU-{name}-{index}" for index in range(3))
                if memory[uuid] + asks[0]["mem"] <= 16000 and slots[uuid] < 10
                if cores[uuid] + asks[0]["cores"] <= 100
            )
            assert placed == (max(roomy.values(), default=0) >= asks[0]["gpu"])
