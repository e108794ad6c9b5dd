"""`extender scheduler-config`."""

from pathlib import Path

import click
import yaml

from extender._cli.options import FILE, http_url, plugin_option
from extender._server import scheduler_config as config


@click.command(
    short_help="Print kube-scheduler's configuration.", context_settings={"show_default": True}
)
@click.option(
    "--weight",
    type=click.IntRange(1, 1000),
    default=config.DEFAULT_WEIGHT,
    help="The extender's share in scoring: it adds up to 100 times this to a node's total.",
)
@click.option(
    "--skip-scores", is_flag=True, help="Do not ask the extender for scores, which saves a call."
)
@click.option(
    "--url",
    type=http_url,
    metavar="URL",
    default=config.DEFAULT_URL,
    help="Where the extender listens.",
)
@click.option(
    "--scheduler-name",
    default=config.DEFAULT_NAME,
    help="The schedulerName to serve. Give default-scheduler to configure the cluster's own.",
)
@click.option("--policy", type=FILE, help="Add what kube-scheduler must ignore for this policy.")
@plugin_option
def scheduler_config(
    weight: int,
    skip_scores: bool,
    url: str,
    scheduler_name: str,
    policy: Path | None,
    plugins: tuple[str, ...],
) -> None:
    """Print a KubeSchedulerConfiguration that fits this extender."""
    unadvertised: set[str] = set()
    if policy is not None:
        from extender._cli.loading import policy_from, registry_with

        for rule in policy_from(policy, registry_with(plugins)):
            unadvertised |= rule.plugin.unadvertised_resources
    configuration = config.scheduler_config(
        url=url,
        weight=weight,
        scheduler_name=scheduler_name,
        unadvertised=unadvertised,
        skip_scores=skip_scores,
    )
    click.echo(yaml.safe_dump(configuration, sort_keys=False), nl=False)
