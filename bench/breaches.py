"""The search for broken rules on 1,000 nodes and 30,000 pods, beside counting those pods once."""

import gc
import json
import time
from collections import defaultdict

from msgspec.structs import replace

from bench import figures, workload
from extender._engine.breaches import BreachScan
from extender._engine.engine import Engine
from extender._framework.policy import parse_policy
from extender._framework.registry import load_plugins
from extender._model.node import decode_node
from extender._model.pod import decode_pod
from extender._plan.scheduling_rule import policy_of
from extender._plugins import BUILT_IN

NODES, PODS = 1000, 30_000
RULES = {
    "A cap that holds": ("GroupCap", {"max": 30}),
    "A cap that every node breaks": ("GroupCap", {"max": 29}),
    "A cap that every zone breaks": ("GroupCap", {"max": 10, "topologyKey": workload.ZONE}),
    "Headroom that most nodes lack": ("ResourceFit", {"headroom": {"cpu": "70%"}}),
}


def run(rounds):
    engine, registry, results = _cluster(), load_plugins(BUILT_IN), defaultdict(list)
    for name in figures.in_turns(RULES, rounds):
        plugin, args = RULES[name]
        policy = parse_policy(policy_of([{"name": "r", "plugin": plugin, "args": args}]), registry)
        engine.apply(())
        started = time.thread_time()
        engine.apply(policy)
        counting = time.thread_time() - started
        steps = list(_timed(BreachScan(engine, engine.rules[0]).update()))
        results[name].append((1000 * max(steps), sum(steps), counting))
    figures.table("Breaches", "", "Longest step, ms", "CPU seconds", "Times applying the rule")
    for name, samples in results.items():
        longest, total, counting = zip(*samples, strict=True)
        cells = figures.spread(longest, 1), figures.spread(total, 1), figures.ratio(total, counting)
        figures.row(name, *cells)


def _cluster():
    engine = Engine(time.time)
    for index in range(NODES):
        engine.cache.on_node(None, decode_node(json.dumps(workload.worker(index)).encode()))
    manifests = (workload.replica("template", shape) for shape in range(workload.SHAPES))
    shapes = [decode_pod(json.dumps(each).encode()) for each in manifests]
    for n in range(PODS):
        place = {"node_name": workload.node_name(n % NODES), "created": n}
        engine.cache.on_pod(None, replace(shapes[n % 47], name=f"p{n}", uid=f"p{n}", **place))
    list(engine.cache.start())
    gc.freeze()  # as the extender does
    return engine


def _timed(steps):
    started = time.thread_time()
    for _ in steps:
        yield time.thread_time() - started
        started = time.thread_time()
    yield time.thread_time() - started
