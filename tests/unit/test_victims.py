"""The one search for victims."""

import itertools
import random
from functools import partial

import pytest

from extender import Plugin
from extender._engine.allowances import Allowances
from extender._engine.steps import finish
from extender._engine.victims import choose_victims, may_evict, passes_without, pods_in_the_way
from tests.support.model import NOW, World, make_node, make_pod

ZONE = "topology.kubernetes.io/zone"
FIT = {"name": "fit", "plugin": "ResourceFit"}


def victims_for(engine, pod, node):
    rules, may_go = engine.refusing_rules(pod, node), partial(may_evict, engine, pod)
    pool = finish(pods_in_the_way(engine, pod, node, rules, may_go))
    fits = passes_without(engine, pod, node)
    return finish(choose_victims(engine, pool, fits, Allowances(engine, [], [])))


@pytest.mark.parametrize("seed", range(30))
def test_victims_have_the_least_highest_priority_and_none_can_be_spared(seed):
    dice = random.Random(seed)
    pods = [
        make_pod(
            f"p{n}", {"priority": dice.randrange(4)}, node="a", requests={"cpu": dice.randint(1, 3)}
        )
        for n in range(6)
    ]
    full = make_node("a", cpu=sum(each.requests["cpu"] for each in pods) // 1000)
    wanted = dice.randint(1, 6)
    new = make_pod("new", {"priority": 9}, requests={"cpu": wanted})

    victims = victims_for(World([FIT], [full], pods).engine, new, "a")

    def suffice(chosen):
        return sum(each.requests["cpu"] for each in chosen) >= 1000 * wanted

    subsets = (s for size in range(1, 7) for s in itertools.combinations(pods, size) if suffice(s))
    assert suffice(victims)
    assert max(p.priority for p in victims) == min(max(p.priority for p in s) for s in subsets)
    assert not any(suffice(set(victims) - {each}) for each in victims)


def test_one_large_victim_is_taken_before_many_small_ones():
    small = [
        make_pod(f"s{n}", {"created": NOW + 1}, node="a", requests={"cpu": 1}) for n in range(4)
    ]
    large = make_pod("large", node="a", requests={"cpu": 4})
    engine = World([FIT], [make_node("a", cpu=8)], [*small, large]).engine

    assert victims_for(engine, make_pod("new", {"priority": 1}, requests={"cpu": 4}), "a") == [
        large
    ]


class OnePerTeam(Plugin):
    """It gives no figures, so nothing shows which pods it counts."""

    def __init__(self, args):
        super().__init__(args)
        self.teams = []

    def domain(self, node):
        return node.labels[ZONE]

    def pod_added(self, pod, node):
        self.teams += [pod.uid] * (pod.labels["team"] == "ours")

    def pod_removed(self, pod, node):
        self.teams = [uid for uid in self.teams if uid != pod.uid]

    def filter(self, pod, node):
        return "the team has two there" if len(self.teams) >= 2 else None


CAP = {"plugin": "GroupCap", "args": {"max": 2, "topologyKey": ZONE, "groupBy": ["team"]}}


@pytest.mark.parametrize("rule", [CAP, {"plugin": "OnePerTeam"}])
@pytest.mark.parametrize("bystanders", [499, 500, 3000])
def test_the_right_victim_is_found_among_any_number_of_similar_pods(rule, bystanders):
    same = {"app": "web", "tier": "front"}
    nodes = [make_node(f"n{n}", zone="a") for n in range(50)]
    pods = [
        make_pod(f"p{n}", node=f"n{1 + n % 49}", labels={**same, "team": f"t{n % 7}"})
        for n in range(bystanders)
    ]
    pods += [
        make_pod("cheap", {"created": NOW - 9}, node="n7", labels={"team": "ours"}),
        make_pod("dear", {"priority": 50}, node="n0", labels={**same, "team": "ours"}),
    ]
    engine = World([{"name": "r", **rule}], nodes, pods, [OnePerTeam]).engine
    new = make_pod("new", {"priority": 100}, labels={**same, "team": "ours"})

    assert [each.name for each in victims_for(engine, new, "n0")] == ["cheap"]


def test_the_mirror_of_a_static_pod_is_never_a_victim():
    mirror = {"kubernetes.io/config.mirror": "hash"}
    pods = [make_pod("static", {"created": NOW + 1}, node="a", annotations=mirror)]
    pods.append(make_pod("plain", node="a"))
    cap = {"name": "cap", "plugin": "GroupCap", "args": {"max": 2}}
    engine = World([cap], [make_node("a")], pods).engine

    assert victims_for(engine, make_pod("new", {"priority": 1}), "a") == [pods[1]]
