"""The public surface of a source tree: its Python API as stubs, and its commands' flags."""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import griffe

RELEASED = Path(__file__).with_name("released")
_MODULES = {
    "extender": "extender/__init__.pyi",
    "extender.sandbox": "extender/sandbox.pyi",
    "extender.testing": "extender/testing/__init__.pyi",
    "extender.testing.fixtures": "extender/testing/fixtures.pyi",
}
_PRINT_COMMANDS = """
import click, json
from extender._cli.main import extender as group
context = click.Context(group)
commands = {name: group.get_command(context, name) for name in group.list_commands(context)}
print(json.dumps({
    name: [command.context_settings, [each.to_info_dict() for each in command.params]]
    for name, command in commands.items()
}, default=str))
"""


def write_stubs(root, directory, header=""):
    """Names and parameters, without the private modules and base classes that supply them."""
    modules = _load(root).modules_collection
    for name, file in _MODULES.items():
        public = [m for m in modules[name].members.values() if m.is_public and not m.is_module]
        lines = [line for each in public for line in _declaration(each)]
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        (directory / file).write_text(header + "\n".join(lines) + "\n")


def _load(root):
    return griffe.load("extender", search_paths=[root], try_relative_path=False)


def _declaration(member):
    if member.is_class:
        public = [each for each in member.all_members.values() if each.is_public]
        body = [line for each in public if each.name != "__slots__" for line in _declaration(each)]
        return [f"class {member.name}:", *(f"    {line}" for line in body or ["..."])]
    if member.is_function:
        return [f"def {member.name}({', '.join(_parameters(member.parameters))}): ..."]
    return [f"{member.name}: object"]


def _parameters(parameters):
    kinds, last = griffe.ParameterKind, None
    for each in parameters:
        if last is kinds.positional_only and each.kind is not last:
            yield "/"
        if each.kind is kinds.keyword_only and last not in (each.kind, kinds.var_positional):
            yield "*"
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(last := each.kind, "")
        default = "" if stars or each.default is None else f"={each.default}"
        yield f"{stars}{each.name}{default}"
    if last is kinds.positional_only:
        yield "/"


def flags(root):
    """What a script can rely on, for each `command --flag` and each argument."""
    printed = subprocess.check_output([sys.executable, "-c", _PRINT_COMMANDS], cwd=root)
    found = {}
    for command, (settings, parameters) in json.loads(printed).items():
        found[command] = {}
        prefix = settings.get("auto_envvar_prefix")
        positions = itertools.count(1)
        for each in parameters:
            is_option = each["param_type_name"] == "option"
            for name in each["opts"] if is_option else [f"argument {next(positions)}"]:
                found[f"{command} {name}"] = {
                    "required": each["required"],
                    "takes a value": not each.get("is_flag"),
                    "repeats": each["multiple"] or each["nargs"] == -1,
                    "default": each["default"],
                    "variable": each["envvar"] or (prefix and f"{prefix}_{each['name'].upper()}"),
                    "choices": each["type"].get("choices"),
                }
    return {name: {k: v for k, v in facts.items() if v} for name, facts in found.items()}


def api_breaks(root):
    """Stubs are compared with stubs, since griffe skips a name that has become a re-export."""
    with tempfile.TemporaryDirectory() as stubs:
        write_stubs(root, Path(stubs))
        found = griffe.find_breaking_changes(_load(RELEASED), _load(stubs))
        return [f"{each.obj.path}: {each.kind.value}" for each in found]


def flag_breaks(old, new):
    for name, facts in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        for fact, value in facts.items():
            now = new[name].get(fact)
            widened = fact == "required" or (fact == "choices" and set(value) <= set(now or value))
            if now != value and not widened:
                yield f"{name}: {fact} was {value}, and is {now}"
        if new[name].get("takes a value") and not facts.get("takes a value"):
            yield f"{name} now takes a value"
    for name, facts in new.items():
        was_optional = name.split()[0] in old and not old.get(name, {}).get("required")
        if facts.get("required") and was_optional:
            yield f"{name} is now required"
