import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from extender import Args, Duration, Plugin, Quantity
from extender._cli.schema import schema_of
from extender._framework.policy import DEFAULT_POLICY, PolicyError, parse_policy
from extender._framework.registry import load_plugins
from extender._plugins import BUILT_IN
from tests.support.commands import output_of
from tests.support.scenes import policy_text

EXAMPLES = Path(__file__).parents[2] / "examples"
SCHEMA = json.loads((EXAMPLES / "policy.schema.json").read_text())
REGISTRY = load_plugins(BUILT_IN)


def rule(plugin="ResourceFit", **fields):
    return policy_text({"name": "a", "plugin": plugin, **fields})


def verdicts(text, schema=SCHEMA, registry=REGISTRY):
    """Whether the schema accepts it, and whether the parser does."""
    by_schema = Draft202012Validator(schema).is_valid(yaml.safe_load(text))
    try:
        parse_policy(text, registry)
    except PolicyError:
        return by_schema, False
    return by_schema, True


def test_the_shipped_schema_is_current():
    Draft202012Validator.check_schema(SCHEMA)
    remedy = "run: extender policy-schema >examples/policy.schema.json"
    assert json.loads(output_of("policy-schema")) == SCHEMA, remedy


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("policies/*.yaml")), ids=lambda p: p.name)
def test_the_examples_are_valid(path):
    registry = load_plugins(BUILT_IN, map(str, EXAMPLES.glob("plugins/*.py")))
    assert verdicts(path.read_text(), registry=registry) == (True, True)


@pytest.mark.parametrize(
    "text",
    [
        DEFAULT_POLICY,
        policy_text(),
        rule(args=None, match=None, mode="audit", weight=0, maxWait="1h30m"),
        rule(args={"headroom": {"cpu": 0.5, "memory": "12.5%", "pods": "100%"}}),
        rule(args={"headroom": {"cpu": "250m", "memory": "1.5Gi", "a.io/b": "1e3"}}),
        rule(match={"nodeSelector": {"matchExpressions": [{"key": "k", "operator": "Exists"}]}}),
        rule("GroupCap", args={"max": 0, "groupBy": ["team"], "countTerminating": False}),
        rule("StartupThrottle", args={"perCore": 0.5, "maxStartupTime": "1.5m"}),
        rule("LimitsOvercommit", args={"ratios": {"cpu": 4}, "missingLimit": "node"}),
        rule("LoadAware", args={"max": {"cpu": "80%"}, "interval": "500ms"}),
    ],
)
def test_both_accept_a_good_policy(text):
    assert verdicts(text) == (True, True)


@pytest.mark.parametrize(
    "text",
    [
        "rules: []",
        DEFAULT_POLICY.replace("/v1", "/v2"),
        DEFAULT_POLICY + "extra: 1",
        policy_text({"name": "a"}),
        rule(name="two words"),
        rule(mode="strict"),
        rule(weight=101),
        rule(maxWait=600),
        rule(maxWait="10 minutes"),
        rule(maxWait="0s"),
        rule(match={"podSelector": {"role": "broker"}}),
        rule(match={"podSelector": {"matchLabels": {"ready": True}}}),
        rule(args={"strategy": "Best"}),
        rule(args={"headroom": {"memory": "101%"}}),
        rule(args={"headroom": {"memory": "1GB"}}),
        rule(args={"headroom": {"memory": -1}}),
        rule("GroupCap"),
        rule("GroupCap", args={"max": -1}),
        rule("GroupCap", args={"max": 1, "topology_key": "zone"}),
        rule("StartupThrottle", args={"max": 0}),
        rule("LimitsOvercommit", args={"ratios": {}}),
        rule("LoadAware", args={"max": {"disk": "80%"}}),
    ],
)
def test_both_reject_a_bad_policy(text):
    assert verdicts(text) == (False, False)


@pytest.mark.parametrize(
    "text",
    [
        rule("SomeoneElses", args={"anything": 1}),
        rule("StartupThrottle", args={"max": 1, "perCore": 1}),
        rule(args={"headroom": {"memroy": "1Gi"}}),
        policy_text(*[{"name": "twice", "plugin": "ResourceFit"}] * 2),
    ],
)
def test_what_types_cannot_say_is_left_to_the_parser(text):
    assert verdicts(text) == (True, False)


class DiskArgs(Args):
    max_size: Quantity = Quantity("1Gi")
    grace: Duration = Duration("1m")


class Disk(Plugin[DiskArgs]):
    pass


def test_a_users_plugin_gets_its_arguments_described():
    registry = load_plugins([Disk])
    both = {"schema": schema_of(registry), "registry": registry}

    assert verdicts(rule("Disk", args={"maxSize": "4Gi"}), **both) == (True, True)
    assert verdicts(rule("Disk", args={"maxSize": "4GB"}), **both) == (False, False)
