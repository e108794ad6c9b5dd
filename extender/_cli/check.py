"""`extender check`."""

from pathlib import Path

import click

from extender._cli.options import duration, kubeconfig_option, output_option, plugin_option
from extender._cli.terminal import plural, print_json, silence_logs
from extender._model.text import printable


class _RulesBroken(click.ClickException):
    exit_code = 3


@click.command(short_help="Validate rules, and try them on a cluster.")
@click.argument(
    "paths",
    metavar="POLICY...",
    nargs=-1,
    type=click.Path(exists=True, allow_dash=True, path_type=Path),
)
@plugin_option
@click.option("--live", is_flag=True, help="Also report what breaks each rule today. Only reads.")
@click.option(
    "--fail-on-breach",
    is_flag=True,
    help=f"With --live, exit with {_RulesBroken.exit_code} if an enforced rule would have pods"
    " move, would keep one from its volumes, or cannot be tried.",
)
@click.option("--rule-objects", is_flag=True, help="Add the cluster's SchedulingRules.")
@kubeconfig_option
@click.option(
    "--timeout",
    type=duration,
    default="2m",
    help="How long --live may take to read the cluster. Default: 2m.",
)
@output_option
def check(
    paths: tuple[Path, ...],
    plugins: tuple[str, ...],
    live: bool,
    fail_on_breach: bool,
    rule_objects: bool,
    kubeconfig: Path | None,
    timeout: float,
    output: str,
) -> None:
    """Validate rules, and try them on a cluster.

    POLICY is a file that holds a policy or SchedulingRules, a folder of such files, or - for
    standard input.
    """
    if not paths and not rule_objects:
        raise click.UsageError("Missing argument 'POLICY'.")
    if fail_on_breach and not live:
        raise click.UsageError("--fail-on-breach needs --live")

    from extender._cli.loading import list_rule_objects, name_of, registry_with, rules_from

    silence_logs()
    in_cluster = list_rule_objects(kubeconfig) if rule_objects else []
    policy = rules_from(paths, registry_with(plugins), in_cluster)
    if output == "text":
        subject = name_of(paths[0]) if len(paths) == 1 and not rule_objects else "The set of rules"
        click.echo(printable(f"{subject} is valid: {plural(len(policy), 'rule')}."))
    if not live:
        if output == "json":
            fields = "name", "plugin", "mode", "weight"
            print_json({"rules": [dict(zip(fields, rule.summary, strict=True)) for rule in policy]})
        return

    import msgspec
    import uvloop

    from extender._cli.check_report import failures, print_report
    from extender._cli.live_cluster import load_cluster
    from extender._engine.findings import find_breaches

    report = find_breaches(*uvloop.run(load_cluster(policy, kubeconfig, timeout)))
    if output == "json":
        print_json(msgspec.to_builtins(report))
    else:
        print_report(report)
    if fail_on_breach and (causes := failures(report)):
        raise _RulesBroken(printable("; ".join(causes)))
