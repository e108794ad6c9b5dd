"""What an earlier release accepted stays in force. Stricter checks apply only to edits."""

import json
from pathlib import Path

import pytest
import yaml

from extender.sandbox import node, pod, wait_until
from tests.support import custom_resources
from tests.support.commands import run, words
from tests.support.replicas import FOLLOW_PLAN, PLAN, POLICY
from tests.support.scenes import candidate, wait_for_status

FIXTURES = Path(__file__).with_name("fixtures")
CRD = yaml.safe_load(
    (Path(__file__).parents[2] / "manifests/chart/crds/schedulingrules.yaml").read_text()
)
KIND = "SchedulingRule"
ANOTHER = "- {name: another, plugin: ResourceFit}\n"


@pytest.fixture(scope="module", autouse=True)
def _crd(control_plane):
    custom_resources.install(control_plane.api, CRD)
    yield
    custom_resources.uninstall(control_plane.api, CRD)


@pytest.fixture(autouse=True)
def _full_node(api):
    api.create_all([node("a"), pod("one", node="a"), pod("two", node="a")])
    yield
    api.delete_all(KIND)


def stored(plan_format):
    return yaml.safe_load((FIXTURES / f"plan-format-{plan_format}-with-mistakes.yaml").read_text())


def create_rule(api, name, spec):
    head = {"apiVersion": "kube-extender.dev/v1", "kind": KIND, "metadata": {"name": name}}
    return api.create({**head, "spec": spec})


def restore(api, plan):
    """The plan and its sources, as the earlier release left them."""
    data = plan["data"]
    for each in json.loads(data.get("schedulingrules.json", "[]")):
        uid = create_rule(api, each["name"], each["spec"])["metadata"]["uid"]
        data["schedulingrules.json"] = data["schedulingrules.json"].replace(each["uid"], uid)
    source = {"policy.yaml": data["policy.yaml"]}
    api.create_all([plan, {"kind": "ConfigMap", "metadata": {"name": POLICY}, "data": source}])
    return data["policy.yaml"]


def edit(api, text):
    api.patch("ConfigMap", POLICY, {"data": {"policy.yaml": text}})


def wait_for_condition(api, name, reason, text):
    def said():
        conditions = api.get(KIND, name)["status"].get("conditions", ())
        return any(each["reason"] == reason and text in each["message"] for each in conditions)

    wait_until(said, f"{name} to be {reason}: {text}")


def warned_rules(extender):
    return [each.split("'")[1] for each in extender.status()["policyWarnings"]]


def test_stored_policy_stays_in_force_and_blocks_only_its_own_edit(sandbox, api):
    text = restore(api, plan := stored(1))
    extender = sandbox.start_extender(FOLLOW_PLAN)

    assert extender.feasible(candidate(), ["a"]) == []
    assert warned_rules(extender) == ["kafka", "two-of-any"]
    assert "kafka-*" in extender.wait_for_log("Kept rule that has a mistake")
    wait_until(lambda: any(e["reason"] == "PolicyHasMistakes" for e in api.list("Event")))
    assert extender.status()["policyError"] is None
    assert api.get("ConfigMap", PLAN)["data"] == plan["data"]

    edit(api, text + ANOTHER)
    wait_for_status(extender, planVersion=2, policyError=None)

    edit(api, text.replace("max: 2", "max: 3") + ANOTHER)
    error = wait_until(lambda: extender.status()["policyError"])
    assert error.startswith("rule 'two-of-any': match.podSelector: it has nothing under it")
    assert "kafka" not in error
    assert extender.feasible(candidate(), ["a"]) == []

    edit(api, text.replace("kafka-*", "kafka"))
    wait_for_status(extender, planVersion=3, policyError=None)
    assert warned_rules(extender) == ["two-of-any"]


def test_stored_object_stays_in_force_and_blocks_only_its_own_edit(sandbox, api):
    text = restore(api, plan := stored(2))
    extender = sandbox.start_extender(FOLLOW_PLAN, "--rule-objects")

    wait_for_condition(api, "headroom", "InForce", "did you mean 512Mi? (it stays in force")
    assert warned_rules(extender) == ["kafka", "two-of-any", "headroom"]
    assert api.get("ConfigMap", PLAN)["data"] == plan["data"]

    check = "check", "--rule-objects", "--kubeconfig", sandbox.kubeconfig
    assert run(*check).returncode == 1
    beside = run(*check, "-", stdin=text.partition("- name")[0] + ANOTHER)
    assert "valid: 2 rules" in beside.stdout
    assert "Warning: the cluster's rule 'headroom'" in beside.stderr

    create_rule(api, "good", {"plugin": "ResourceFit"})
    create_rule(api, "blank", {"plugin": "ResourceFit", "match": {"podSelector": None}})
    api.patch(KIND, "headroom", {"spec": {"weight": 2}})
    wait_for_condition(api, "good", "InForce", "The rule is in force.")
    wait_for_condition(api, "blank", "Invalid", "selects every pod")
    wait_for_condition(api, "headroom", "Invalid", "(generation 1 stays in force)")
    assert [each["name"] for each in extender.status()["rules"]][2:] == ["good", "headroom"]


def test_served_file_still_starts_although_check_rejects_it(sandbox):
    text = stored(1)["data"]["policy.yaml"]
    extender = sandbox.start_extender(policy=text)

    assert extender.feasible(candidate(), ["a"]) == []
    status = words(run("status", "--server", extender.url).stdout)
    assert "in force despite a mistake: rule 'kafka'" in status
    assert "has 2 mistakes" in run("check", "-", stdin=text).stderr
