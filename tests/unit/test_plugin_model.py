"""What a plugin sees: complete, read-only and typed."""

import operator
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

import extender
from extender import Args, Owner, Plugin, Taint, Toleration, WatchFeed, parse_quantity
from extender.testing import Cluster, PolicyError, node, pod

ROOT = Path(__file__).parents[2]


@pytest.fixture
def seen():
    """A node with one pod, as plugins get them."""
    web = pod(
        "web-0",
        node="a",
        labels={"app": "web"},
        annotations={"team": "shop", "kubectl.kubernetes.io/last-applied-configuration": "{}"},
        requests={"cpu": "250m"},
        limits={"memory": "1Ki"},
        priority=7,
        tolerations=[{"key": "gpu", "operator": "Exists"}],
        initContainers=[{"name": "setup", "image": "busybox"}],
    )
    owner = {"kind": "StatefulSet", "name": "web", "uid": "u", "controller": True}
    web["metadata"]["ownerReferences"] = [owner]
    cluster = Cluster()
    cluster.apply(node("a", cpu=4, zone="z", taints=[{"key": "gpu", "effect": "NoSchedule"}]), web)
    return cluster.nodes["a"]


def test_a_plugin_sees_what_rules_are_made_of(seen):
    [web] = seen.pods
    assert (web.labels, web.annotations) == ({"app": "web"}, {"team": "shop"})
    assert (web.owner, web.priority) == (Owner("StatefulSet", "web", "u"), 7)
    assert (web.requests, web.limits) == ({"cpu": 250, "memory": 1024}, {"memory": 1024})
    assert web.tolerations == (Toleration(key="gpu", operator="Exists"),)
    assert web.images == ("busybox", "registry.k8s.io/pause:3.10")
    assert seen.labels["topology.kubernetes.io/zone"] == "z"
    assert seen.taints == (Taint(key="gpu", effect="NoSchedule"),)
    assert (seen.allocatable["cpu"], seen.requests["cpu"]) == (4000, 250)
    assert web.requests["example.com/gpu"] == seen.requests["example.com/gpu"] == 0
    assert parse_quantity("1.5Ki") == Decimal(1536)


def test_nothing_that_a_plugin_sees_can_be_changed(seen):
    [web] = seen.pods
    for struct in seen, web, web.owner, *web.tolerations, *seen.taints:
        for field in struct.__struct_fields__:
            value = getattr(struct, field)
            with pytest.raises(AttributeError):
                setattr(struct, field, value)
            with pytest.raises(TypeError):
                operator.setitem(value, "key", 1)
            for mutator in "clear", "pop":
                with pytest.raises((TypeError, AttributeError)):
                    getattr(value, mutator)()


def test_a_feed_whose_type_cannot_be_decoded_fails_the_policy():
    class Ambiguous(Plugin[Args]):
        def __init__(self, args):
            self.maps = WatchFeed("v1", "configmaps", into=dict | Owner)

    with pytest.raises(PolicyError, match="Ambiguous failed to start: TypeError"):
        Cluster(Ambiguous)


MISTAKES = """\
from extender import Args, Node, Plugin, Pod, PolledFeed, WatchFeed

class Limit(Args):
    max: int

async def fetch() -> float:
    return 1

class Wrong(Plugin[Limit]):
    def filter(self, pod: Pod, node: Node) -> str | None:
        self.args.maximum  # error
        pod.lables  # error
        pod.labels["a"] = "b"  # error
        node.name = "a"  # error
        WatchFeed("v1", "things", into=Limit)["a"].min  # error
        PolledFeed(fetch, every=1).value + "s"  # error
        plain: WatchFeed[dict[str, object]] = WatchFeed("v1", "things")
        return None

    def score(self, pod: Pod, node: Node) -> str:  # error
        return ""
"""


def test_mypy_passes_the_examples_and_finds_a_plugins_mistakes(tmp_path):
    assert Path(extender.__file__).with_name("py.typed").exists()
    (wrong := tmp_path / "wrong.py").write_text(MISTAKES)
    examples = list((ROOT / "examples/plugins").rglob("*.py"))
    command = [sys.executable, "-m", "mypy", "--strict", wrong, *examples]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = [line.split(":")[:2] for line in report.splitlines() if ": error:" in line]
    marked = [n for n, line in enumerate(MISTAKES.splitlines(), 1) if line.endswith("# error")]
    assert examples
    assert [(Path(file).name, int(n)) for file, n in found] == [("wrong.py", n) for n in marked]
