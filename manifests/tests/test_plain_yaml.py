"""The files that are derived from the chart, or repeat a part of it, have not drifted."""

import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from tests.support.commands import output_of

MANIFESTS = Path(__file__).parent.parent


def load(path):
    return list(yaml.safe_load_all((MANIFESTS / path).read_text()))


def test_rendered_yaml_is_current():
    rendered = subprocess.check_output([MANIFESTS / "render.sh"], text=True)
    assert (MANIFESTS / "kube-extender.yaml").read_text() == rendered, "run `make manifests`"


def test_every_manifest_names_the_version_of_the_package():
    [chart], [kustomization] = load("chart/Chart.yaml"), load("kustomization.yaml")
    [patch] = load("default-scheduler/kube-scheduler+strategic.yaml")
    tags = {
        chart["appVersion"],
        kustomization["images"][0]["newTag"],
        patch["spec"]["initContainers"][0]["image"].split(":")[1],
        patch["spec"]["containers"][1]["image"].split(":")[1],
    }
    assert tags == {version("kube-extender")}


def test_default_scheduler_configuration_is_what_the_extender_prints():
    [config] = load("default-scheduler/scheduler-config.yaml")
    printed = output_of(
        *("scheduler-config", "--scheduler-name=default-scheduler", "--url=https://127.0.0.1:8888"),
        "--client-certificate=/run/kube-extender/tls.crt",
        "--client-key=/run/kube-extender/tls.key",
        "--certificate-authority=/run/kube-extender/tls.crt",
    )
    expected = yaml.safe_load(printed)
    del expected["leaderElection"]
    assert config == expected


def test_static_pod_is_granted_what_the_chart_grants(render):
    chart = render()
    rules = {found["kind"]: found.get("rules") for found in load("default-scheduler/rbac.yaml")}
    for rule in chart["Role", "kube-extender"]["rules"]:
        if "kube-extender-scheduler" in rule.get("resourceNames", ()):
            rule["resourceNames"].remove(
                "kube-extender-scheduler"
            )  # The default has its own Lease.
    assert rules["ClusterRole"] == chart["ClusterRole", "kube-extender"]["rules"]
    assert rules["Role"] == chart["Role", "kube-extender"]["rules"]


@pytest.mark.parametrize(
    ("value", "file"),
    [
        ("preempt", "preempt"),
        ("scaleUp", "scale-up"),
        ("gpuShare", "gpu-share"),
        ("ruleObjects", "rule-objects"),
    ],
)
def test_optional_rights_of_the_static_pod_are_those_of_the_chart(render, value, file):
    def rights(objects):
        return [(found["kind"], rule) for found in objects for rule in found.get("rules", ())]

    usual = rights(render().values())
    added = [r for r in rights(render(**{value: {"enabled": True}}).values()) if r not in usual]
    assert added == rights(load(f"default-scheduler/optional/{file}.yaml")) != []
