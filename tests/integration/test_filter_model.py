"""The model of kube-scheduler's filters, held against the real one on a random cluster.

An extender that refuses every node sees all that pass the built-in filters, and nothing is placed.
"""

import json
import random
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from extender._model import claims
from extender._model.filters import HOSTNAME, REQUIRED, Answer
from extender._model.metadata import decode_metadata
from extender._model.node import decode_node
from extender._model.pod import decode_pod
from extender.sandbox import node, pod, wait_until
from tests.support.model import World
from tests.support.volumes import ZONE, claim, mounting, volume

APPS, NAMESPACES = "abcdef", ("default", "default", "neighbour", "stranger")
BETA_ZONE, CARD, DRIVER = "failure-domain.beta.kubernetes.io/zone", "example.com/card", "disks.test"
NODES = [f"n{n}" for n in range(24)]
RESIDENTS, PROBES, CLAIMS = 70, 150, 24


class Dice(random.Random):
    def sometimes(self, chance, value):
        return value if self.random() < chance else type(value)()

    def some(self, options, most=2):
        return self.sample(options, self.randint(1, most))

    def node(self, name):
        labels = {"pool": self.choice(["main", "main", "spot"]), "rack": self.choice("1234")}
        labels |= self.sometimes(0.7, {"generation": self.choice(["1", "02", "3", "1_0", "new"])})
        labels |= self.sometimes(0.1, {HOSTNAME: f"{name}.internal"})
        labels |= self.sometimes(0.2, {BETA_ZONE: self.choice("xy")})
        effect = self.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])
        return node(
            name,
            cpu=self.choice([2, 4, 8]),
            memory=self.choice(["4Gi", "16Gi"]),
            pods=self.choice([4, 110, 110, 110]),
            resources=self.sometimes(0.4, {CARD: 2, "ephemeral-storage": "10Gi"}),
            zone=self.choice([*"xxyyzzw", None]),
            labels=labels,
            taints=self.sometimes(
                0.3, [{"key": "k", "value": self.choice("uv"), "effect": effect}]
            ),
            unschedulable=self.random() < 0.1,
        )

    def pod(self, name, **spec):
        labels = {"app": self.choice(APPS)} | self.sometimes(0.8, {"revision": self.choice("12")})
        requests = self.sometimes(0.8, {"cpu": self.choice(["0", "250m", "500m", "1", "2"])})
        requests |= self.sometimes(0.4, {"memory": self.choice(["1Gi", "3Gi"])})
        requests |= self.sometimes(0.05, {"ephemeral-storage": "6Gi"})
        cards = self.sometimes(0.1, {CARD: 1})
        namespace = "default" if "volumes" in spec else self.choice(NAMESPACES)
        made = pod(
            name, namespace=namespace, labels=labels, requests=requests, limits=cards, **spec
        )
        made["spec"]["containers"][0]["ports"] = self.sometimes(0.25, [self.port()])
        first = {"name": "first", "image": "i", "resources": {"requests": {"cpu": "1"}}}
        first |= self.sometimes(0.5, {"restartPolicy": "Always"})
        first |= self.sometimes(0.4, {"ports": [self.port()]})
        made["spec"]["initContainers"] = self.sometimes(0.15, [first])
        return made

    def resident(self, name, claim_name):
        repels = self.sometimes(0.2, {"podAntiAffinity": {REQUIRED: [self.pod_term()]}})
        volumes = {"volumes": mounting(claim_name)} if claim_name else {}
        return self.pod(name, node=self.choice(NODES), affinity=repels, **volumes)

    def probe(self, name):
        affinity = {}
        for kind in "podAffinity", "podAntiAffinity":
            terms = [self.pod_term() for _ in range(self.choice([1, 1, 2]))]
            affinity |= self.sometimes(0.2, {kind: {REQUIRED: terms}})
        terms = {"nodeSelectorTerms": [self.node_term() for _ in range(self.choice([1, 2]))]}
        affinity |= self.sometimes(0.25, {"nodeAffinity": {REQUIRED: terms}})
        spread = [self.constraint(key) for key in self.some([ZONE, HOSTNAME, "rack"])]
        return self.pod(
            name,
            affinity=affinity,
            nodeSelector=self.sometimes(0.15, {"pool": "main"}),
            tolerations=self.sometimes(0.5, [self.toleration()]),
            topologySpreadConstraints=self.sometimes(0.4, spread),
            **self.sometimes(0.2, {"volumes": mounting(f"c{self.randrange(CLAIMS)}")}),
        )

    def port(self):
        address = self.choice(["", "", "0.0.0.0", "10.0.0.1", "10.0.0.2"])
        protocol = self.choice(["TCP", "TCP", "UDP"])
        return {"containerPort": 80, "hostPort": 80, "hostIP": address, "protocol": protocol}

    def toleration(self):
        return self.choice(
            [
                {"operator": "Exists"},
                {"operator": "Exists", "effect": "NoSchedule"},
                {"key": "k", "operator": "Exists"},
                {"key": "k", "value": "u"},
                {"key": "k", "value": "v", "effect": "NoExecute"},
                {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
            ]
        )

    def node_term(self):
        expressions = [
            expression(ZONE, self.choice(["In", "NotIn"]), *self.some("xyz")),
            expression("generation", self.choice(["Exists", "DoesNotExist"])),
            expression("generation", self.choice(["Gt", "Lt"]), "2"),
        ]
        name = expression("metadata.name", self.choice(["In", "NotIn"]), self.choice(NODES))
        return self.sometimes(0.8, {"matchExpressions": self.some(expressions)}) | self.sometimes(
            0.3, {"matchFields": [name]}
        )

    def selector(self):
        app = self.choice(APPS)
        usual = [
            {"matchLabels": {"app": app}},
            {"matchLabels": {"app": app, "revision": "1"}},
            {"matchExpressions": [expression("app", "In", app, self.choice(APPS))]},
        ]
        unusual = [
            {"matchExpressions": [expression("app", "NotIn", *self.sample(APPS, 4))]},
            {"matchExpressions": [expression("revision", "DoesNotExist")]},
            {"matchLabels": {"app": "absent"}},
            {},
            None,
        ]
        return self.choice(usual * 4 + unusual)

    def pod_term(self):
        key = self.choice([ZONE, HOSTNAME, HOSTNAME, "rack", "generation"])
        term = {"topologyKey": key, "labelSelector": self.selector()}
        term |= self.sometimes(0.2, {"namespaces": self.some(["neighbour", "default"])})
        scope = self.choice([{}, {"matchLabels": {"team": "red"}}])
        return term | self.sometimes(0.3, {"namespaceSelector": scope}) | self.label_keys(term)

    def constraint(self, key):
        made = {"topologyKey": key, "labelSelector": self.selector()}
        made["maxSkew"] = self.choice([1, 1, 2])
        made["whenUnsatisfiable"] = self.choice(["DoNotSchedule"] * 5 + ["ScheduleAnyway"])
        if made["whenUnsatisfiable"] == "DoNotSchedule":
            made |= self.sometimes(0.2, {"minDomains": self.choice([3, 5])})
        made |= self.sometimes(0.3, {"nodeTaintsPolicy": "Honor"})
        return made | self.sometimes(0.3, {"nodeAffinityPolicy": "Ignore"}) | self.label_keys(made)

    def label_keys(self, term):
        free = term["labelSelector"] is not None and "revision" not in str(term["labelSelector"])
        return self.sometimes(0.3 * free, {"matchLabelKeys": ["revision"]})

    def storage(self, name):
        """A bound claim and its volume."""
        key, value = self.choice([(ZONE, self.choice("xyz")), (HOSTNAME, self.choice(NODES))])
        made = volume(name, key, value, claimRef={"namespace": "default", "name": name})
        if key == ZONE:
            del made["spec"]["local"]
            made["spec"]["csi"] = {"driver": DRIVER, "volumeHandle": name}
            if self.random() < 0.5:
                del made["spec"]["nodeAffinity"]
                made["metadata"]["labels"] = {self.choice([ZONE, BETA_ZONE]): f"{value}__w"}
        bound = claim(name, "static", **{"pv.kubernetes.io/bind-completed": "yes"})
        bound["spec"]["volumeName"] = name
        if name == "c0":
            bound["spec"]["accessModes"] = ["ReadWriteOncePod"]
        return made, bound


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


@contextmanager
def recorder():
    """An extender's URL, and by pod the nodes that it was offered."""
    offers = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            args = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            offers.setdefault(args["Pod"]["metadata"]["name"], set(args["NodeNames"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", offers
        server.shutdown()


def decoded(api, kind, decode, **selectors):
    found = (decode(json.dumps(each).encode()) for each in api.list(kind, **selectors))
    return {each.key: each for each in found}


def populate(api, dice):
    """Fills the cluster, and returns our picture of it."""
    for name, team in ("neighbour", "red"), ("stranger", "blue"):
        api.create({"kind": "Namespace", "metadata": {"name": name, "labels": {"team": team}}})
    api.create_all([dice.node(name) for name in NODES])
    for name in NODES:
        count = dice.choice([1, 8, 8])
        driver = {"name": DRIVER, "nodeID": name, "allocatable": {"count": count}}
        api.create({"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [driver]}})
    api.create_all([each for n in range(CLAIMS) for each in dice.storage(f"c{n}")])
    residents = [dice.resident(f"r{n}", f"c{n}" if n < 16 else "") for n in range(RESIDENTS)]
    api.create_all(residents)
    for each in dice.sample(residents, 8):  # these stay Terminating
        api.delete(
            "Pod", each["metadata"]["name"], each["metadata"]["namespace"], grace_seconds=900
        )

    nodes, pods = decoded(api, "Node", decode_node), decoded(api, "Pod", decode_pod)
    world = World(nodes=nodes.values(), pods=pods.values())
    world.cache.namespaces.update(decoded(api, "Namespace", decode_metadata))
    bound = decoded(api, "PersistentVolumeClaim", claims.decode_volume_claim)
    volumes = decoded(api, "PersistentVolume", claims.decode_volume)
    world.engine.volume_terms = lambda pod: claims.bound_terms(pod, bound, volumes)
    drivers = decoded(api, "CSINode", claims.decode_csi_node)
    world.engine.attach_limit = lambda name: drivers[name].attach_limit
    return world


def tried(api, manifests):
    """The pods, once kube-scheduler has tried each. They are deleted, so that none is retried."""

    def all_tried():
        pods = decoded(api, "Pod", decode_pod, fields="spec.nodeName=").values()
        return all(each.scheduling_message for each in pods) and list(pods)

    for each in manifests:
        each["metadata"]["labels"]["probe"] = "yes"
    api.create_all(manifests)
    pods = wait_until(all_tried, timeout=120, interval=0.5)
    for namespace in set(NAMESPACES):
        api.delete_all("Pod", namespace, labels="probe")
    return pods


@pytest.fixture
def csi_nodes(api):
    yield
    api.delete_all("CSINode")


def test_a_yes_is_never_refused_and_a_no_is_never_offered(sandbox, api, csi_nodes):
    dice = Dice(1)
    world = populate(api, dice)
    answers, objections, ordinary, doubted = Counter(), set(), set(), set()

    def compare(probe, offered):
        filters = world.engine.filters(probe)
        if not probe.spec.claims:
            ordinary.add(probe.uid)
        for each in world.cache.nodes.values():
            answer, objection = filters.answer(each), filters.objection(each)
            wrong = Answer.NO if each.name in offered else Answer.YES
            assert answer is not wrong, (objection, probe, each.name, each.labels, each.taints)
            answers[answer] += 1
            objections.add(objection)
            if answer is Answer.UNKNOWN:
                doubted.add(probe.uid)

    with recorder() as (url, offers):
        sandbox.start_scheduler(url, config={"percentageOfNodesToScore": 100})
        for probe in tried(api, [dice.probe(f"p{n}") for n in range(PROBES)]):
            compare(probe, offers.get(probe.name, ()))

        gone = dice.sample(
            sorted(world.cache.placed.values(), key=lambda p: p.name), RESIDENTS // 2
        )
        for each in gone:
            api.delete("Pod", each.name, each.namespace)
        probes = tried(api, [dice.probe(f"q{n}") for n in range(PROBES)])
        with world.engine.what_if(without=[each.uid for each in gone]):
            for probe in probes:
                compare(probe, offers.get(probe.name, ()))

    assert answers.total() == 2 * PROBES * len(NODES)
    assert min(answers[Answer.YES], answers[Answer.NO]) > 1000
    assert answers[Answer.UNKNOWN] < 0.05 * answers.total()
    assert len(doubted & ordinary) <= 0.05 * len(ordinary)
    assert len(objections) >= 13  # so each kind of filter has had its say
