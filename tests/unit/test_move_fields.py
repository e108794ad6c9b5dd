from pathlib import Path

import msgspec
import pytest
import yaml

from extender._framework.policy import PolicyError, RuleEntry, parse_policy
from extender._framework.registry import load_plugins
from extender._plan.scheduling_rule import parse_rule
from extender._plugins import BUILT_IN
from tests.support.scenes import policy_text

REGISTRY = load_plugins(BUILT_IN)
CRD = Path(__file__).parents[2] / "manifests/chart/crds/schedulingrules.yaml"
CAP = {"plugin": "GroupCap", "args": {"max": 1}}

each_field = pytest.mark.parametrize("field", ["move", "repair"])


def parsed(**rule):
    return parse_policy(policy_text({"name": "a", **rule}), REGISTRY)[0].entry


@each_field
def test_it_is_off_until_a_rule_asks(field):
    assert getattr(parsed(**CAP), field) is False
    assert getattr(parsed(**CAP, **{field: True}), field) is True
    assert getattr(parse_rule("a", {**CAP, field: True}, REGISTRY).entry, field) is True


@each_field
@pytest.mark.parametrize("mode", ["prefer", "audit"])
def test_it_needs_an_enforced_rule(field, mode):
    with pytest.raises(PolicyError, match=f"rule 'a': {field}: needs mode: enforce"):
        parsed(**CAP, mode=mode, **{field: True})
    assert parsed(**CAP, mode=mode, **{field: False})


@each_field
@pytest.mark.parametrize(
    ("plugin", "args"), [("StartupThrottle", {"max": 1}), ("LoadAware", {"max": {"cpu": "80%"}})]
)
def test_nobody_is_moved_for_a_refusal_that_passes_by_itself(field, plugin, args):
    with pytest.raises(PolicyError, match=f"{field}: {plugin} refuses for passing conditions"):
        parsed(plugin=plugin, args=args, **{field: True})


def test_a_scheduling_rule_has_every_field_and_gains_none_by_default():
    """A new default would change every stored rule, into one that an older replica rejects."""
    (version,) = yaml.safe_load(CRD.read_text())["spec"]["versions"]
    fields = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]

    assert {"name", *fields} == {each.encode_name for each in msgspec.structs.fields(RuleEntry)}
    assert [name for name, schema in fields.items() if "default" in schema] == ["mode"]
