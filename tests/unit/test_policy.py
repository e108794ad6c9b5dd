import json
import re
from pathlib import Path

import pytest
import yaml

from extender._framework.policy import PolicyError, load_policy, parse_policy
from extender._framework.registry import load_plugins
from extender._plugins import BUILT_IN

ROOT = Path(__file__).parents[2]
REGISTRY = load_plugins(BUILT_IN)
HEADER = "apiVersion: kube-extender/v1\nkind: SchedulingPolicy\nrules:\n"
CLEAN = HEADER + "- name: fit\n  plugin: ResourceFit\n  args: {headroom: {memory: 10%}}\n"


def mistakes(text):
    with pytest.raises(PolicyError) as caught:
        parse_policy(text, REGISTRY)
    return list(caught.value.mistakes)


def test_every_built_in_plugin_has_an_example_that_loads():
    examples = (ROOT / "examples/policies").glob("*.yaml")
    used = {spec.plugin for path in examples for spec in load_policy(path, REGISTRY)}
    assert used == set(BUILT_IN)


@pytest.mark.parametrize("page", ["README.md", "docs/policy.md"])
def test_the_policies_in_the_docs_load(page):
    blocks = re.findall(r"```yaml\n(apiVersion: kube-ext.*?)```", (ROOT / page).read_text(), re.S)
    assert blocks
    for block in blocks:
        assert parse_policy(block, REGISTRY)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "\ufeff" + CLEAN,
        "# café\n---\n" + CLEAN + "# the end\n",
        "---\n" + CLEAN + "---\n",
        CLEAN.rstrip(),
        json.dumps(yaml.safe_load(CLEAN)),
        json.dumps(yaml.safe_load(CLEAN), indent="\t"),
        CLEAN + "  match: null\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved):
    assert parse_policy(saved, REGISTRY) == parse_policy(CLEAN, REGISTRY)


def test_anchors_and_merge_keys_work():
    text = HEADER + "- &a {name: a, plugin: GroupCap, args: {max: 1}}\n- {<<: *a, name: b}\n"
    assert [spec.entry.name for spec in parse_policy(text, REGISTRY)] == ["a", "b"]


def test_every_mistake_is_listed_by_rule_and_field():
    assert mistakes(
        HEADER
        + """\
- name: start
  plugin: StartupThrotle
  mode: enforced
- name: cap
  plugin: GroupCap
  maxwait: 10m
  weight: -1
  match: {podSelector: {matchLabels: {broker: true}}}
  args: {topologykey: zone, groupBy: [a, 7]}
- name: cap
  plugin: ResourceFit
  plugin: ResourceFit
  maxWait: 10
  args: {headroom: {cpu: 110%, memory: 1GB}}
- plugin: LimitsOvercommit
  args: {ratios: {memroy: 2}}
"""
    ) == [
        "rule 'start': mode: unknown value 'enforced'; did you mean 'enforce'?",
        "rule 'start': plugin: unknown plugin 'StartupThrotle'; did you mean 'StartupThrottle'?",
        "rule 'cap': unknown field 'maxwait'; did you mean 'maxWait'?",
        "rule 'cap': weight: expected int >= 0",
        "rule 'cap': match.podSelector.matchLabels.broker: expected text; put true in quotes",
        "rule 'cap': args: unknown field 'topologykey'; did you mean 'topologyKey'?",
        "rule 'cap': args.groupBy[1]: expected text; put 7 in quotes",
        "rule 'cap': args.max: is required",
        "rule 'cap': plugin: duplicate key on line 15",
        "rule 'cap': maxWait: '10' is not a duration such as 30s, 5m or 1h30m",
        "rule 'cap': name: another rule has this name",
        "rule 'cap': args.headroom.cpu: expected 0% to 100%, or a quantity that is not negative",
        "rule 'cap': args.headroom.memory: '1GB' is not a quantity such as 250m or 4Gi",
        "rule 4: name: is required",
        "rule 4: args: unknown resource 'memroy'; did you mean 'memory'?",
    ]


BOMB = "a: &a [x, x]\n" + "".join(
    f"{chr(98 + n)}: &{chr(98 + n)} [{', '.join(['*' + chr(97 + n)] * 9)}]\n" for n in range(12)
)
ALIAS_CHAIN = "- &n0 []\n" + "".join(f"- &n{n + 1} [*n{n}]\n" for n in range(99))
RULE = HEADER + "- {name: r, plugin: %s}"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        ("# nothing\n", "it is empty"),
        ("[]", "expected object, got array"),
        (CLEAN + "---\n" + CLEAN, "2 YAML documents"),
        (CLEAN + "\t- x", "not valid YAML: line 7"),
        (b"\xff\x00\x00", "not valid YAML"),
        ("when: 2026-13-45", "not valid YAML"),
        ("a: !!python/object:os.system {}", "not valid YAML"),
        ("a: " + "9" * 5000, "not valid YAML"),
        ("a: !!timestamp {=: x}", "not valid YAML"),
        ("a: " + "1:" * 200 + "1.0", "not valid YAML"),
        (CLEAN.replace("name: fit", "name: 0x" + "f" * 4000), "digits"),
        ("#" * 300_000, "larger than 256 KiB"),
        ("[" * 33 + "]" * 33, "nested more than 32 levels"),
        ("[" * 100_000, "nest"),
        (ALIAS_CHAIN, "nested more than 32 levels"),
        (BOMB, "more than 50,000 values"),
        ("a: &a [*a]", "contains itself"),
        (CLEAN.replace("/v1", "/v2"), "apiVersion: unknown value"),
        (CLEAN.replace("name: fit", 'name: "a\\nb"'), "rule 1: name: use up to 63"),
        (CLEAN.replace("name: fit", 'name: "fit\\n"'), "rule 1: name: use up to 63"),
        (HEADER + "- {name: r, plugin: ResourceFit}\n" * 101, "length <= 100"),
        (RULE % "StartupThrottle", "give exactly one of max and perCore"),
        (RULE % "LimitsOvercommit, args: {ratios: {cpu: .nan}}", "args.ratios.cpu"),
        (RULE % "ResourceFit, maxWait: 0s", "above zero"),
        (RULE % 'ResourceFit, args: {headroom: {"\\e[2J": x}}', "headroom.\\x1b[2J"),
        (
            RULE
            % "ResourceFit, match: {podSelector: {matchExpressions: [{key: a, operator: In}]}}",
            "matchExpressions[0]: In needs values",
        ),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_input_is_refused_with_its_cause(text, cause):
    assert cause in "; ".join(mistakes(text))
