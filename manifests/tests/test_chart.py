import pytest
import yaml

from extender._server.scheduler_config import scheduler_config

EVERYTHING = {
    option: {"enabled": True} for option in ("namespaceRouting", "podMonitor", "prometheusRule")
}


def template(objects):
    return objects["Deployment", "kube-extender"]["spec"]["template"]


def container(objects, name):
    return next(c for c in template(objects)["spec"]["containers"] if c["name"] == name)


def test_scheduler_configuration_is_what_the_extender_prints(render):
    objects = render(schedulerName="batch", scheduler={"extenderWeight": 9})
    config = yaml.safe_load(objects["ConfigMap", "kube-extender-scheduler"]["data"]["config.yaml"])
    expected = scheduler_config(scheduler_name="batch", weight=9)
    del expected["leaderElection"]
    assert config.items() >= expected.items()


def test_policy_edit_does_not_roll_the_pods(render):
    policy = "  # indented, with {{ braces }} and no final newline\nrules: []"
    edited = render(policy=policy)
    assert edited["ConfigMap", "kube-extender-policy"]["data"] == {"policy.yaml": policy}
    assert template(edited) == template(render())


def test_change_to_the_scheduler_configuration_rolls_the_pods(render):
    assert template(render(scheduler={"extenderWeight": 1})) != template(render())


def test_plugin_file_reaches_the_pod_unchanged(render):
    source = '"""Größe 🙂"""\n\tif a < b & c: print("{{ x }}\\n", \'$(HOME)\')  \n---\n'
    objects = render(plugins={"my_rule": source})
    pod = template(objects)
    assert pod["metadata"]["annotations"]["plugins.kube-extender/my_rule.py"] == source
    [volume] = [volume for volume in pod["spec"]["volumes"] if volume["name"] == "plugins"]
    assert [item["path"] for item in volume["downwardAPI"]["items"]] == ["my_rule.py"]
    assert "--plugin=/etc/extender/plugins/my_rule.py" in container(objects, "extender")["args"]


@pytest.mark.parametrize("version", ["v1.31.4", "v1.31.4-eks-113cf36", "v1.31.4+k3s1"])
def test_kube_scheduler_follows_the_version_of_the_cluster(render, version):
    image = container(render(f"--kube-version={version}"), "kube-scheduler")["image"]
    assert image == "registry.k8s.io/kube-scheduler:v1.31.4"


def test_kube_scheduler_version_can_be_pinned(render):
    objects = render(scheduler={"image": {"tag": "v1.33.4"}})
    assert container(objects, "kube-scheduler")["image"].endswith(":v1.33.4")


@pytest.mark.parametrize(("replicas", "path"), [(1, "/healthz"), (2, "/readyz/leadership")])
def test_leader_gives_way_only_when_it_has_a_peer(render, replicas, path):
    probe = container(render(replicas=replicas), "kube-scheduler")["livenessProbe"]
    assert probe["httpGet"]["path"] == path


def test_placement_values_reach_the_pod(render):
    values = {
        "priorityClassName": "system-cluster-critical",
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
    }
    assert template(render(**values))["spec"].items() >= values.items()


def test_own_service_account_and_rbac_can_be_brought(render):
    objects = render(rbac={"create": False}, serviceAccount={"create": False, "name": "mine"})
    assert {kind for kind, _ in objects} == {"ConfigMap", "Deployment", "PodDisruptionBudget"}
    assert template(objects)["spec"]["serviceAccountName"] == "mine"


def test_pod_monitor_selects_the_port_with_the_metrics(render):
    objects = render(podMonitor={"enabled": True, "labels": {"release": "monitoring"}})
    monitor = objects["PodMonitor", "kube-extender"]
    assert monitor["metadata"]["labels"]["release"] == "monitoring"
    selector = monitor["spec"]["selector"]["matchLabels"]
    assert selector.items() <= template(objects)["metadata"]["labels"].items()
    [endpoint], [port] = (
        monitor["spec"]["podMetricsEndpoints"],
        container(objects, "extender")["ports"],
    )
    assert endpoint["port"] == port["name"]


def test_routing_fails_open_and_spares_the_schedulers_own_namespace(render):
    policy = render(**EVERYTHING)["MutatingAdmissionPolicy", "kube-extender"]["spec"]
    assert policy["failurePolicy"] == "Ignore"
    [spared] = policy["matchConstraints"]["namespaceSelector"]["matchExpressions"]
    assert (spared["operator"], spared["values"]) == ("NotIn", ["kube-system", "ops"])


def test_longest_release_name_gives_valid_and_distinct_names(render):
    objects = render(release="r" * 53, **EVERYTHING)
    assert len(objects) == len(render(**EVERYTHING))
    assert max(len(name) for _, name in objects) <= 63


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"image": {"repository": ""}}, "image.repository is required"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"schedulerName": "default-scheduler"}, "schedulerName"),
        ({"policy": {"rules": []}}, "policy"),
        ({"plugins": {"scratch.py": "pass"}}, "scratch.py"),
        ({"scheduler": {"extenderWeight": 0}}, "extenderWeight"),
        ({"rbac": {"extraRules": [{"resources": ["nodes"]}]}}, "verbs"),
    ],
)
def test_mistake_in_the_values_is_named(render, values, named):
    with pytest.raises(ValueError, match=named):
        render(**values)
