"""`extender serve`."""

from pathlib import Path

import click

from extender._cli.options import (
    FILE,
    duration,
    host_and_port,
    kubeconfig_option,
    namespaced_name,
    plugin_option,
)

_MIN_STALENESS = 3  # a watch's timeout is a third of it, in whole seconds


@click.command(context_settings={"auto_envvar_prefix": "EXTENDER", "show_default": True})
@kubeconfig_option
@click.option(
    "--listen",
    type=host_and_port,
    default="127.0.0.1:8888",
    metavar="HOST:PORT",
    help="Where kube-scheduler calls. Beyond loopback it needs mutual TLS, or --insecure.",
)
@click.option(
    "--health-listen",
    type=host_and_port,
    metavar="HOST:PORT",
    help="A second address, with only /livez, /readyz and /metrics.",
)
@click.option("--policy", type=FILE, help="The policy. Default: one rule, of ResourceFit.")
@click.option(
    "--policy-configmap",
    type=namespaced_name,
    metavar="NAMESPACE/NAME",
    help="Follow the key policy.yaml of this ConfigMap, through the plan in NAME-plan.",
)
@click.option(
    "--rule-objects",
    is_flag=True,
    help="Add a rule for each SchedulingRule object. Needs --policy-configmap.",
)
@plugin_option
@click.option(
    "--sync-timeout", type=duration, default="4s", help="How long a verb waits for the gate."
)
@click.option(
    "--max-staleness",
    type=duration,
    default="30s",
    help="Close the gate when the copy of the cluster may be this old.",
)
@click.option(
    "--plan-check-interval",
    type=duration,
    default="10s",
    help="How often the plan is read, in case an event was missed."
    " At most a third of --max-staleness.",
)
@click.option(
    "--binder-lease",
    type=namespaced_name,
    metavar="NAMESPACE/NAME",
    help="Bind only while holding this Lease. Default: NAME-binder beside --policy-configmap,"
    " or else kube-extender-binder in the extender's own namespace.",
)
@click.option(
    "--no-binder-lease",
    is_flag=True,
    help="Bind without a Lease. A restart or a second replica can then break a cap.",
)
@click.option(
    "--peer-selector",
    metavar="LABELS",
    help="Selects the replicas' pods, in the Lease's namespace."
    " /readyz/leadership then fails only if one of them is ready to take over.",
)
@click.option(
    "--scheduler-name",
    "scheduler_names",
    multiple=True,
    metavar="NAME",
    envvar="EXTENDER_SCHEDULER_NAME",
    help="A scheduler that calls this extender, to know its pods before its first call. Others are"
    " learnt from their calls. Default: extender-scheduler, until one has called.",
)
@click.option(
    "--max-moves",
    type=click.IntRange(1, 20),
    default=5,
    help="How many pods the rules with move or repair may be moving at once.",
)
@click.option(
    "--move-timeout",
    type=duration,
    default="5m",
    help="A move has failed if its successor is not Ready this long after it has landed.",
)
@click.option(
    "--placeholder-namespace",
    metavar="NAMESPACE",
    help="Where rules with scaleUp create placeholder pods. Default: the extender's own namespace.",
)
@click.option(
    "--placeholder-form",
    type=click.Choice(["cluster-autoscaler", "karpenter"]),
    default="cluster-autoscaler",
    help="The autoscaler that placeholders are written for.",
)
@click.option(
    "--no-scale-down-protection",
    is_flag=True,
    help="Do not mark the pods that an autoscaler would strand, and take back such marks.",
)
@click.option(
    "--trust-owners",
    is_flag=True,
    hidden=True,
    help="For simulate, whose copy of a cluster may have a DaemonSet's pods without the DaemonSet.",
)
@click.option("--tls-cert", type=FILE, help="The server's certificate, in PEM.")
@click.option("--tls-key", type=FILE, help="Its key.")
@click.option("--client-ca", type=FILE, help="The authority that signs clients' certificates.")
@click.option("--insecure", is_flag=True, help="Let anyone who reaches --listen place pods.")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text")
@click.option("-v", "--verbose", is_flag=True, help="Log every filter and prioritize call too.")
def serve(
    kubeconfig: Path | None,
    listen: tuple[str, int],
    health_listen: tuple[str, int] | None,
    policy: Path | None,
    policy_configmap: tuple[str, str] | None,
    rule_objects: bool,
    plugins: tuple[str, ...],
    sync_timeout: float,
    max_staleness: float,
    plan_check_interval: float,
    binder_lease: tuple[str, str] | None,
    no_binder_lease: bool,
    peer_selector: str | None,
    scheduler_names: tuple[str, ...],
    max_moves: int,
    move_timeout: float,
    placeholder_namespace: str | None,
    placeholder_form: str,
    no_scale_down_protection: bool,
    trust_owners: bool,
    tls_cert: Path | None,
    tls_key: Path | None,
    client_ca: Path | None,
    insecure: bool,
    log_format: str,
    verbose: bool,
) -> None:
    """Answer kube-scheduler. Each flag is also a variable, such as EXTENDER_MAX_STALENESS."""
    import uvloop

    from extender._app import Settings
    from extender._cli.loading import policy_from, registry_with
    from extender._framework.feeds import forbid_stray_feeds
    from extender._framework.policy import DEFAULT_POLICY, parse_policy
    from extender._kube.credentials import CredentialsError
    from extender._server import serve as server
    from extender._server.listener import Address, ListenError, mutual_tls
    from extender._telemetry import logs

    tls_files = [each for each in (tls_cert, tls_key, client_ca) if each]
    if policy and policy_configmap:
        raise click.UsageError("give --policy or --policy-configmap, not both")
    if binder_lease and no_binder_lease:
        raise click.UsageError("give --binder-lease or --no-binder-lease, not both")
    if rule_objects and not policy_configmap:
        raise click.UsageError("--rule-objects needs --policy-configmap, which names the plan")
    if max_staleness < _MIN_STALENESS:
        raise click.UsageError(f"--max-staleness must be at least {_MIN_STALENESS}s")
    if len(tls_files) not in (0, 3):
        raise click.UsageError("mutual TLS needs all of --tls-cert, --tls-key and --client-ca")
    if not (Address(*listen).is_loopback or tls_files or insecure):
        raise click.UsageError(
            "whoever reaches --listen can place pods, so beyond loopback it needs mutual TLS"
            " (--tls-cert, --tls-key, --client-ca) or --insecure"
        )
    logs.configure(log_format, verbose=verbose)
    registry = registry_with(plugins)
    forbid_stray_feeds()
    settings = Settings(
        registry=registry,
        policy=policy_from(policy, registry) if policy else parse_policy(DEFAULT_POLICY, registry),
        policy_config_map=policy_configmap,
        rule_objects=rule_objects,
        binder_lease=binder_lease,
        no_binder_lease=no_binder_lease,
        trust_owners=trust_owners,
        scheduler_names=scheduler_names,
        max_moves=max_moves,
        move_timeout=move_timeout,
        placeholder_namespace=placeholder_namespace,
        placeholder_form=placeholder_form,
        scale_down_protection=not no_scale_down_protection,
        sync_timeout=sync_timeout,
        max_staleness=max_staleness,
        plan_check_interval=plan_check_interval,
    )
    try:
        tls = mutual_tls(*tls_files) if tls_files else None
        health = Address(*health_listen) if health_listen else None
        uvloop.run(server.serve(settings, kubeconfig, Address(*listen), health, tls, peer_selector))
    except (CredentialsError, ListenError) as error:
        raise click.ClickException(str(error)) from error
