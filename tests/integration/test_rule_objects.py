"""SchedulingRules reach every replica as one plan, and each says whether it is in force."""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from extender._framework.policy import RuleEntry
from extender.sandbox import node, pod, wait_until
from extender.sandbox._api import ApiError
from tests.support import custom_resources
from tests.support.commands import error_of, output_of, run, words
from tests.support.proxy import Proxy
from tests.support.replicas import (
    FOLLOW_PLAN,
    PLAN,
    REPLICA_RULES,
    TAKE_LEASE,
    create_policy,
    edit_policy,
)
from tests.support.scenes import BROKERS, broker, candidate, wait_for_status

CRD = yaml.safe_load(
    (Path(__file__).parents[2] / "manifests/chart/crds/schedulingrules.yaml").read_text()
)
KIND, GROUP = "SchedulingRule", "kube-extender.dev"
FIT = [{"name": "fit", "plugin": "ResourceFit"}]
OFTEN = "--plan-check-interval=200ms"


@pytest.fixture(scope="module")
def token(control_plane):
    custom_resources.install(control_plane.api, CRD)
    rules = [
        {"apiGroups": [GROUP], "resources": ["schedulingrules"], "verbs": ["list", "watch"]},
        {"apiGroups": [GROUP], "resources": ["schedulingrules/status"], "verbs": ["patch"]},
    ]
    yield control_plane.create_user("rule-follower", [*REPLICA_RULES, *rules])
    custom_resources.uninstall(control_plane.api, CRD)


@pytest.fixture(autouse=True)
def scene(api, token):
    api.create_all([node("a"), broker("occupant", "a")])
    create_policy(api, FIT)
    yield
    api.delete_all(KIND)


@pytest.fixture
def follower(sandbox, token):
    with ExitStack() as stack:

        def start(*flags):
            proxy = stack.enter_context(Proxy(sandbox))
            flags = FOLLOW_PLAN, "--rule-objects", *flags
            extender = sandbox.start_extender(*flags, kubeconfig=proxy.kubeconfig(token))
            extender.proxy = proxy
            return extender

        yield start


@pytest.fixture
def kubectl(sandbox):
    def call(*arguments):
        command = [sandbox.kubectl, "--kubeconfig", sandbox.kubeconfig, *arguments]
        command.append(f"--cache-dir={sandbox.directory}/kubectl-cache")
        return subprocess.check_output(command, text=True, env={})

    return call


def cap(name, maximum=1, **spec):
    spec = {"plugin": "GroupCap", "match": BROKERS, "args": {"max": maximum}, **spec}
    return {"apiVersion": f"{GROUP}/v1", "kind": KIND, "metadata": {"name": name}, "spec": spec}


def wait_for_reason(api, name, reason):
    """The Ready condition, once it is about the object's current generation."""

    def ready():
        rule = api.get(KIND, name)
        generation, status = rule["metadata"]["generation"], rule["status"]
        found = {each["type"]: each for each in status.get("conditions", ())}
        if status["observedGeneration"] != generation or found["Ready"]["reason"] != reason:
            return None
        assert found["Ready"]["observedGeneration"] == generation
        assert found["Ready"]["status"] == str(reason == "InForce")
        assert ("Stalled" in found) == (reason != "InForce")
        return found["Ready"]

    return wait_until(ready, f"{name} to be {reason}")


def rule_names(extender):
    return [rule["name"] for rule in extender.status()["rules"]]


def wait_for_rules(extender, *names):
    wait_until(lambda: rule_names(extender) == list(names), f"the rules {names}")


def has_room(extender):
    return extender.feasible(candidate(), ["a"]) == ["a"]


def stored_plan(api):
    return api.get("ConfigMap", PLAN)["data"]


def test_objects_follow_the_policy_in_name_order_on_every_replica(api, follower, kubectl):
    assert api.create(cap("zebra", 5))["status"] == {"observedGeneration": -1}
    replicas = follower(), follower()
    api.create(cap("ant"))

    kubectl("wait", "--for=condition=Ready", "schedulingrules", "--all", "--timeout=60s")

    assert "ant GroupCap enforce True InForce" in words(kubectl("get", "schedulingrules"))
    assert stored_plan(api)["format"] == "2"
    for extender in replicas:
        wait_for_rules(extender, "fit", "ant", "zebra")
        assert "rule ant:" in extender.filter(candidate(), ["a"])["FailedNodes"]["a"]

    api.delete_all(KIND)
    for extender in replicas:
        wait_for_rules(extender, "fit")
    assert stored_plan(api).keys() == {"format", "version", "policy.yaml"}
    assert stored_plan(api)["format"] == "1"


def test_bad_object_changes_nothing_else_and_a_bad_edit_keeps_the_last_good(api, follower):
    api.create(cap("brokers"))
    first = follower()
    wait_for_reason(api, "brokers", "InForce")
    plan = stored_plan(api)

    api.create(cap("typo", mdoe="audit"))
    api.patch(KIND, "brokers", {"spec": {"args": {"max": None, "mxa": 9}}})

    assert "did you mean 'mode'" in wait_for_reason(api, "typo", "Invalid")["message"]
    message = wait_for_reason(api, "brokers", "Invalid")["message"]
    assert "did you mean 'max'" in message
    assert message.endswith("(generation 1 stays in force)")
    assert wait_until(lambda: api.list("Event", fields="involvedObject.name=typo,reason=Invalid"))
    assert stored_plan(api) == plan
    assert first.status()["policyError"] is None

    first.kill()
    later = follower()
    api.create(cap("other", 7))
    wait_for_rules(later, "fit", "brokers", "other")
    assert not has_room(later)

    api.patch(KIND, "brokers", {"spec": {"args": {"max": 2, "mxa": None}}})
    wait_for_reason(api, "brokers", "InForce")
    assert has_room(later)

    # The last good version belongs to an object, and not to its name.
    with later.proxy.hold("list", "schedulingrules"):
        api.delete(KIND, "brokers")
        api.create(cap("brokers", plugin="GroupCup"))
    wait_for_rules(later, "fit", "other")


def test_name_clash_or_a_full_plan_fails_that_object_alone(api, follower):
    filler = [{"name": f"fit-{n}", "plugin": "ResourceFit"} for n in range(97)]
    edit_policy(api, FIT + filler)
    api.create_all([cap("fit"), cap("yak"), cap("zebra")])
    extender = follower()
    wait_for_reason(api, "fit", "NameTaken")
    wait_for_reason(api, "zebra", "InForce")

    api.create(cap("ant"))  # first by name, but it displaces nobody
    wait_for_reason(api, "ant", "LimitExceeded")
    assert rule_names(extender)[-3:] == ["fit-96", "yak", "zebra"]

    edit_policy(api, [{"name": "yak", "plugin": "ResourceFit"}])
    wait_for_reason(api, "yak", "NameTaken")
    wait_for_rules(extender, "yak", "ant", "fit", "zebra")


def test_objects_never_make_the_plan_too_large_to_store(api, follower):
    values = [f"{n:060}" for n in range(3000)]
    match = {
        "podSelector": {"matchExpressions": [{"key": "k", "operator": "In", "values": values}]}
    }
    api.create_all(cap(f"big-{n}", match=match) for n in range(2))
    extender = follower()

    api.create_all([cap("big-2", match=match), cap("small")])

    assert "512 KiB" in wait_for_reason(api, "big-2", "LimitExceeded")["message"]
    wait_for_rules(extender, "fit", "big-0", "big-1", "small")


def test_bad_edit_of_the_policy_holds_up_no_object(api, follower):
    extender = follower()
    edit_policy(api, [{"name": "typo", "plugin": "GroupCup"}])
    extender.wait_for_log('"Rejected policy"')

    api.create(cap("brokers"))

    wait_for_rules(extender, "fit", "brokers")
    assert "GroupCup" in extender.status()["policyError"]


def test_object_that_cannot_be_published_says_so(api, follower):
    extender = follower(OFTEN)
    api.patch("ConfigMap", PLAN, {"immutable": True})

    api.create(cap("brokers"))

    assert "immutable" in wait_for_reason(api, "brokers", "NotPublished")["message"]
    assert has_room(extender)
    api.delete("ConfigMap", PLAN)
    wait_for_reason(api, "brokers", "InForce")


def test_replica_without_the_flag_enforces_the_plan_and_leaves_it_alone(api, follower, replica):
    api.create(cap("brokers"))
    follower().kill()
    plan = api.get("ConfigMap", PLAN)
    edit_policy(api, [])

    plain = replica(FOLLOW_PLAN, OFTEN)

    assert not has_room(plain)
    assert "without --rule-objects" in wait_until(lambda: plain.status()["policyError"])
    assert api.get("ConfigMap", PLAN) == plan


def test_without_the_right_to_list_the_rules_stay_and_the_policy_is_followed(
    api, follower, replica
):
    api.create(cap("brokers"))
    follower().kill()
    edit_policy(api, [])

    unprivileged = replica(FOLLOW_PLAN, "--rule-objects")

    wait_for_rules(unprivileged, "brokers")
    assert "verb 'list' on the resource 'schedulingrules" in unprivileged.status()["policyError"]


def test_status_that_cannot_be_written_is_reported_and_holds_up_no_rule(api, follower):
    extender = follower(OFTEN)
    with extender.proxy.fail("patch", "schedulingrules/status", 403):
        api.create(cap("brokers"))
        wait_for_rules(extender, "fit", "brokers")
        assert "outdated status" in wait_until(lambda: extender.status()["policyError"])

    wait_for_reason(api, "brokers", "InForce")
    wait_for_status(extender, policyError=None)


def test_status_is_written_once_and_only_by_the_holder(api, follower):
    holder = follower(TAKE_LEASE, OFTEN, "--sync-timeout=60s")
    assert holder.bind(api.create(pod("web")), "a") is None
    standby = follower(TAKE_LEASE, OFTEN)

    api.create(cap("brokers"))
    wait_for_reason(api, "brokers", "InForce")

    lists = len(holder.proxy.requests("list", "schedulingrules"))
    wait_until(lambda: len(holder.proxy.requests("list", "schedulingrules")) > lists + 3)
    writes = holder.proxy.requests("patch", "schedulingrules/status")
    assert [write.status for write in writes].count(200) == 1
    assert not standby.proxy.requests("patch", "schedulingrules/status")


def test_definition_has_every_field_of_a_rule_and_refuses_what_it_can(api):
    schema = CRD["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    fields = set(RuleEntry.__struct_encode_fields__) - {"name"}
    assert schema["properties"]["spec"]["properties"].keys() >= fields

    for manifest in cap("a", mode="enforced"), cap("a", weight=101), cap("a" * 64):
        with pytest.raises(ApiError, match="422"):
            api.create(manifest)


def test_check_reads_the_objects_of_a_live_cluster(api, sandbox, kubectl):
    api.create_all([broker("second", "a"), cap("brokers", 2)])
    flags = "--rule-objects", "--kubeconfig", sandbox.kubeconfig
    assert "brokers GroupCap enforce holds for 2" in words(output_of("check", "--live", *flags))
    dump = kubectl("get", "schedulingrules", "-o", "yaml")
    assert output_of("check", "-", stdin=dump) == "standard input is valid: 1 rule.\n"

    api.create(cap("typo", plugin="GroupCup"))
    assert "the cluster: rule 'typo'" in error_of("check", *flags)

    edited = run("check", "-", "--live", *flags, stdin=json.dumps(cap("brokers", 1)))
    assert "brokers GroupCap enforce broken by 2" in words(edited.stdout)
    assert edited.stderr.startswith("Warning: left out the cluster's rule 'typo'")


def test_a_kubeconfig_from_a_pipe_serves_for_the_objects_and_the_pods(api, sandbox):
    api.create(cap("brokers"))
    flags = "--live", "--rule-objects", "--kubeconfig=/dev/stdin"
    text = output_of("check", *flags, stdin=sandbox.kubeconfig.read_text())
    assert "brokers GroupCap enforce holds for 1" in words(text)
