"""The example plugins with the real kube-scheduler, and plugins that misbehave."""

import json
from pathlib import Path

import jsonschema
import yaml

from extender.sandbox import node, pod, wait_until
from tests.support import custom_resources
from tests.support.cluster import EXTENDER_RULES
from tests.support.scenes import (
    BROKERS,
    broker,
    candidate,
    placements,
    pods_per_node,
    refused_pods,
    wait_for_refusal,
)

ROOT = Path(__file__).parents[2]
SCRATCH = ROOT / "examples/plugins/scratch.py"
CACHED_MODEL = ROOT / "examples/plugins/cached_model"
SCRATCH_RULE = {"name": "scratch", "plugin": "Scratch", "args": {"maxGib": 100}}

SLOW = """
import time
from extender import Args, Plugin

class Sleepy(Plugin[Args]):
    def filter(self, pod, node):
        time.sleep(0.15)
"""


def test_scratch_holds_in_a_burst_that_the_watch_does_not_show(sandbox, api, serve, proxy):
    api.create_all(node(name) for name in "abc")
    extender = serve("--plugin", SCRATCH, "--max-staleness", "5m", policy=[SCRATCH_RULE])
    sandbox.start_scheduler(extender)
    with proxy.hold_events("pods"):
        api.create_all(pod(f"job-{n}", annotations={"scratch-gib": "30"}) for n in range(20))
        wait_until(lambda: len(placements(api)) + len(refused_pods(api)) >= 20)
        wait_until(lambda: len(placements(api)) >= 9)
        assert pods_per_node(api) == {"a": 3, "b": 3, "c": 3}
    api.delete("Pod", min(placements(api)))
    wait_until(lambda: len(placements(api)) >= 9, "a waiting pod to take the room")
    assert pods_per_node(api) == {"a": 3, "b": 3, "c": 3}


def test_a_verdict_that_raises_fails_only_the_pods_that_its_rule_matches(
    sandbox, api, serve, tmp_path
):
    api.create(node("a"))
    (careless := tmp_path / "careless.py").write_text(
        SCRATCH.read_text().replace("text.isdecimal()", "text")
    )
    extender = serve("--plugin", careless, policy=[SCRATCH_RULE | {"match": BROKERS}])
    sandbox.start_scheduler(extender)
    api.create(broker("matched", annotations={"scratch-gib": "lots"}))
    wait_for_refusal(api, "matched", "rule scratch: its plugin failed")
    api.create(pod("unmatched", annotations={"scratch-gib": "lots"}))
    assert wait_until(lambda: api.node_of("unmatched")) == "a"
    assert extender.log_lines("Plugin failed", 'rule="scratch"', "default/matched", "ValueError")
    assert extender.metric("extender_plugin_errors_total", rule="scratch", plugin="Scratch") >= 1


def test_a_slow_plugin_is_named_in_the_log_and_the_metrics(api, serve, tmp_path):
    api.create(node("a"))
    (tmp_path / "sleepy.py").write_text(SLOW)
    policy, path = [{"name": "nap", "plugin": "Sleepy"}], {"PYTHONPATH": str(tmp_path)}
    extender = serve("--plugin", "sleepy", policy=policy, env=path)
    assert extender.feasible(candidate(), ["a"]) == ["a"]
    extender.wait_for_log("Plugin was slow", 'rule="nap" plugin="Sleepy"', "filter")
    assert extender.metric("extender_plugin_slow_total", rule="nap", plugin="Sleepy") == 1


def test_pods_go_to_the_node_that_has_their_model(sandbox, api, serve, proxy):
    values = yaml.safe_load((CACHED_MODEL / "values.yaml").read_text())
    chart = ROOT / "manifests/chart"
    defaults = yaml.safe_load((chart / "values.yaml").read_text())
    given = defaults | {"rbac": defaults["rbac"] | values["rbac"]}
    jsonschema.validate(given, json.loads((chart / "values.schema.json").read_text()))
    token = sandbox.create_user("cached-model", EXTENDER_RULES + values["rbac"]["extraRules"])
    custom_resources.install(api, yaml.safe_load((CACHED_MODEL / "crd.yaml").read_text()))
    api.create_all(node(name) for name in "abcd")
    for name, models in {"b": ["small"], "c": ["large", "medium"]}.items():
        cache = {"apiVersion": "example.com/v1", "kind": "ModelCache", "metadata": {"name": name}}
        api.create(cache | {"spec": {"models": models}})
    extender = serve(
        *("--plugin", CACHED_MODEL / "cached_model.py"),
        policy=CACHED_MODEL / "policy.yaml",
        kubeconfig=proxy.kubeconfig(token),
    )
    wait_until(lambda: not extender.status()["rules"][0]["silenced"])
    sandbox.start_scheduler(extender)
    models = ["small", "medium", "large", "uncached"]
    api.create_all(pod(model, annotations={"example.com/model": model}) for model in models)
    wait_until(lambda: len(placements(api)) == 4)
    assert {"small": "b", "medium": "c", "large": "c"}.items() <= placements(api).items()
    figures = [each["rules"][0]["figures"] for each in extender.explain("small")["nodes"]]
    assert figures[1:] == ["cached: small", "cached: large, medium", "cached: nothing"]
