"""Policies and SchedulingRules, read from files as people keep them."""

import json
from pathlib import Path

import click
import pytest
import yaml

from extender._cli.loading import policy_text, registry_with, rules_from
from extender._framework.policy import parse_policy

ROOT = Path(__file__).parents[2]
REGISTRY = registry_with([])
POLICY = {
    "apiVersion": "kube-extender/v1",
    "kind": "SchedulingPolicy",
    "rules": [{"name": "zz-fit", "plugin": "ResourceFit"}],
}
NAMESPACE = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}


def rule(name, **changes):
    spec = {"plugin": "GroupCap", "maxWait": "1h30m", "args": {"max": 1}}
    head = {"apiVersion": "kube-extender.dev/v1", "kind": "SchedulingRule"}
    return {**head, "metadata": {"name": name}, "spec": spec, **changes}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (path := tmp_path / "rules.yaml").write_bytes(text.encode())
        return rules_from([path], REGISTRY)

    return read


def names(rules):
    return [each.entry.name for each in rules]


DOCUMENTS = yaml.safe_dump_all([rule("b"), NAMESPACE, POLICY, rule("a")], explicit_start=True)


@pytest.mark.parametrize(
    "text",
    [
        DOCUMENTS,
        "\ufeff# ours\n" + DOCUMENTS.replace("\n", "\r\n") + "---\r\n",
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [rule("b"), POLICY, rule("a")]}),
    ],
    ids=["documents", "windows", "list"],
)
def test_policy_comes_first_and_objects_follow_by_name(read, text):
    assert names(read(text)) == ["zz-fit", "a", "b"]


def test_folder_and_rendered_manifests_are_read(tmp_path):
    (tmp_path / "a.yml").write_text(yaml.safe_dump(rule("a")))
    (tmp_path / "kustomization.yaml").write_text("resources: [a.yml]")
    (tmp_path / "README.md").write_text("Our rules.")

    rules = rules_from([tmp_path, ROOT / "manifests/kube-extender.yaml"], REGISTRY)

    assert names(rules) == ["fit", "a"]


def test_rules_can_be_written_as_one_policy(read):
    rules = read(DOCUMENTS)
    assert parse_policy(policy_text(rules), REGISTRY) == rules


@pytest.mark.parametrize(
    ("documents", "cause"),
    [
        ([rule("a"), rule("a")], "rule 'a': another rule has this name"),
        ([rule("zz-fit"), POLICY], "rule 'zz-fit': another rule has this name"),
        ([POLICY, NAMESPACE, POLICY], "a second SchedulingPolicy"),
        ([rule("a", apiVersion="kube-extender/v1")], "did you mean 'kube-extender.dev/v1'"),
        ([rule("a", kind="SchedulingRules")], "did you mean 'SchedulingRule'"),
        ([rule("a", spec={"plugin": "GroupCup"})], "rule 'a': plugin: unknown plugin"),
        ([rule("a", spec={"name": "b", "plugin": "ResourceFit"})], "metadata.name names the rule"),
        ([rule("a", spec=None)], "rule 'a': spec: expected object"),
        ([rule("a", metadata={})], "a SchedulingRule: metadata.name: is required"),
        ([rule("My_Rule")], "rule 'My_Rule': metadata.name: use up to 63 of a-z"),
        ([rule(f"r{n}") for n in range(101)], "rule 'r100': a plan can have 100 rules"),
        ([NAMESPACE], "there is no SchedulingPolicy or SchedulingRule in it"),
    ],
)
def test_mistake_is_named(read, documents, cause):
    with pytest.raises(click.ClickException, match=cause):
        read(yaml.safe_dump_all(json.loads(json.dumps(documents))))


def test_duplicate_key_in_an_object_is_a_mistake(read):
    with pytest.raises(click.ClickException, match="maxWait: duplicate key on line"):
        read(yaml.safe_dump(rule("a")) + "  maxWait: 1m\n")
