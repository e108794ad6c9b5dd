"""`extender check`."""

import logging
from pathlib import Path

import click

from extender._cli.options import duration, kubeconfig_option, output_option, plugin_option
from extender._cli.terminal import plural, print_json
from extender._model.text import printable


@click.command()
@click.argument(
    "path",
    metavar="POLICY",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
)
@plugin_option
@click.option("--live", is_flag=True, help="Also report what breaks each rule today. Only reads.")
@kubeconfig_option
@click.option(
    "--timeout",
    type=duration,
    default="2m",
    help="How long --live may take to read the cluster. Default: 2m.",
)
@output_option
def check(
    path: Path,
    plugins: tuple[str, ...],
    live: bool,
    kubeconfig: Path | None,
    timeout: float,
    output: str,
) -> None:
    """Validate a policy, and try it on a cluster. With - as POLICY, read standard input."""
    from extender._cli.loading import name_of, policy_from, registry_with

    _silence_logs()
    policy = policy_from(path, registry_with(plugins))
    if output == "text":
        click.echo(printable(f"{name_of(path)} is valid: {plural(len(policy), 'rule')}."))
    if not live:
        if output == "json":
            entries = [spec.entry for spec in policy]
            fields = "name", "plugin", "mode", "weight"
            print_json({"rules": [{f: getattr(entry, f) for f in fields} for entry in entries]})
        return

    import uvloop

    from extender._cli.check_report import live_report, print_report
    from extender._cli.live_cluster import load_cluster

    report = live_report(uvloop.run(load_cluster(policy, kubeconfig, timeout)))
    if output == "json":
        print_json(report)
    else:
        print_report(report)


def _silence_logs() -> None:
    """The report or the one error says it all, where a server would narrate."""
    import structlog

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    logging.disable()
