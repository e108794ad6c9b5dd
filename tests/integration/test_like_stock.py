"""A pod that no rule objects to goes where kube-scheduler alone would put it."""

import random
import re
from collections import defaultdict

import pytest

from extender.sandbox import node, pod
from tests.support.scenes import wait_for_bind

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REFUSE_NOTHING = [
    {"name": "cap", "plugin": "GroupCap", "args": {"max": 12}},
    {"name": "starts", "plugin": "StartupThrottle", "args": {"max": 12}},
    {"name": "limits", "plugin": "LimitsOvercommit", "args": {"ratios": {"cpu": 1}}},
    {"name": "fit", "plugin": "ResourceFit", "args": {"headroom": {"cpu": "1%"}}},
]
# At verbosity 10, kube-scheduler logs the total of its own plugins for each node.
TOTAL = re.compile(r'final score for pod".* pod="default/(\S+)" node="(\S+)" score=(\d+)')


def anti_affinity(app, key=HOST, weight=100):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}
    preferred = [{"weight": weight, "podAffinityTerm": term}]
    return {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}


def generated_nodes(rng):
    for number in range(8):
        name, cpu = f"n{number}", rng.choice([8, 16, 32])
        taints = [{"key": "spot", "effect": "PreferNoSchedule"}] * (number % 4 == 0)
        taints += [{"key": "batch", "effect": "NoSchedule"}] * (number == 7)
        pool = {"pool": rng.choice("xy")}
        yield node(name, cpu=cpu, zone=f"z{number % 3}", labels=pool, taints=taints)
        if number % 4:  # the nodes that pods would rather avoid are the empty ones
            used = {"cpu": f"{cpu * rng.randint(300, 600)}m", "memory": f"{rng.randint(8, 20)}Gi"}
            yield pod(f"resident-{number}", node=name, limits=used)


def generated_spec(rng, app):
    pool = {"matchExpressions": [{"key": "pool", "operator": "In", "values": [rng.choice("xy")]}]}
    preferred = [{"weight": rng.randint(1, 100), "preference": pool}]
    spread = {
        "maxSkew": rng.randint(1, 2),
        "topologyKey": rng.choice([HOST, ZONE]),
        "whenUnsatisfiable": rng.choice(["ScheduleAnyway", "DoNotSchedule"]),
        "labelSelector": {"matchLabels": {"app": app}},
    }
    affinities = [
        {},
        anti_affinity(app, rng.choice([HOST, ZONE]), rng.randint(1, 100)),
        {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
    ]
    return {
        "limits": {"cpu": f"{rng.randint(1, 3)}00m", "memory": f"{rng.randint(1, 5)}00Mi"},
        "affinity": rng.choice(affinities),
        "topologySpreadConstraints": [spread | {"nodeTaintsPolicy": "Honor"}] * rng.randint(0, 1),
        "tolerations": [{"key": k, "operator": "Exists"} for k in rng.sample(["spot", "batch"], 1)],
    }


def test_replicas_that_prefer_to_be_apart_are_not_drawn_to_the_one_empty_node(sandbox, api, serve):
    api.create_all([node(name, cpu=10, memory="10Gi") for name in "abcd"])
    api.create_all([pod(n, node=n, requests={"cpu": 6, "memory": "6Gi"}) for n in "abc"])
    sandbox.start_scheduler(serve())

    names = [f"web-{number}" for number in range(3)]
    api.create_all([pod(n, labels={"app": "web"}, affinity=anti_affinity("web")) for n in names])

    assert len({wait_for_bind(api, name) for name in names}) == 3


@pytest.mark.parametrize(("seed", "policy"), [(1, None), (2, REFUSE_NOTHING)], ids=["none", "lax"])
def test_generated_pods_go_where_stock_kube_scheduler_puts_them(sandbox, api, serve, seed, policy):
    """Each pod is placed by a stock kube-scheduler and deleted, and then placed through us."""
    rng = random.Random(seed)
    api.create_all(list(generated_nodes(rng)))
    stock = sandbox.start_scheduler(name="stock", flags=["--vmodule=schedule_one=10"])
    sandbox.start_scheduler(serve(policy=policy))
    specs = {app: generated_spec(rng, app) for app in "abcdefgh"}
    placed = {}

    for number in range(24):
        app, twin = rng.choice(list(specs)), f"twin-{number}"
        options = {"labels": {"app": app}, **specs[app]}
        api.create(pod(twin, scheduler="stock", **options))
        expected = wait_for_bind(api, twin)
        api.delete("Pod", twin)
        api.create(pod(f"pod-{number}", **options))
        placed[twin] = expected, wait_for_bind(api, f"pod-{number}")

    totals = defaultdict(dict)
    for twin, name, total in TOTAL.findall(stock.log):
        totals[twin][name] = int(total)
    assert len(totals) >= 20  # with one feasible node, nothing is scored
    for twin, (expected, actual) in placed.items():
        assert actual == expected or totals[twin][actual] == totals[twin][expected], twin
