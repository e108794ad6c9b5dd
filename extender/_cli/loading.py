"""Loads plugins and a policy file, with errors fit for a terminal."""

from collections.abc import Iterable
from pathlib import Path

import click

from extender._framework.policy import Policy, PolicyError, load_policy
from extender._framework.registry import PluginError, Registry, load_plugins
from extender._plugins import BUILT_IN


def registry_with(plugins: Iterable[str]) -> Registry:
    try:
        return load_plugins(BUILT_IN, plugins)
    except PluginError as error:
        raise click.ClickException(str(error)) from error


def policy_from(path: Path, registry: Registry) -> Policy:
    try:
        return load_policy(path, registry)
    except PolicyError as error:
        count = len(error.mistakes)
        if count == 1:
            raise click.ClickException(f"{path}: {error}") from error
        listing = "".join(f"\n  {mistake}" for mistake in error.mistakes)
        raise click.ClickException(f"{path} has {count} mistakes:{listing}") from error
