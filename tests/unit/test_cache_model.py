"""Whatever happens, in whatever order, the cache is what a rebuild from scratch would give, and
the remembered verdicts are those of the plain evaluation."""

import itertools

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from msgspec.structs import replace

from extender import Plugin
from extender._engine.engine import Admitted
from extender._informer.informer import Informer
from extender._informer.source import WatchEvent
from tests.support.model import NOW, World, make_metadata, make_node, make_pod, make_policy

ZONE = "topology.kubernetes.io/zone"
NODES = ["a", "b", "c"]


class Picky(Plugin):
    """Has no shape, and raises in each kind of hook."""

    def node_added(self, node):
        if node.labels.get("pool") == "broken":
            raise ValueError("a broken node")

    def pod_added(self, pod, node):
        if pod.labels.get("group") == "poison":
            raise ValueError("a poisoned pod")

    def filter(self, pod, node):
        return "crowded" if len(node.pods) > 3 else None


RULES = [
    {"plugin": "GroupCap", "args": {"max": 2, "topologyKey": ZONE, "groupBy": ["group"]}},
    {
        "plugin": "GroupCap",
        "match": {"namespaceSelector": {"matchLabels": {"tier": "gold"}}},
        "args": {"max": 1, "countTerminating": False},
    },
    {"plugin": "StartupThrottle", "maxWait": "50s", "args": {"max": 1, "maxStartupTime": "100s"}},
    {
        "plugin": "LimitsOvercommit",
        "match": {"nodeSelector": {"matchLabels": {"pool": "x"}}},
        "args": {"ratios": {"cpu": 1.5}, "missingLimit": "node"},
    },
    {"plugin": "LimitsOvercommit", "mode": "prefer", "weight": 3, "args": {"ratios": {"cpu": 1}}},
    {"plugin": "ResourceFit", "args": {"headroom": {"cpu": "25%"}}},
    {"plugin": "GroupCap", "mode": "audit", "args": {"max": 1}},
    {"plugin": "Picky"},
]
RULES = [{"name": f"r{index}", **each} for index, each in enumerate(RULES)]

PROBES = [
    make_pod("small", labels={"group": "g"}, requests={"cpu": "100m"}, limits={"cpu": "1"}),
    make_pod("large", {"created": NOW - 999}, namespace="shop", requests={"cpu": "2"}),
    make_pod("tolerant", labels={"group": "g"}, tolerations=[{"operator": "Exists"}]),
]

nodes = st.builds(
    make_node,
    st.sampled_from(NODES),
    cpu=st.sampled_from([2, 4]),
    zone=st.sampled_from(["east", "east", "west", None]),
    labels=st.sampled_from([{}, {"pool": "x"}, {"pool": "x"}, {"pool": "broken"}]),
    unschedulable=st.sampled_from([False, False, True]),
)
pods = st.builds(
    make_pod,
    st.sampled_from("pqrstu"),
    namespace=st.sampled_from(["default", "shop"]),
    node=st.sampled_from([None, None, *NODES]),
    labels=st.sampled_from([{"group": g} for g in ("g", "g", "g", "h", "poison")]),
    requests=st.sampled_from([{}, {"cpu": "1"}]),
    limits=st.sampled_from([{}, {"cpu": "2"}]),
)
edits = st.sampled_from(
    [{"ready": True}, {"terminating": True}, {"finished": True}, {"decode_error": "bad"}, {}]
)
picks = st.integers(0, 11)


class Direct:
    """Stands in for a registration's queue, so that no event loop is needed."""

    def __init__(self, handler):
        self.handler = handler

    def deliver(self, changes):
        for old, new in changes:
            self.handler(old, new)

    deliver_list = deliver


class Stream:
    """One resource: the API server's truth, and a watch that lags behind it."""

    def __init__(self, handler):
        self.truth, self.backlog, self.versions = {}, [], itertools.count(1)
        self.informer = Informer("objects", source=None, max_staleness=30)
        self.informer.registrations.append(Direct(handler))

    def write(self, item, new=False):
        version = str(next(self.versions))
        uid = version if new or item.key not in self.truth else self.truth[item.key].uid
        item = self.truth[item.key] = replace(item, uid=uid, resource_version=version)
        self.backlog.append(WatchEvent(version, item.key, item))

    def delete(self, item):
        del self.truth[item.key]
        self.backlog.append(WatchEvent("", item.key))

    def pick(self, index):
        return list(self.truth.values())[index % len(self.truth)]

    def deliver(self, count):
        for event in self.backlog[:count]:
            self.informer._apply(event)
        del self.backlog[:count]

    def relist(self):
        self.backlog.clear()
        self.informer._replace(dict(self.truth), "")


def snapshot(world):
    cache = world.cache
    return {
        "nodes": {
            name: ({pod.uid: pod for pod in node.pods}, dict(node.requests), dict(node.limits))
            for name, node in cache.nodes.items()
        },
        "rejected": world.engine.rejected_nodes,
        "orphans": set(cache.orphans),
        "pending": cache.pending,
        "names with pods": set(cache.registry.residents),
        "verdicts": [
            (name, world.engine.check(probe, name), node and world.engine.score(probe, node))
            for probe in PROBES
            for name in NODES
            for node in [cache.nodes.get(name)]
        ],
        "figures": {
            (rule.name, name): rule.host.figures(PROBES[0], node)
            for rule in world.engine.rules
            for name, node in cache.nodes.items()
            if rule.host.governs(node)
        },
    }


class Cluster(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rules_in_force = RULES
        self.world = World(RULES, plugins=[Picky])
        cache = self.world.cache
        self.nodes, self.pods = Stream(cache.on_node), Stream(cache.on_pod)
        self.namespaces = Stream(cache.on_namespace)
        self.streams = self.nodes, self.pods, self.namespaces
        self.in_flight = []
        self.expected_reservations = {}
        self.pods.informer.registrations.append(Direct(self.end_expected_reservation))
        for name in NODES:
            self.nodes.write(make_node(name, zone="east", labels={"pool": "x"}))
        self.nodes.deliver(2)

    def end_expected_reservation(self, old, new):
        if new is None or new.node_name or new.finished:
            self.expected_reservations.pop((new or old).uid, None)

    @rule(node=nodes, new=st.booleans(), seen=st.booleans())
    def write_node(self, node, new, seen):
        self.nodes.write(node, new)
        self.nodes.deliver(99 * seen)

    @precondition(lambda self: self.nodes.truth)
    @rule(index=picks)
    def delete_node(self, index):
        self.nodes.delete(self.nodes.pick(index))

    @rule(pod=pods, seen=st.booleans())
    def create_pod(self, pod, seen):
        self.pods.write(replace(pod, created=self.world.now), new=True)
        self.pods.deliver(99 * seen)

    @precondition(lambda self: self.pods.truth)
    @rule(index=picks, edit=edits)
    def update_pod(self, index, edit):
        self.pods.write(replace(self.pods.pick(index), **{"decode_error": ""} | edit))

    @precondition(lambda self: self.pods.truth)
    @rule(index=picks)
    def delete_pod(self, index):
        self.pods.delete(self.pods.pick(index))

    @rule(name=st.sampled_from(["default", "shop"]), tier=st.sampled_from(["gold", "tin"]))
    def label_namespace(self, name, tier):
        self.namespaces.write(make_metadata(name, labels={"tier": tier}))
        self.namespaces.deliver(1)

    @rule(stream=st.integers(0, 1), count=st.integers(1, 4))
    def deliver(self, stream, count):
        self.streams[stream].deliver(count)

    @rule(stream=st.integers(0, 2))
    def relist(self, stream):
        self.streams[stream].relist()

    @rule(seconds=st.sampled_from([20, 60]))
    def wait(self, seconds):
        self.world.now += seconds

    @rule(rules=st.lists(st.sampled_from(RULES), unique_by=lambda each: each["name"], max_size=4))
    def change_policy(self, rules):
        self.rules_in_force = rules
        self.world.engine.apply(make_policy(rules, [Picky]))

    @rule(pod=pods, node=st.sampled_from(NODES), seen=st.booleans())
    def reserve(self, pod, node, seen):
        self.create_pod(replace(pod, node_name=""), seen)
        pod = self.pods.truth[pod.key]
        if isinstance(admitted := self.world.engine.admit(pod, node), Admitted):
            self.in_flight.append(admitted.reservation)
            self.expected_reservations[pod.uid] = admitted.reservation.pod

    @precondition(lambda self: self.in_flight)
    @rule(index=picks, stored=st.booleans())
    def finish_bind(self, index, stored):
        reservation = self.in_flight.pop(index % len(self.in_flight))
        pod, current = reservation.pod, self.pods.truth.get(reservation.pod.key)
        if stored and current and current.resource_version == pod.resource_version:
            self.pods.write(pod)
        else:
            self.world.cache.release(reservation)
            self.expected_reservations.pop(pod.uid, None)

    @precondition(lambda self: self.world.cache.placed)
    @rule(node=st.sampled_from(NODES))
    def ask_what_if(self, node):
        engine = self.world.engine
        trial = filter(None, [engine.assume(PROBES[1], node)])
        new = make_node("new", zone="east")
        with engine.what_if(without=list(engine.cache.placed)[:2], pods=trial, nodes=[new]):
            engine.filter(PROBES[0], [*NODES, "new"])

    @invariant()
    def equals_a_rebuild(self):
        nodes, pods, namespaces = (each.informer.store.values() for each in self.streams)
        rebuilt = World(self.rules_in_force, nodes, pods, [Picky], start=False)
        rebuilt.now = self.world.now
        for namespace in namespaces:
            rebuilt.cache.on_namespace(None, namespace)
        for pod in self.expected_reservations.values():
            rebuilt.cache.reserve(pod)
        list(rebuilt.cache.start())
        assert snapshot(self.world) == snapshot(rebuilt)

    @invariant()
    def counts_each_pod_once_or_parks_it(self):
        cache = self.world.cache
        seen = self.pods.informer.store.values()
        bound = {pod.uid: pod.node_name for pod in seen if pod.node_name and not pod.finished}
        placed = bound | {uid: pod.node_name for uid, pod in self.expected_reservations.items()}
        counted = [(pod.uid, name) for name, node in cache.nodes.items() for pod in node.pods]
        assert sorted(counted) == sorted(each for each in placed.items() if each[1] in cache.nodes)
        assert set(cache.orphans) == {uid for uid, name in bound.items() if name not in cache.nodes}

    @invariant()
    def remembered_verdicts_equal_fresh_ones(self):
        engine, cache = self.world.engine, self.world.cache
        # Offers differ from call to call, so some verdicts are left to grow old.
        # A long one takes the other way through the memo.
        names = [*NODES, "unknown"][len(self.pods.backlog) % 3 :] * (1, 9)[len(cache.placed) % 2]
        for probe in PROBES:
            filtered = engine.filter(probe, names)
            reasons = {name: why for why, refused in filtered.refused.items() for name in refused}
            fresh = {name: engine.check(probe, name) for name in names}
            assert {name: reasons.get(name) for name in names} == fresh
            assert list(filtered.feasible) == [name for name in names if not fresh[name]]
            assert engine.scores(probe, names) == [
                engine.score(probe, cache.nodes[n]) if n in cache.nodes else 0 for n in names
            ]


Cluster.TestCase.settings = settings(
    max_examples=40, stateful_step_count=40, derandomize=True, deadline=None, database=None
)


def test_any_order_of_events_gives_the_cache_and_verdicts_of_a_rebuild():
    Cluster.TestCase().runTest()
