"""The Kyverno example, run by Kyverno's own command."""

import subprocess
from pathlib import Path

import yaml

from extender.sandbox import pod

RECIPE = Path(__file__).parents[2] / "examples/routing/kyverno.yaml"
LABEL = {"kube-extender/scheduler": "extender-scheduler"}
NAMESPACES = {"shop": LABEL, "kube-system": LABEL, "kube-extender": LABEL, "other": {}}


def test_the_recipe_routes_only_the_default_schedulers_pods_in_labelled_namespaces(tmp_path):
    pods = [pod(f"in-{n}", namespace=n, scheduler="default-scheduler") for n in NAMESPACES]
    pods.append(pod("batch", namespace="shop", scheduler="volcano"))
    selectors = [{"name": name, "labels": labels} for name, labels in NAMESPACES.items()]
    values = {"apiVersion": "cli.kyverno.io/v1alpha1", "kind": "Values"}
    files = {
        "policy": RECIPE.read_text(),
        "pods": yaml.safe_dump_all(pods),
        "values": yaml.safe_dump(values | {"namespaceSelector": selectors}),
    }
    for name, text in files.items():
        (tmp_path / f"{name}.yaml").write_text(text)

    flags = "--resource=pods.yaml", "--values-file=values.yaml", "--output=admitted"
    subprocess.run(["kyverno", "apply", "policy.yaml", *flags], cwd=tmp_path, check=True)

    text = "".join(each.read_text() for each in (tmp_path / "admitted").iterdir())
    admitted = filter(None, yaml.safe_load_all(text))
    routed = [p for p in admitted if p["spec"]["schedulerName"] == "extender-scheduler"]
    assert [each["metadata"]["name"] for each in routed] == ["in-shop"]
