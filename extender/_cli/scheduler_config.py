"""`extender scheduler-config`."""

import click
import yaml

from extender._cli.options import http_url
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
def scheduler_config(weight: int, url: str, scheduler_name: str) -> None:
    """Print a KubeSchedulerConfiguration that fits this extender."""
    configuration = config.scheduler_config(url=url, weight=weight, scheduler_name=scheduler_name)
    click.echo(yaml.safe_dump(configuration, sort_keys=False), nl=False)
