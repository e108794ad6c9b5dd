"""A JSON Schema of the policy, generated from the types that the parser validates with."""

from typing import Any

import click
import msgspec

from extender._framework.args import Args, Duration, Quantity
from extender._framework.policy import PolicyFile
from extender._framework.registry import Registry, args_type
from extender._plugins.portion import Portion

Schema = dict[str, Any]

_PLAIN = (str, int, float, bool, type(None))
_ANY: Schema = {"description": "Checked by the plugin."}
_NUMBER = r"[0-9]*\.?[0-9]*([eE][+-]?[0-9]+|[KMGTPE]i|[numkMGTPE])?"
_PERCENTAGE = r"(100(\.0+)?|0?[0-9]{1,2}(\.[0-9]{1,6})?)%"
_WRITTEN_AS: dict[type, Schema] = {
    Duration: {
        "type": "string",
        "pattern": r"^(?=.*[1-9])([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h))+$",
        "examples": ["30s", "5m", "1h30m"],
    },
    Quantity: {
        "type": ["string", "number"],
        "pattern": rf"^(?=.)[+-]?{_NUMBER}$",
        "examples": ["250m", "4Gi"],
    },
    Portion: {
        "type": ["string", "number"],
        "minimum": 0,
        "pattern": rf"^(?=.)({_PERCENTAGE}|\+?{_NUMBER})$",
        "examples": ["10%", "2Gi"],
    },
}


def schema_of(registry: Registry) -> Schema:
    """Other plugins' names pass with any `args`, so that one schema suits every policy."""
    plugins = dict(sorted(registry.items()))
    types = [_without_custom_defaults(args_type(plugin), name) for name, plugin in plugins.items()]
    try:
        (root, *references), definitions = msgspec.json.schema_components(
            [PolicyFile, *types], schema_hook=lambda custom: dict(_WRITTEN_AS.get(custom, _ANY))
        )
    except TypeError as error:
        raise click.ClickException(f"a plugin's arguments have no JSON Schema: {error}") from error
    rule = definitions["RuleEntry"]
    rule["properties"]["plugin"] = {"anyOf": [{"enum": list(plugins)}, {"type": "string"}]}
    rule["allOf"] = [
        _args_of(name, reference, required=any(f.required for f in msgspec.structs.fields(args)))
        for name, args, reference in zip(plugins, types, references, strict=True)
    ]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "kube-extender SchedulingPolicy",
        **root,
        "$defs": dict(sorted(definitions.items())),
    }


def _args_of(plugin: str, args: Schema, required: bool) -> Schema:
    return {
        "if": {"properties": {"plugin": {"const": plugin}}, "required": ["plugin"]},
        "then": {"properties": {"args": args}, "required": ["args"]}
        if required
        else {"properties": {"args": {"anyOf": [args, {"type": "null"}]}}},
    }


def _without_custom_defaults(args: type[Args], plugin: str) -> type[msgspec.Struct]:
    """msgspec cannot write a default such as a Duration, but leaves out what a factory makes."""
    fields = [
        (f.name, f.type, msgspec.field(default_factory=lambda: None, name=f.encode_name))
        for f in msgspec.structs.fields(args)
        if not f.required and type(f.default) not in _PLAIN
    ]
    return msgspec.defstruct(f"{plugin}Args", fields, bases=(args,), module=args.__module__)
