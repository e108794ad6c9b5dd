"""A rule that running pods break is visible, before it is applied and after."""

import json

import pytest

from extender.sandbox import node, pod, wait_until
from tests.support.commands import error_of, output_of, run, words
from tests.support.replicas import FOLLOW_PLAN, create_policy, edit_policy
from tests.support.scenes import ONE_PER_NODE, broker, per_zone, policy_text
from tests.support.volumes import ZONE, claim, mounting, volume

NO_SCRATCH = """
from extender import Plugin

class NoScratch(Plugin):
    def filter(self, pod, node):
        return "it has scratch space" if any("emptyDir" in v for v in pod.spec.volumes) else None
"""


@pytest.fixture
def check(sandbox):
    def call(*rules, flags=(), kubeconfig=sandbox.kubeconfig):
        flags = "--live", "--fail-on-breach", "--kubeconfig", kubeconfig, *flags
        return run("check", "-", *flags, stdin=policy_text(*rules))

    return call


def with_volume(api, name, host, key, value):
    bound = claim(name, "static")
    bound["spec"]["volumeName"] = name
    api.create_all([volume(name, key, value), bound, broker(name, host, volumes=mounting(name))])


def test_tightened_cap_shows_until_the_excess_has_gone(sandbox, api):
    api.create_all([node("a1", zone="a"), node("a2", zone="a")])
    api.create_all([broker("x", "a1"), broker("y", "a2"), broker("z", "a2")])
    create_policy(api, [per_zone(3)])
    extender = sandbox.start_extender(FOLLOW_PLAN)

    def wait_for_metrics(*expected):
        wait_until(lambda: extender.status()["rules"][0]["breaches"])
        names = "extender_breaching_pods", "extender_excess_pods"
        wait_until(lambda: tuple(extender.metric(n, rule="zones") for n in names) == expected)
        return words(output_of("status", "--server", extender.url))

    assert "broken" not in wait_for_metrics(0, 0)

    edit_policy(api, [per_zone(1)])
    status = wait_for_metrics(3, 2)
    assert "Rule zones is broken by 3 running pods, of which 2 would have to move." in status
    assert "3 of 1 pods in a" in status
    assert "excess=2" in extender.wait_for_log("Found rule broken")

    api.delete("Pod", "x")
    api.delete("Pod", "y")
    assert "broken" not in wait_for_metrics(0, 0)
    extender.wait_for_log("Found rule kept again")


def test_plugin_that_reads_the_spec_has_its_breaches_found(sandbox, api, tmp_path):
    (plugin := tmp_path / "no_scratch.py").write_text(NO_SCRATCH)
    scratch = [{"name": "tmp", "emptyDir": {}}]
    api.create_all([node("a"), pod("plain", node="a"), pod("scratch", node="a", volumes=scratch)])
    rules = [{"name": "r", "plugin": "NoScratch"}]
    extender = sandbox.start_extender("--plugin", plugin, policy=rules)

    found = wait_until(lambda: (extender.status()["rules"][0]["breaches"] or {}).get("largest"))

    assert [each["newestPod"] for each in found] == ["default/scratch"]
    assert not extender.log_lines("Plugin failed")


def test_check_gives_true_sums_and_the_fewest_pods_to_move(api, check):
    api.create(node("a", cpu=8))
    sizes = {"a-small": 1, "b-small": 1, "c-small": 1, "large": 5}
    api.create_all(pod(name, node="a", limits={"cpu": cpu}) for name, cpu in sizes.items())
    fit = {"name": "fit", "plugin": "ResourceFit", "args": {"headroom": {"cpu": 3}}}
    limits = {"name": "limits", "plugin": "LimitsOvercommit", "args": {"ratios": {"cpu": 0.5}}}

    result = check(fit, limits | {"mode": "audit"})

    assert "Today: cpu 8 of 5 To move: default/large" in words(result.stdout)
    assert "Today: cpu limits 8 of 4 To move: default/large" in words(result.stdout)
    assert (result.returncode, result.stderr) == (
        3,
        "Error: 1 pod would have to move for rule fit\n",
    )


def test_check_fails_only_on_request_and_for_what_lasts(api, check):
    api.create_all([node("a"), broker("x", "a"), broker("y", "a")])
    throttle = {"name": "start", "plugin": "StartupThrottle", "args": {"max": 1}}

    result = check(throttle, ONE_PER_NODE[0] | {"mode": "audit"})

    assert (result.returncode, result.stdout.count("broken by 2")) == (0, 2)
    assert "needs --live" in error_of("check", "-", "--fail-on-breach")


def test_check_warns_of_pods_that_could_not_return_to_their_volumes(sandbox, api, proxy, check):
    api.create_all([node("a1", zone="a"), node("a2", zone="a"), node("b1", zone="b")])
    with_volume(api, "local", "a1", "kubernetes.io/hostname", "a1")
    with_volume(api, "zonal", "a1", ZONE, "a")
    with_volume(api, "alone", "b1", ZONE, "b")

    def stranded(rule):
        found = json.loads(check(rule, flags=["-o", "json"]).stdout)["stranded"]
        return [(each["pod"], each["enforced"]) for each in found]

    assert stranded(per_zone(1, mode="audit")) == [
        ("default/local", False),
        ("default/zonal", False),
    ]
    assert stranded(per_zone(1, maxWait="5m")) == []
    result = check(*ONE_PER_NODE)
    assert "POD RULES CLAIMS default/local one-broker local These" in words(result.stdout)
    assert "1 pod could not return to a volume" in result.stderr

    resources = ["pods", "nodes", "namespaces", "priorityclasses"]
    rights = {"apiGroups": ["", "scheduling.k8s.io"], "resources": resources, "verbs": ["list"]}
    token = sandbox.create_user("no-volumes", [rights])
    blind = check(per_zone(9), kubeconfig=proxy.kubeconfig(token))
    assert "volumes were not looked at: cannot list persistentvolumeclaims" in words(blind.stdout)
    assert blind.returncode == 3
