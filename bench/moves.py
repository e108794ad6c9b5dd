"""For how long the planning of moves holds the event loop, on 1,000 nodes with 30,000 pods."""

import gc
import random
import time

from msgspec.structs import replace

from bench import figures, workload
from extender._engine.allowances import Allowances
from extender._engine.breaches import BreachScan
from extender._engine.steps import finish
from extender._model.pod import Owner
from extender._scheduling.room.moves.census import Census
from extender._scheduling.room.moves.movable import Movable
from extender._scheduling.room.moves.repair_search import find_repair
from extender._scheduling.room.moves.room_search import RoomSearch
from tests.support.model import World, make_node, make_pod

NODES, PODS_PER_NODE, WORKLOADS = 1000, 30, 3000
ZONES = {"max": 1000, "topologyKey": workload.ZONE, "groupBy": ["app"]}
RULES = [
    {"name": "fit", "plugin": "ResourceFit", "move": True},
    {"name": "zones", "plugin": "GroupCap", "args": ZONES},
    {"name": "apart", "plugin": "GroupCap", "args": {"max": 1, "groupBy": ["app"]}, "repair": True},
]


def run(rounds):
    world, specs = _cluster()
    cases = {
        "A pod of 8 CPUs": lambda movable: _room(world, 8, movable),
        "A pod that no eight moves would help": lambda movable: _room(world, 24, movable),
        "The next move of a repair": lambda movable: _repair(world, movable),
    }
    figures.table("Planning", "For", "Moves", "Longest step, ms", "All steps, s")
    for name, search in cases.items():
        results = [_timed(_planning(world, specs, search)) for _ in range(rounds)]
        proposal, longest, total = zip(*results, strict=True)
        moves = len(proposal[0].routes) if proposal[0] else "none"
        figures.row(name, moves, figures.spread(longest, 0), figures.spread(total))


def _cluster():
    """Each node has about 30 of its 32 CPUs taken, by pods of Deployments with ten replicas."""
    dice, specs, pods = random.Random(1), {}, []
    for n in range(WORKLOADS):
        owner = Owner("ReplicaSet", f"app-{n}", f"uid-{n}")
        options = {"labels": {"app": f"app-{n}"}, "requests": {"cpu": f"{dice.randint(4, 16)}00m"}}
        specs[owner] = make_pod("template", {"owner": owner, "ready": True}, **options)
    replicas = [each for each in specs.values() for _ in range(NODES * PODS_PER_NODE // WORKLOADS)]
    dice.shuffle(replicas)
    for index, template in enumerate(replicas):
        name, node = f"pod-{index}", workload.node_name(index % NODES)
        pods.append(replace(template, name=name, uid=name, node_name=node))
    nodes = [make_node(workload.node_name(n), cpu=32, zone=f"z{n % 3}") for n in range(NODES)]
    world = World(RULES, nodes, pods)
    gc.freeze()  # as the extender does once it has listed the cluster
    return world, specs


def _planning(world, specs, search):
    yield from (census := Census()).take(world.cache)
    movable = Movable(
        engine=world.engine,
        census=census,
        schedulers={each.scheduler_name for each in specs.values()},
        allowances=Allowances(world.engine, [], []),
        with_spec=lambda pod: pod,
        resting={},
    )
    return (yield from search(movable))


def _room(world, cpus, movable):
    large = make_pod("large", labels={"app": "large"}, requests={"cpu": cpus})
    return RoomSearch(world.engine, large, world.engine.rules[:1], movable).run()


def _repair(world, movable):
    rule = world.engine.rules[2]
    yield from (scan := BreachScan(world.engine, rule)).update()
    return (yield from find_repair(world.engine, rule, scan.breaches, movable))


def _timed(steps):
    """The result, the longest step in ms, and the seconds of them all. It counts CPU time."""
    durations = []

    def timing():
        while True:
            started = time.process_time()
            try:
                next(steps)
            except StopIteration as finished:
                return finished.value
            finally:
                durations.append(time.process_time() - started)
            yield

    return finish(timing()), 1000 * max(durations), sum(durations)
