from pathlib import Path

import pytest
import yaml

from extender._cli.loading import registry_with
from extender._framework.policy import DEFAULT_POLICY, parse_policy
from extender._server.scheduler_config import scheduler_config
from tests.support.commands import output_of

EVERYTHING = {
    option: {"enabled": True}
    for option in (
        *("namespaceRouting", "podMonitor", "prometheusRule", "dashboard"),
        *("ruleObjects", "preempt", "scaleUp", "gpuShare"),
    )
}
GPU_POLICY = {"rules": [{"name": "gpu", "plugin": "GPUShare", "shortlist": 1}]}


def template(objects):
    return objects["Deployment", "kube-extender"]["spec"]["template"]


def container(objects, name):
    return next(c for c in template(objects)["spec"]["containers"] if c["name"] == name)


def configuration(objects):
    return yaml.safe_load(objects["ConfigMap", "kube-extender-scheduler"]["data"]["config.yaml"])


def policy_text(objects):
    return objects["ConfigMap", "kube-extender-policy"]["data"]["policy.yaml"]


@pytest.mark.parametrize("skip", [False, True])
def test_scheduler_configuration_is_what_the_extender_prints(render, skip):
    scheduler = {"extenderWeight": 9, "skipScores": skip}
    config = configuration(render(schedulerName="batch", scheduler=scheduler))
    expected = scheduler_config(scheduler_name="batch", weight=9, skip_scores=skip)
    del expected["leaderElection"]
    assert config.items() >= expected.items()


CAP = {"name": "cap", "plugin": "GroupCap", "args": {"max": 1}}


@pytest.mark.parametrize(
    "rule",
    [
        *(CAP | fields for fields in ({}, {"weight": 2}, {"mode": "prefer"}, {"shortlist": 5})),
        {"name": "gpu", "plugin": "GPUShare"},
        {"name": "load", "plugin": "LoadAware", "args": {"max": {"cpu": "80%"}}},
    ],
)
def test_nodes_and_scores_are_asked_for_as_the_extender_would_print(render, rule):
    objects = render(policy={"rules": [rule]})
    config, [spec] = configuration(objects), parse_policy(policy_text(objects), registry_with([]))
    assert (config.get("percentageOfNodesToScore") == 100) == spec.needs_all_nodes
    assert bool(config["extenders"][0]["prioritizeVerb"]) == spec.scores_nodes


def test_policy_edit_does_not_roll_the_pods(render):
    policy = "  # indented, with {{ braces }} and no final newline\nrules: []"
    edited = render(policy=policy)
    assert edited["ConfigMap", "kube-extender-policy"]["data"] == {"policy.yaml": policy}
    assert template(edited) == template(render())


def test_policy_can_be_values_and_defaults_to_the_extenders_own(render):
    rules = [{"name": "cap", "plugin": "GroupCap", "maxWait": "5m", "args": {"max": 20_000_000}}]
    [rule] = parse_policy(policy_text(render(policy={"rules": rules})), registry_with([]))
    assert (rule.entry.max_wait, rule.entry.args) == (300, {"max": 20_000_000})
    assert policy_text(render()) == DEFAULT_POLICY


@pytest.mark.parametrize(
    ("values", "wanted"),
    [
        ({"policy": GPU_POLICY}, True),
        ({"policy": '{"rules": [{"plugin": "GPUShare"}]}'}, True),
        ({"policy": "rules:\r\n- plugin: GPUShare # ours\r\n  broken: ["}, True),
        ({"gpuShare": {"enabled": True}}, True),
        ({"policy": "rules:\n# - plugin: GPUShare\n- plugin: GPUShareToo"}, False),
    ],
)
def test_gpu_share_brings_its_right_and_its_ignored_resources(render, values, wanted):
    objects = render(**values)
    lock = {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]}
    quotas = {"apiGroups": [""], "resources": ["resourcequotas"], "verbs": ["list", "watch"]}
    rules = objects["ClusterRole", "kube-extender"]["rules"]
    assert (lock in rules) == (quotas in rules) == wanted
    assert ("nvidia.com/gpumem" in str(configuration(objects))) == wanted


@pytest.mark.parametrize(
    ("values", "granted"),
    [
        ({"policy": "rules:\n- preempt: true"}, {"pods/eviction"}),
        ({"policy": "rules:\r\n- name: a\r\n  move: Yes\r\n  broken: ["}, {"pods/eviction"}),
        (
            {"policy": '{"rules":[{"repair":true,"scaleUp":true}]}'},
            {"pods/eviction", "pods/status"},
        ),
        ({"policy": "rules: [{move: false}, {move: &on true}]"}, {"pods/eviction"}),
        ({"policy": "rules:\n- move: false # move: true\n  args: {remove: true}"}, set()),
        ({"policy": 'rules: [{match: {podSelector: {matchLabels: {move: "true"}}}}]'}, set()),
        ({"policy": "rules: [{move: true}]", "preempt": {"enabled": False}}, set()),
        ({"policy": "rules: [{scaleUp: true}]", "scaleUp": {"enabled": False}}, set()),
    ],
)
def test_rule_brings_the_right_that_it_asks_for_unless_a_value_forbids(render, values, granted):
    rules = [rule for found in render(**values).values() for rule in found.get("rules", ())]
    resources = {name for rule in rules for name in rule["resources"]}
    assert resources & {"pods/eviction", "pods/status"} == granted


@pytest.mark.parametrize(
    ("version", "served", "routing", "gpu"),
    [
        ("v1.35.2", "", "v1beta1", None),
        ("v1.35.2", "v1beta1", "v1beta1", "v1beta1"),
        ("v1.36.1", "", "v1", "v1"),
        ("v1.36.2-eks-113cf36", "v1beta1", "v1", "v1"),
    ],
)
def test_mutating_policies_have_the_version_that_is_served(render, version, served, routing, gpu):
    kind = "MutatingAdmissionPolicy"
    flag = f"--api-versions=admissionregistration.k8s.io/{served}/{kind}"
    objects = render(flag, version=version, **EVERYTHING)
    for each in kind, f"{kind}Binding":
        found = {n: o["apiVersion"].split("/")[1] for (k, n), o in objects.items() if k == each}
        assert (found["kube-extender"], found.get("kube-extender-gpu")) == (routing, gpu)


@pytest.mark.parametrize(
    ("version", "values", "kinds"),
    [
        ("v1.29.4", {"enabled": True}, set()),
        ("v1.30.3-gke.1", {"enabled": True}, {"Validating"}),
        ("v1.36.1", {"enabled": True, "validatePods": False}, {"Mutating"}),
        ("v1.36.1", {"enabled": True, "mutatePods": False}, {"Validating"}),
        ("v1.36.1", {}, set()),
    ],
)
def test_gpu_admission_policies_come_where_served_and_wanted(render, version, values, kinds):
    objects = render(version=version, gpuShare=values)
    assert {kind.split("Admission")[0] for kind, _ in objects if "Admission" in kind} == kinds


def test_gpu_configuration_is_what_the_extender_prints_for_the_policy(render):
    policy = Path(__file__).parents[2] / "examples/policies/gpu-share.yaml"
    printed = yaml.safe_load(output_of("scheduler-config", "--policy", policy))
    config = configuration(render(f"--set-file=policy={policy}"))
    assert config["profiles"] == printed["profiles"]


def test_profile_and_client_rate_reach_kube_scheduler(render):
    args = {"scoringStrategy": {"type": "MostAllocated"}, "ignoredResources": ["example.com/a"]}
    others = {"name": "InterPodAffinity", "args": {"hardPodAffinityWeight": 3}}
    profile = {"pluginConfig": [others, {"name": "NodeResourcesFit", "args": args}]}
    scheduler = {"profile": profile, "clientConnection": {"qps": 200, "burst": 400}}

    config = configuration(render(scheduler=scheduler))
    assert config["profiles"] == [{"schedulerName": "extender-scheduler", **profile}]
    assert config["clientConnection"] == {"qps": 200, "burst": 400}

    [merged] = configuration(render(scheduler=scheduler, policy=GPU_POLICY))["profiles"]
    fractions = "gpucores", "gpumem", "gpumem-percentage", "priority"
    args["ignoredResources"] += [f"nvidia.com/{name}" for name in fractions]
    assert merged["pluginConfig"] == profile["pluginConfig"]


def test_security_contexts_can_be_overridden_and_user_ids_left_out(render):
    objects = render(
        podSecurityContext={"runAsUser": None, "runAsGroup": None, "fsGroup": 7},
        extender={"securityContext": {"readOnlyRootFilesystem": False}},
    )
    assert template(objects)["spec"]["securityContext"] == {
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
        "fsGroup": 7,
    }
    usual = container(objects, "kube-scheduler")["securityContext"]
    assert usual["readOnlyRootFilesystem"]
    changed = usual | {"readOnlyRootFilesystem": False}
    assert container(objects, "extender")["securityContext"] == changed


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


def test_kube_scheduler_version_is_never_guessed(render):
    with pytest.raises(ValueError, match=r"set scheduler\.image\.tag, or pass --kube-version"):
        render(version=None)

    # As Argo CD calls it: with the cluster's kinds, and a version without its patch number.
    objects = render("--api-versions=apps/v1/Deployment", version="1.31")
    assert container(objects, "kube-scheduler")["image"].endswith(":v1.31.0")


def test_kube_scheduler_version_can_be_pinned(render):
    objects = render(version=None, scheduler={"image": {"tag": "v1.33.4"}})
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
    objects = render(**values)
    assert template(objects)["spec"].items() >= values.items()
    assert ("PriorityClass", "kube-extender") not in objects


def test_own_service_account_and_rbac_can_be_brought(render):
    objects = render(rbac={"create": False}, serviceAccount={"create": False, "name": "mine"})
    assert {kind for kind, _ in objects} == {
        "ConfigMap",
        "Deployment",
        "FlowSchema",
        "PodDisruptionBudget",
        "PriorityClass",
    }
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
        ({"policy": {"rule": []}}, "rules"),
        ({"scaleUp": {"form": "karpenta"}}, "form"),
        ({"scheduler": {"profile": {"schedulerName": "x"}}}, "schedulerName"),
        ({"plugins": {"scratch.py": "pass"}}, "scratch.py"),
        ({"scheduler": {"extenderWeight": 0}}, "extenderWeight"),
        ({"rbac": {"extraRules": [{"resources": ["nodes"]}]}}, "verbs"),
    ],
)
def test_mistake_in_the_values_is_named(render, values, named):
    with pytest.raises(ValueError, match=named):
        render(**values)


@pytest.mark.parametrize("version", ["v1.29.4", "v1.32.3-gke.1", "v1.33.4", "v1.40.1"])
def test_backoff_is_what_the_extender_prints_for_the_version(render, version):
    printed = yaml.safe_load(output_of("scheduler-config", f"--kubernetes-version={version}"))
    config = configuration(render(version=version))
    assert config["podMaxBackoffSeconds"] == printed["podMaxBackoffSeconds"]
