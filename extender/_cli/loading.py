"""Loads plugins and a policy file, with errors fit for a terminal."""

import sys
from collections.abc import Iterable
from pathlib import Path

import click

from extender._framework.document import MAX_BYTES
from extender._framework.policy import Policy, PolicyError, load_policy, parse_policy
from extender._framework.registry import PluginError, Registry, load_plugins
from extender._model.text import printable
from extender._plugins import BUILT_IN

_STDIN = Path("-")


def registry_with(plugins: Iterable[str]) -> Registry:
    try:
        return load_plugins(BUILT_IN, plugins)
    except PluginError as error:
        raise click.ClickException(printable(str(error))) from error


def name_of(path: Path) -> str:
    return "standard input" if path == _STDIN else str(path)


def policy_from(path: Path, registry: Registry) -> Policy:
    try:
        if path == _STDIN:
            return parse_policy(sys.stdin.buffer.read(MAX_BYTES + 1), registry)
        return load_policy(path, registry)
    except PolicyError as error:
        count = len(error.mistakes)
        if count == 1:
            raise click.ClickException(f"{name_of(path)}: {error}") from error
        listing = "".join(f"\n  {mistake}" for mistake in error.mistakes)
        raise click.ClickException(f"{name_of(path)} has {count} mistakes:{listing}") from error
