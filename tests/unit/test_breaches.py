import asyncio
import itertools
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from extender import Plugin
from extender._cache.placements import Hold
from extender._engine.breaches import BreachScan
from extender._engine.excess import UNLIMITED, Budget, is_in_excess
from extender._plugins.gpu_share import GPUShare
from extender._scheduling.breaches import BreachWatch
from extender._telemetry import metrics
from extender.sandbox._device_plugin import gpu_node
from tests.support.clock import VirtualClock
from tests.support.gpus import cluster_with, gpu_pod, quota
from tests.support.model import NOW, World, make_metadata, make_node, make_pod, make_policy

ZONE = "topology.kubernetes.io/zone"
ONE_BY_ONE = Budget(seconds=0, lifted=250)
FIT = {"name": "fit", "plugin": "ResourceFit"}


def cap(most, **args):
    return {"name": "cap", "plugin": "GroupCap", "args": {"max": most, **args}}


def placed(name, node, age=0, fields=None, **options):
    return make_pod(name, {"created": NOW - age, **(fields or {})}, node=node, **options)


def zones(*names):
    return [make_node(name, zone=name[0]) for name in names]


def scanned(world, budget=ONE_BY_ONE, scan=None):
    scan = scan or BreachScan(world.engine, world.engine.rules[0], budget)
    for _ in scan.update():
        assert world.cache.registry.pods.keys() >= world.cache.placed.keys()  # none is lifted
    return scan


def found(world, budget=ONE_BY_ONE, scan=None):
    """The names of each breach's pods, and of its excess."""
    breaches = scanned(world, budget, scan).breaches
    return sorted(([p.name for p in b.pods], [p.name for p in b.excess]) for b in breaches)


def test_the_newest_of_each_group_above_its_cap_are_its_excess():
    layout = {"red": ["a1", "a2", "a1", "a2", "b1", "b1"], "blue": ["a1", "a2", "a2"]}
    pods = [
        placed(f"{team}{age}", node, age, labels={"team": team})
        for team, nodes in layout.items()
        for age, node in enumerate(nodes)
    ]
    world = World([cap(2, topologyKey=ZONE, groupBy=["team"])], zones("a1", "a2", "b1"), pods)

    assert found(world) == [
        (["blue0", "blue1", "blue2"], ["blue0"]),
        (["red0", "red1", "red2", "red3"], ["red0", "red1"]),
    ]
    assert [each.tally for each in scanned(world).breaches] == [
        "3 of 2 pods with team=blue in a",
        "4 of 2 pods with team=red in a",
    ]


@pytest.mark.parametrize("seed", range(30))
def test_no_smaller_set_of_pods_ends_a_breach_of_one_resource(seed):
    rng = random.Random(seed)
    sizes = {f"p{i}": rng.randint(1, 6) for i in range(rng.randint(3, 9))}
    room = rng.randint(1, sum(sizes.values()) - 1)
    pods = [placed(name, "a", rng.random(), requests={"cpu": n}) for name, n in sizes.items()]

    [(_, excess)] = found(World([FIT], [make_node("a", cpu=room)], pods))

    staying = itertools.accumulate(sorted(sizes.values()))
    assert len(excess) == sum(total > room for total in staying)
    assert sum(size for name, size in sizes.items() if name not in excess) <= room


def test_a_pod_that_relieves_two_limits_is_counted_once():
    pods = [
        placed("both", "a", 0, requests={"cpu": 2, "memory": "2Gi"}),
        placed("cpu", "a", 1, requests={"cpu": 3}),
        placed("memory", "a", 2, requests={"memory": "3Gi"}),
    ]
    world = World([FIT], [make_node("a", cpu=4, memory="4Gi")], pods)

    assert found(world) == [(["both", "cpu"], ["both"]), (["memory"], [])]


class ClusterCap(Plugin):
    """Two in all. It promises nothing, and counts across nodes."""

    def __init__(self, args):
        super().__init__(args)
        self.counts = Counter()

    def filter(self, pod, node):
        return "full" if self.counts[pod.namespace] >= 2 else None

    def pod_added(self, pod, node):
        self.counts[pod.namespace] += 1

    def pod_removed(self, pod, node):
        self.counts[pod.namespace] -= 1


class Quota(ClusterCap):
    def shape(self, pod):
        return ()

    def group(self, pod):
        return pod.namespace

    def figures(self, pod, node):
        return f"{self.counts[pod.namespace]} of 2"


@pytest.mark.parametrize("plugin", [ClusterCap, Quota])
def test_a_breach_that_spans_nodes_is_counted_once_and_ends_from_any_node(plugin):
    pods = [placed(name, name, age) for age, name in enumerate("abcd")]
    world = World([{"name": "r", "plugin": plugin.__name__}], zones(*"abcd"), pods, [plugin])
    scan = scanned(world)
    assert [pod.name for each in scan.breaches for pod in each.excess] == ["a", "b"]

    for pod in pods[2:]:
        world.cache.on_pod(pod, None)

    assert found(world, scan=scan) == []


def test_pods_that_are_leaving_and_holds_make_nobody_else_leave():
    pods = [placed("new", "a"), placed("old", "a", 9, {"terminating": True}), placed("victim", "b")]
    world = World([cap(1)], zones("a", "b"), pods)
    world.cache.set_hold("held", Hold(placed("held", "b"), "nomination", NOW + 60))

    assert found(world) == [(["new", "old"], [])]
    assert not any(is_in_excess(world.engine, world.engine.rules[0], pod) for pod in pods)


def test_a_cordoned_nodes_pods_break_their_zones_cap_until_the_node_is_to_be_removed():
    cordoned, pods = (
        make_node("a2", zone="a", unschedulable=True),
        [placed("x", "a1", 1), placed("y", "a2")],
    )
    world = World([cap(1, topologyKey=ZONE)], [*zones("a1"), cordoned], pods)
    scan = scanned(world)
    assert found(world, scan=scan) == [(["y", "x"], ["y"])]

    world.cache.on_node(cordoned, replace(cordoned, leaving=True))

    assert found(world, scan=scan) == []


def test_exempt_pods_count_but_are_never_the_excess():
    critical = placed("critical", "a", priorityClassName="system-node-critical")
    world = World([cap(1)], zones("a"), [critical, placed("plain", "a", 9, priorityClassName="x")])
    scan = scanned(world)
    assert found(world, scan=scan) == [(["plain"], ["plain"])]

    exempt = make_metadata("x", annotations={"kube-extender/exempt": "true"})
    world.cache.on_priority_class(None, exempt)

    assert scan.is_outdated
    assert found(world, scan=scan) == []


def test_a_pod_is_in_excess_until_enough_others_are_leaving():
    pods = [placed(name, name) for name in ("a1", "a2", "a3", "b1")]
    world = World([cap(1, topologyKey=ZONE)], zones("a1", "a2", "a3", "b1"), pods)

    def in_excess(*gone):
        rule = world.engine.rules[0]
        return [pod.name for pod in pods if is_in_excess(world.engine, rule, pod, gone)]

    assert in_excess() == ["a1", "a2", "a3"]
    world.add(replace(pods[0], terminating=True))
    assert in_excess() == ["a2", "a3"]
    assert in_excess("a2") == []


def test_an_excess_too_large_for_a_step_is_marked_as_incomplete():
    world = World([cap(1)], zones("a"), [placed(f"p{age}", "a", age) for age in range(9)])

    [partial], [whole] = scanned(world, Budget(0, 3)).breaches, scanned(world, UNLIMITED).breaches

    assert ([pod.name for pod in partial.excess], partial.complete) == (["p0", "p1", "p2"], False)
    assert (len(whole.excess), whole.complete) == (8, True)


def test_only_what_has_changed_is_judged_again(monkeypatch):
    world = World([cap(1), FIT], zones("a", "b"), [placed("x", "a"), placed("y", "b")])
    scan, other = scanned(world), BreachScan(world.engine, world.engine.rules[1])
    scanned(world, scan=other)
    assert not scan.is_outdated
    assert not other.is_outdated

    asked, plugin = set(), world.engine.rules[0].host.plugin
    monkeypatch.setattr(plugin, "filter", lambda pod, node: asked.add(node.name))
    world.add(placed("z", "b"))
    assert scan.is_outdated
    scanned(world, scan=scan)
    assert asked == {"b"}


def test_a_breach_that_the_clock_ends_has_no_excess():
    rule = {"name": "start", "plugin": "StartupThrottle", "args": {"max": 1}}
    world = World([rule], zones("a"), [placed("x", "a"), placed("y", "a", 1)])
    scan = scanned(world)
    assert found(world, scan=scan) == [(["x", "y"], [])]

    world.now += 301

    assert scan.is_outdated
    assert found(world, scan=scan) == []


@pytest.mark.parametrize("seed", range(20))
def test_the_cluster_may_change_at_any_step(seed):
    rng, names = random.Random(seed), ["a1", "a2", "b1"]
    rule = rng.choice([cap(2, topologyKey=ZONE), FIT])
    world, known = World([rule], zones(*names)), {node.name: node for node in zones(*names)}
    scan = scanned(world)

    def change():
        name, node = f"p{rng.randrange(20)}", rng.choice(names)
        if rng.random() < 0.1:
            old, new = known.pop(node, None), make_node(node, zone=rng.choice("ab"), cpu=4)
            world.cache.on_node(old, None if old else known.setdefault(node, new))
        elif name in world.cache.placed:
            world.cache.on_pod(world.cache.placed[name], None)
        else:
            world.add(placed(name, node, rng.random(), requests={"cpu": rng.randint(1, 3)}))

    for _ in range(20):
        change()
        for _ in scan.update():
            if rng.random() < 0.2:
                change()

    assert found(world, scan=scan) == found(world, UNLIMITED)


class ReadsVolumes(Plugin):
    def filter(self, pod, node):
        return "has volumes" if pod.spec.volumes else None


async def test_the_watch_follows_edits_and_pods():
    pods = [placed("x", "a"), placed("y", "a", 1)]
    clock = VirtualClock()
    world = World([cap(2)], zones("a"), pods, clock=clock)
    watch = BreachWatch(world.engine, clock)
    task = asyncio.create_task(watch.run(lambda: True))

    async def excess_under(*rules):
        world.engine.apply(make_policy(rules))
        await clock.advance(30)
        return [pod for each in watch.of(world.engine.rules[0]) for pod in each.excess]

    assert await excess_under(cap(2)) == []
    assert await excess_under(cap(1)) == pods[:1]
    assert await excess_under(cap(1) | {"mode": "audit"}) == []
    assert await excess_under(cap(1)) == pods[:1]
    world.cache.on_pod(pods[1], None)
    assert await excess_under(cap(1)) == []
    assert task.cancel()


async def test_a_plugin_that_cannot_judge_placed_pods_says_so_and_raises_no_alarm():
    clock, rule = VirtualClock(), {"name": "volumes", "plugin": "ReadsVolumes"}
    world = World([rule], zones("a"), [placed("x", "a")], [ReadsVolumes], clock=clock)
    watch = BreachWatch(world.engine, clock)
    task = asyncio.create_task(watch.run(lambda: True))
    await clock.advance(2)

    report = watch.report(world.engine.rules[0])
    assert (report.pods, report.unjudged) == (0, 1)
    assert "spec.volumes only if keeps() names it" in report.error
    assert watch.of(world.engine.rules[0]) == []
    assert metrics.PLUGIN_ERRORS.labels("volumes", "ReadsVolumes")._value.get() == 0
    assert task.cancel()


class Specs:
    """Stands for the API server, which has lost the pod `gone`."""

    def __init__(self):
        self.requests, self._specs = [], {}

    def known(self, pod):
        return replace(pod, spec=self._specs[pod.uid]) if pod.uid in self._specs else None

    async def fetch(self, pod):
        self.requests.append(pod.name)
        if pod.name != "gone":
            volumes = [{"name": "v", "emptyDir": {}}] if pod.name == "mounts" else []
            self._specs[pod.uid] = make_pod(pod.name, volumes=volumes).spec
        return self.known(pod)


async def test_the_spec_that_a_plugin_reads_is_fetched_once():
    clock, specs, rule = VirtualClock(), Specs(), {"name": "volumes", "plugin": "ReadsVolumes"}
    pods = [placed(name, "a") for name in ("gone", "mounts", "plain")]
    world = World([rule], zones("a"), pods, [ReadsVolumes], clock=clock)
    watch, [rule] = BreachWatch(world.engine, clock, specs), world.engine.rules
    task = asyncio.create_task(watch.run(lambda: True))
    await clock.advance(30)

    [breach] = watch.of(rule)
    assert [pod.name for pod in breach.excess] == ["mounts"]
    assert is_in_excess(world.engine, rule, breach.excess[0])
    assert (specs.requests, watch.report(rule).unjudged) == (["gone", "mounts", "plain"], 1)
    assert task.cancel()


def test_a_limit_on_a_group_that_is_lowered_is_one_breach_across_nodes(monkeypatch):
    monkeypatch.setattr(GPUShare, "filter_placed", Plugin.filter_placed)  # so its quotas count
    cluster = cluster_with(gpu_node("a", 1), gpu_node("b", 1), quota("q", mem=12000))
    for index, name in enumerate("aabb"):
        assert cluster.bind(gpu_pod(f"p{index}", mem=3000), name) is None
        cluster.advance(1)
    scan = BreachScan(cluster._engine, cluster._engine.rules[0])
    list(scan.update())
    assert scan.breaches == []

    cluster.apply(quota("q", mem=3000))
    list(scan.update())

    assert [[pod.name for pod in each.excess] for each in scan.breaches] == [["p3", "p2", "p1"]]
    newest = scan.breaches[0].excess[0]
    assert is_in_excess(cluster._engine, cluster._engine.rules[0], newest)
    cluster.set_stale(cluster.plugin.quotas)
    assert not is_in_excess(cluster._engine, cluster._engine.rules[0], newest)
