"""Loads plugins, and rules from files and clusters, with errors fit for a terminal."""

import asyncio
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from extender._cli.rule_files import RuleSet
from extender._framework.document import MAX_BYTES
from extender._framework.policy import (
    InForce,
    Policy,
    PolicyError,
    all_in_force,
    none_in_force,
    read_policy_file,
)
from extender._framework.registry import PluginError, Registry, load_plugins
from extender._model.text import printable
from extender._plan.scheduling_rule import KIND, policy_of
from extender._plugins import BUILT_IN

_STDIN = Path("-")
_SUFFIXES = ".yaml", ".yml", ".json"


def registry_with(plugins: Iterable[str]) -> Registry:
    try:
        return load_plugins(BUILT_IN, plugins)
    except PluginError as error:
        raise click.ClickException(printable(str(error))) from error


def name_of(path: Path) -> str:
    return "standard input" if path == _STDIN else str(path)


def policy_from(path: Path, registry: Registry) -> Policy:
    """A file that is served. It may be older than a check, which must not stop the scheduling."""
    return rules_from([path], registry, in_force=all_in_force)


def rules_from(
    paths: Sequence[Path],
    registry: Registry,
    in_cluster: Sequence[dict[str, Any]] = (),
    in_force: InForce = none_in_force,
) -> Policy:
    """The rules of some files and folders, and those of a cluster's SchedulingRules.

    An object in a file stands in for the cluster's object of that name, as if it were applied.
    Beside files, a bad object in the cluster is only left out: it may be another team's.
    """
    rules, failures = RuleSet(registry, in_force), []
    for path in _files(paths):
        try:
            rules.add_file(_read(path))
        except PolicyError as error:
            failures.append(_describe(name_of(path), error.mistakes))
    if paths and rules.is_empty and not failures:
        names = ", ".join(map(name_of, paths))
        failures.append(printable(f"{names}: there is no SchedulingPolicy or {KIND} in it"))
    replaced, mistakes = set(rules.objects), list[str]()
    for manifest in in_cluster:
        try:
            if manifest.get("metadata", {}).get("name") not in replaced:
                rules.add_object(manifest, is_in_force=bool(paths) and _is_ready(manifest))
        except PolicyError as error:
            mistakes += error.mistakes
    if mistakes and not paths:
        failures.append(_describe("the cluster", mistakes))
    if failures:
        raise click.ClickException("\n".join(failures))
    for mistake in mistakes:
        click.echo(f"Warning: left out the cluster's {mistake}", err=True)
    for name in sorted(rules.objects.keys() - replaced):
        for warning in rules.objects[name].warnings:
            click.echo(f"Warning: the cluster's {warning}", err=True)
    return rules.rules


def list_rule_objects(kubeconfig: Path | None) -> list[dict[str, Any]]:
    """A cluster's SchedulingRules, as they are written, whether or not they are in force."""
    from extender._kube.client import connect
    from extender._kube.credentials import CredentialsError
    from extender._kube.errors import ApiError
    from extender._plan.rule_objects import SCHEDULING_RULES

    async def fetch() -> bytes:
        async with connect(kubeconfig) as client:
            try:
                return await client.list(SCHEDULING_RULES, "", {})
            except ApiError as error:
                raise click.ClickException(printable(f"{client.host}: {error}")) from error

    try:
        return msgspec.json.decode(asyncio.run(fetch()), type=_List).items
    except (CredentialsError, msgspec.DecodeError) as error:
        raise click.ClickException(str(error)) from error


def policy_text(policy: Policy) -> str:
    """One policy file with all these rules, wherever they came from."""
    entries = [rule.entry for rule in policy]
    return policy_of(msgspec.to_builtins(entries, enc_hook=lambda duration: f"{duration:f}s"))


class _List(msgspec.Struct):
    items: list[dict[str, Any]]


def _is_ready(rule: dict[str, Any]) -> bool:
    conditions = (rule.get("status") or {}).get("conditions") or ()
    return any((each.get("type"), each.get("status")) == ("Ready", "True") for each in conditions)


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if path != _STDIN and path.is_dir():
            manifests = (each for each in path.iterdir() if each.suffix in _SUFFIXES)
            yield from sorted(each for each in manifests if each.stem != "kustomization")
        else:
            yield path


def _read(path: Path) -> bytes:
    return sys.stdin.buffer.read(MAX_BYTES + 1) if path == _STDIN else read_policy_file(path)


def _describe(place: str, mistakes: Sequence[str]) -> str:
    if len(mistakes) == 1:
        return f"{printable(place)}: {mistakes[0]}"
    return "\n  ".join([f"{printable(place)} has {len(mistakes)} mistakes:", *mistakes])
