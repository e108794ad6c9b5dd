"""Mistakes in the files of `--add` that are found before any control plane starts."""

import pytest

from extender._simulation import kinds
from extender._simulation.errors import SimulationError
from extender._simulation.snapshot import Snapshot
from extender._simulation.workloads import read_workloads
from extender.sandbox import node, pod
from tests.support.workloads import manifest, save, workload

YAML = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  template:
    metadata:
      labels: {max: 1e999}
    spec:
      containers:
      - name: web
        resources:
          requests:
            cpu: 1
"""
JSON = """\
{"apiVersion": "v1", "kind": "Pod",
 "metadata": {"name": "web", "annotations": {"a": "{\\"b\\": }"}},
 "spec": {"containers": [
   {"name": "web"},
   {"resources": {"limits": {
      "cpu": 1}}}]}}
"""


def read(tmp_path, text):
    (path := tmp_path / "add").write_text(text)
    return read_workloads([path], Snapshot())


@pytest.mark.parametrize(
    "quantity", ["1e999999999", "1e-999999999", "0E+0999999999", "9" * 200, "1e30", "2 cores"]
)
def test_a_quantity_that_no_node_could_mean_is_refused_with_its_line(quantity, tmp_path):
    with pytest.raises(SimulationError, match=r"add, line 14: Deployment web: .*quantity"):
        read(tmp_path, YAML.replace("cpu: 1", f"cpu: {quantity}"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (YAML + "  replicas: 5\n", "line 15: replicas was already given on line 5"),
        (YAML.replace("replicas: 3", "replicas: three"), "line 5: Deployment web: Expected `int"),
        (YAML.replace("kind: Deployment", "kind: deployment"), "line 2: "),
        (YAML + "---\nkind: Service\n", "line 16: an object has no kind or apiVersion"),
        (YAML + "---\nRelease shop is ready.\n", "line 16: it holds something other"),
        (YAML + "      volumes: [{emptyDir: {sizeLimit: 1e9999}}]\n", "line 15: "),
        (JSON.replace('"cpu": 1', '"cpu": 1e999999999'), "line 6: Pod web: 'inf' is not"),
        (
            JSON.replace('"cpu": 1', '"cpu": 1,\n"cpu": 2'),
            "line 7: cpu was already given on line 6",
        ),
        (
            "apiVersion: v1\nkind: LimitRange\nmetadata: {name: a}\nspec:\n  limits:\n"
            "  - type: Container\n    default: {cpu: 1e999999999}\n",
            "line 7: LimitRange a: the quantity",
        ),
    ],
    ids=range(9),
)
def test_a_mistake_has_its_line(text, message, tmp_path):
    with pytest.raises(SimulationError) as caught:
        read(tmp_path, text)
    assert message in str(caught.value)


def test_a_key_may_be_repeated_to_no_effect(tmp_path):
    [template] = read(tmp_path, YAML + "  replicas: 3\n").templates
    assert template.replicas == 3


def test_a_folder_is_its_manifests_unless_kustomize_would_change_them(tmp_path):
    for name in "chart/templates/a.yaml", "b.yml", ".git/c.yaml", "d.txt":
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        save(path, [workload("Deployment", path.stem)])
    templates = read_workloads([tmp_path], Snapshot()).templates
    assert sorted(each.workload.name for each in templates) == ["a", "b"]
    (tmp_path / "kustomization.yaml").write_text("namespace: shop\n")
    with pytest.raises(SimulationError, match="kubectl kustomize"):
        read_workloads([tmp_path], Snapshot())


def test_a_node_that_exists_keeps_what_the_file_does_not_mention(tmp_path):
    snapshot = Snapshot.read([save(tmp_path / "dump", [node("a", zone="z"), pod("b")])])
    tainted = manifest("v1", "Node", "a", spec={"taints": [{"key": "x", "effect": "NoSchedule"}]})
    read_workloads([save(tmp_path / "add", [tainted, node("new")])], snapshot)
    merged = snapshot.get(kinds.NODE, "a")
    assert (merged["spec"], merged["status"]) == (tainted["spec"], node("a")["status"])
    assert snapshot.added_nodes == {"new"}
