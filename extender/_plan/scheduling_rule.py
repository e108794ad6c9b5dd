"""The SchedulingRule object: one rule, whose name is the object's."""

from typing import Any

import msgspec
import yaml

from extender._framework.policy import InForce, PolicyError, RuleSpec, none_in_force, parse_policy
from extender._framework.registry import Registry
from extender._model.wire import Identified, IdentityWithGeneration

API_VERSION, KIND, PLURAL = "kube-extender.dev/v1", "SchedulingRule", "schedulingrules"


class _Metadata(IdentityWithGeneration):
    creation_timestamp: str = ""


class SchedulingRule(Identified):
    metadata: _Metadata
    spec: Any = None
    status: dict[str, Any] = {}


class _Dumper(yaml.CSafeDumper):
    """In an object, a null is what has become of a field with nothing under it."""


_Dumper.add_representer(
    type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "")
)


def decode_scheduling_rule(data: bytes | msgspec.Raw) -> SchedulingRule:
    return msgspec.json.decode(data, type=SchedulingRule)


def parse_rule(
    name: str, spec: object, registry: Registry, in_force: InForce = none_in_force
) -> RuleSpec:
    """It is parsed as a policy of one rule, so it has a policy's limits and messages."""
    if not isinstance(spec, dict):
        raise PolicyError(f"rule {name!r}: spec: expected an object")
    if "name" in spec:
        raise PolicyError(f"rule {name!r}: spec.name: remove it; metadata.name names the rule")
    if spec.get("match") == {}:  # all that kubectl leaves of a selector with nothing under it
        spec = spec | {"match": None}
    try:
        text = policy_of([{"name": name, **spec}])
    except RecursionError as error:
        raise PolicyError(f"rule {name!r}: spec: it is nested too deeply") from error
    return parse_policy(text, registry, in_force)[0]


def policy_of(rules: list[Any]) -> str:
    document = {"apiVersion": "kube-extender/v1", "kind": "SchedulingPolicy", "rules": rules}
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False)
