"""What `kubectl logs` and `kubectl describe pod` tell about a pod."""

import json
import re
import subprocess

from extender.sandbox import node, pod, wait_until
from tests.support.scenes import ONE_PER_NODE, broker, candidate, wait_for_refusal, wait_for_status

THROTTLE = [{"name": "gentle", "plugin": "StartupThrottle", "args": {"max": 3}}]
LINE = re.compile(r'[DIWE]\d{4} [\d:.]{15} "([^"]+)"( \w+=("(\\.|[^"\\])*"|[\w.]+))*')


def messages(lines):
    return [LINE.fullmatch(line)[1] for line in lines]


def refusal_events(api, name):
    events = api.list("Event", fields=f"reason=RuleRefused,involvedObject.name={name}")
    return [event["message"] for event in events]


def test_grep_and_describe_tell_a_pods_whole_story(sandbox, api, proxy, serve):
    api.create_all([node("a"), *(pod(f"starting-{i}", node="a") for i in range(3))])
    extender = serve(policy=THROTTLE)
    sandbox.start_scheduler(extender)
    api.create(pod("web"))
    wait_for_refusal(api, "web", "too many pods are starting")
    wait_until(lambda: refusal_events(api, "web"))
    kubectl = [sandbox.kubectl, "--kubeconfig", sandbox.kubeconfig, "describe", "pod", "web"]
    kubectl += ["--cache-dir", sandbox.directory / "kubectl-cache"]
    described = subprocess.check_output(kubectl, text=True)

    api.set_ready("starting-0")
    extender.wait_for_log("Bound pod")

    assert re.search(r"RuleRefused .* 3 of 3 pods starting on the best node, a", described)
    # kube-scheduler may retry by itself before the extender wakes the pod.
    story = [line for line in extender.log_lines("default/web") if "Woke pod" not in line]
    assert messages(story) == ["Refused pod", "Bound pod"]
    assert 'reasons="rule gentle: too many pods are starting (1 node)"' in story[0]
    assert 'figures="rule gentle: 3 of 3 pods starting on the best node, a"' in story[0]
    assert 'node="a" feasible="1 of 1" earlierRefusals=' in story[1]


def test_repeats_are_folded_until_the_reasons_change(api, serve):
    names = [f"n-{i}" for i in range(20)]
    api.create_all([*map(node, names), *(broker(f"on-{name}", name) for name in names)])
    waiting, last = api.create_all([broker("waiting"), broker("last")])
    extender = serve(policy=ONE_PER_NODE)

    for _ in range(50):
        extender.filter(waiting, names)
    assert len(extender.log_lines("default/waiting")) == 1

    api.patch("Node", "n-0", {"spec": {"unschedulable": True}})
    wait_for_status(extender, drainingNodes=1)
    extender.filter(waiting, names)
    _, changed = extender.log_lines("default/waiting")
    assert "at its cap (19 nodes); node is draining (1 node)" in changed
    assert "attempts=51" in changed

    extender.filter(last, names)
    wait_until(lambda: refusal_events(api, "last"))  # Events are written in order
    assert refusal_events(api, "waiting") == ["rule one-broker: 1 of 1 pods on the best node, n-0"]


def test_an_audit_rule_is_reported_with_figures_and_named_at_the_bind(api, serve):
    api.create_all([node("a"), node("b"), broker("first", "a")])
    extender, second = serve(policy=[ONE_PER_NODE[0] | {"mode": "audit"}]), broker("second")
    second = api.create(second)

    for _ in range(3):
        assert extender.feasible(second, ["a", "b"]) == ["a", "b"]
    assert extender.bind(second, "a") is None

    audited, bound = extender.log_lines("default/second")
    assert 'rule="one-broker" nodes="1 of 2" figures="1 of 1 pods' in audited
    assert 'despite="one-broker (audit)"' in bound


def test_verbose_json_logs_have_a_line_for_each_call(api, serve):
    api.create_all([node("a"), node("b")])
    extender, web = serve("-v", "--log-format=json"), api.create(pod("web"))

    extender.filter(web, ["a", "b"])
    extender.prioritize(web, ["a", "b"])
    extender.bind(web, "a")

    lines = [json.loads(line) for line in extender.log.splitlines()]
    assert all(line.keys() >= {"ts", "level", "msg"} for line in lines)
    assert [(line["level"], line["msg"]) for line in lines if line.get("pod") == "default/web"] == [
        ("debug", "Filtered pod"),
        ("debug", "Scored pod"),
        ("info", "Bound pod"),
    ]


def test_a_name_cannot_forge_a_line(api, serve):
    api.create_all([node("a"), broker("first", "a")])
    extender, forger = serve(policy=ONE_PER_NODE), candidate()
    forgery = '" x="\nI0101 00:00:00.000000 "Bound pod" pod="web"\r\x1b[2K\u2028\x85'
    forger["metadata"]["name"] = forgery

    extender.filter(forger, ["a"])
    extender.bind(forger, forgery)

    lines = extender.log.splitlines()
    assert all(line.isprintable() for line in lines)
    assert {"Refused pod", "Failed to bind pod"} <= set(messages(lines))
    assert "Bound pod" not in messages(lines)
