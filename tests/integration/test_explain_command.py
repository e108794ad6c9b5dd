import json

from extender.sandbox import node, pod, wait_until
from tests.support.commands import error_of, output_of, words
from tests.support.replicas import TAKE_LEASE
from tests.support.scenes import ONE_PER_NODE, broker, wait_for_refusal, wait_for_status
from tests.support.workloads import claim, storage_class

FIT = {"name": "fit", "plugin": "ResourceFit", "weight": 1}
SCORING_CAP = ONE_PER_NODE[0] | {"weight": 1}
ECHO = """
from extender import Plugin

class Echo(Plugin):
    def filter(self, pod, node):
        return pod.annotations["text"]

    def figures(self, pod, node):
        return pod.annotations["text"]
"""


def explain(extender, name, *flags):
    return output_of("explain", f"default/{name}", "--server", extender.url, *flags)


def test_a_pending_pod_is_explained_by_rule_and_node(sandbox, api, serve):
    api.create_all([node("a"), node("b"), node("leaving", unschedulable=True)])
    api.create_all([broker("first", "a", requests={"cpu": 2}), broker("second", "b")])
    extender = serve(policy=[SCORING_CAP, FIT])
    sandbox.start_scheduler(extender)
    api.create(broker("third", requests={"cpu": 1}))
    wait_for_refusal(api, "third")
    wait_until(lambda: extender.explain("third")["schedulingMessage"])

    text = explain(extender, "third")

    assert text.startswith("default/third is pending: the extender refuses 3 of 3 nodes.\n")
    for expected in (
        "one-broker GroupCap enforce refuses 2 of 3 nodes",
        "Refused on 2 nodes by rule one-broker: the group is at its cap",
        "a, score 4/10 one-broker refuse 0/100 1 of 1 pods fit pass 81/100 cpu requests 2 + 1 of 8",
        "Refused on 1 node: node is draining",
        "kube-scheduler's own filters (taints, affinity, volumes...) are not included",
        "Last attempt: 0/3 nodes are available",
    ):
        assert expected in words(text)
    assert "preemption" not in text
    assert max(map(len, text.splitlines())) <= 80
    assert json.loads(explain(extender, "third", "-o", "json")) == extender.explain("third")

    api.create(node("tainted", taints=[{"key": "gpu", "effect": "NoSchedule"}]))
    wait_for_status(extender, nodes=3)
    text = words(explain(extender, "third"))
    assert "the extender accepts 1 of 4 nodes" in text
    assert "kube-scheduler's own filters exclude the nodes accepted below" in text


def test_bound_exempt_unknown_and_foreign_pods_are_told_apart(api, proxy, serve):
    api.create(node("a"))
    api.create_all([broker("bound", "a"), broker("lost", "missing")])
    api.create(broker("critical", priorityClassName="system-cluster-critical"))
    api.create(broker("foreign", scheduler="default-scheduler"))
    web = api.create(pod("web"))
    extender = serve(policy=[SCORING_CAP])
    assert "No scheduler has called this replica yet" in words(explain(extender, "foreign"))
    with proxy.hold_events("pods"):
        assert extender.bind(web, "a") is None
        assert explain(extender, "web").startswith("default/web is being bound to a.")

    bound = words(explain(extender, "bound"))
    assert bound.startswith("default/bound is bound to a.")
    assert "a (its node), score 10/10 one-broker pass 100/100 0 of 1 pods" in bound
    assert "the pod is an orphan" in words(explain(extender, "lost"))
    exempt = words(explain(extender, "critical"))
    assert "because its PriorityClass system-cluster-critical is exempt" in exempt
    assert "Accepted on 1 node a, score 0/10 one-broker would refuse" in exempt
    foreign = words(explain(extender, "foreign"))
    assert "meant for another scheduler. Its schedulerName is default-scheduler" in foreign
    unknown = error_of("explain", "default/nobody", "--server", extender.url)
    assert "pod default/nobody does not exist" in unknown


def test_a_large_cluster_is_grouped_by_reason(api, serve):
    api.create_all(node(f"n-{i:02}", cpu=1 if i < 10 else 8) for i in range(60))
    api.create_all(broker(f"broker-{i}", f"n-{i}") for i in range(10, 55))
    api.create(broker("next", requests={"cpu": 2}))
    extender = serve(policy=[*ONE_PER_NODE, FIT])

    text = explain(extender, "next")

    assert [line for line in text.splitlines() if line.startswith(("Accepted", "Refused"))] == [
        "Accepted on 5 nodes",
        "Refused on 45 nodes by rule one-broker: the group is at its cap",
        "Refused on 10 nodes by rule fit: insufficient cpu",
    ]
    assert text.count(", score ") == 6
    assert "... and 43 more" in text
    assert explain(extender, "next", "--all-nodes").count(", score ") == 60
    chosen = explain(extender, "next", "--node", "n-33")
    assert (chosen.count(", score "), chosen.count("n-33, score ")) == (1, 1)
    missing = error_of("explain", "default/next", "--server", extender.url, "--node", "n-99")
    assert "node 'n-99' is not known" in missing


def test_explaining_changes_nothing(api, proxy, serve):
    api.create(node("a"))
    api.create(broker("first", "a"))
    second = api.create(broker("second"))
    extender = serve("-v", "--no-scale-down-protection", policy=ONE_PER_NODE)
    extender.wait_for_log("Opened the gate")
    wait_until(lambda: extender.status()["rules"][0]["breaches"])
    status, log = extender.status(pods=True), extender.log

    for name in "first", "second":
        explain(extender, name)

    assert (extender.status(pods=True), extender.log) == (status, log)
    assert extender.metric("extender_refusals_total") == 0
    assert extender.explain("second")["otherScheduler"] is None
    assert {request.verb for request in proxy.requests()} == {"list", "watch"}
    assert extender.feasible(second, ["a"]) == []


def test_a_pod_authors_text_is_shown_literally(api, serve, tmp_path):
    (plugin := tmp_path / "echo.py").write_text(ECHO)
    api.create(node("a"))
    api.create(pod("web", annotations={"text": "[red]x[/]\x1b[2J\x9b\u202e\nAccepted"}))
    extender = serve("--plugin", plugin, policy=[{"name": "echo", "plugin": "Echo"}])

    text = explain(extender, "web")

    assert r"[red]x[/]\x1b[2J\x9b\u202e\nAccepted" in text
    for printed in text, explain(extender, "web", "-o", "json"):
        assert printed.replace("\n", "").isprintable()


def test_kube_schedulers_refusal_leads_even_if_the_rules_would_refuse_too(sandbox, api, serve):
    api.create_all([node("a"), broker("occupant", "a")])
    api.create_all([pod("huge", requests={"cpu": 99}), broker("lost", nodeSelector={"no": "such"})])
    sandbox.start_scheduler(extender := serve(policy=[*ONE_PER_NODE, FIT]))

    for name in "huge", "lost":
        wait_until(lambda name=name: extender.explain(name)["schedulingMessage"])
        assert explain(extender, name).startswith(
            f"default/{name} is pending: kube-scheduler's own filters refuse it.\n"
            "By its rules, the extender accepts 0 of 1 node.\n"
        )


def test_a_standby_leads_with_the_refusal_and_not_with_the_nodes_it_accepts(sandbox, api, replica):
    api.create_all([node("a"), node("b"), broker("occupant", "a")])
    binder, standby = (replica(TAKE_LEASE, policy=ONE_PER_NODE) for _ in range(2))
    sandbox.start_scheduler(binder)
    api.create(broker("tied", nodeSelector={"kubernetes.io/hostname": "a"}))
    wait_for_refusal(api, "tied")
    wait_until(lambda: standby.explain("tied")["schedulingMessage"])

    assert explain(standby, "tied").startswith(
        "default/tied is pending: the extender refused it at its last attempt.\n"
    )


def test_a_pod_whose_volume_is_never_provisioned_is_not_called_untried(sandbox, api, serve):
    api.create_all([node("a"), storage_class("late", "example.com/absent"), claim("data", "late")])
    sandbox.start_scheduler(extender := serve(policy=ONE_PER_NODE))
    api.create(pod("db", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]))
    wait_until(lambda: "selected-node" in str(api.get("PersistentVolumeClaim", "data")))

    assert explain(extender, "db").startswith(
        "default/db is pending: it waits for a claim, or has not been tried yet.\nCheck data."
    )


def test_a_pod_is_not_told_to_wait_its_turn_while_kube_scheduler_is_down(sandbox, api, serve):
    api.create_all([node("a"), broker("occupant", "a"), broker("next")])
    scheduler = sandbox.start_scheduler(extender := serve(policy=ONE_PER_NODE))
    wait_for_refusal(api, "next")
    scheduler.kill()

    api.delete("Pod", "occupant")

    wait_until(lambda: extender.explain("next")["wakeError"], timeout=40)
    assert "cannot wake it. kube-scheduler has not answered" in words(explain(extender, "next"))
