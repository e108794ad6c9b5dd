"""`extender check-hami`."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from extender._cli.options import kubeconfig_option, output_option
from extender._cli.terminal import plural, print_json, say, section, silence_logs

if TYPE_CHECKING:
    from extender._kube.client import KubeClient
    from extender._plugins.gpu_share.switching import Survey

_HAMIS = {"labelSelector": "app.kubernetes.io/component=hami-scheduler"}
_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
_SHOWN = 3


@click.command(short_help="List what a cluster uses of HAMi that GPUShare lacks.")
@kubeconfig_option
@output_option
def check_hami(kubeconfig: Path | None, output: str) -> None:
    """List what a cluster uses of HAMi that GPUShare lacks, and print the rule for its settings.

    It only lists pods, nodes, and the ConfigMaps and Deployment of HAMi's scheduler.
    """
    import uvloop
    import yaml

    silence_logs()
    survey, notes = uvloop.run(_survey(kubeconfig))
    rule = {"name": "gpu", "plugin": "GPUShare"} | ({"args": survey.args} if survey.args else {})
    gaps = survey.gaps.items()
    if output == "json":
        lacking = [gap._asdict() | {"usedBy": users} for gap, users in gaps]
        counts = {"nodes": survey.nodes, "pods": survey.pods}
        print_json({**counts, "rule": rule, "lacking": lacking, "notes": notes})
        return
    say(f"HAMi has {plural(survey.nodes, 'NVIDIA node')} and {plural(survey.pods, 'GPU pod')}.")
    for note in notes:
        say(note)
    if not gaps:
        say("Nothing was found that GPUShare lacks.")
    rows = [[gap.feature, f"{gap.advice}. Used by {_some(users)}"] for gap, users in gaps]
    section(["LACKING", "WHAT TO DO"], rows)
    click.echo(
        f"\nThe rule for these settings:\n\n{yaml.safe_dump([rule], sort_keys=False)}", nl=False
    )


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else ""
    return ", ".join(names[:_SHOWN]) + more


async def _survey(kubeconfig: Path | None) -> tuple["Survey", list[str]]:
    """With notes on what it could not read."""
    from extender._kube.client import connect
    from extender._kube.credentials import CredentialsError
    from extender._kube.errors import ApiError
    from extender._plugins.gpu_share.switching import Survey

    survey = Survey()
    try:
        async with connect(kubeconfig) as client:
            try:
                notes = await _read_settings(client, survey)
            except ApiError as error:
                if error.status != 403:
                    raise
                notes = [f"HAMi's settings were not all read: {error}"]
            async for node in _listed(client, "v1", "nodes", {}):
                survey.add_node(node)
            async for pod in _listed(client, "v1", "pods", _UNFINISHED):
                survey.add_pod(pod)
    except (ApiError, CredentialsError) as error:
        raise click.ClickException(" ".join(str(error).split())) from error
    return survey, notes


async def _read_settings(client: "KubeClient", survey: "Survey") -> list[str]:
    import msgspec
    import yaml

    from extender._plugins.gpu_share.switching import key_of

    notes = ["HAMi's device-config.yaml was not found, so its defaults are assumed."]
    async for found in _listed(client, "v1", "configmaps", _HAMIS):
        if text := found.get("data", {}).get("device-config.yaml"):
            try:
                config = msgspec.convert(yaml.safe_load(text), dict[str, Any])
                nvidia = msgspec.convert(config.get("nvidia") or {}, dict[str, Any])
                survey.add_settings(key_of(found), nvidia)
            except (yaml.YAMLError, ValueError, RecursionError) as error:
                cause = " ".join(str(error).split())
                raise click.ClickException(f"ConfigMap {key_of(found)}: {cause}") from error
            notes = []
    async for found in _listed(client, "apps/v1", "deployments", _HAMIS):
        survey.add_scheduler(found)
    return notes


async def _listed(
    client: "KubeClient", api_version: str, resource: str, selector: dict[str, str]
) -> AsyncIterator[dict[str, Any]]:
    import msgspec

    from extender._kube.resource import Resource

    query: dict[str, str | int] = {"limit": 500, **selector}
    while True:
        page = msgspec.json.decode(await client.list(Resource(api_version, resource), "", query))
        for item in page.get("items") or ():
            yield item
        if not (token := page["metadata"].get("continue")):
            return
        query["continue"] = token
