"""`extender scheduler-config`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click
import yaml

from extender._cli.options import FILE, http_url, plugin_option
from extender._server import scheduler_config as config

if TYPE_CHECKING:
    from extender._framework.policy import Policy

_KUBEADM_KUBECONFIG = "/etc/kubernetes/scheduler.conf"


def _minor_version(text: str) -> tuple[int, int]:
    if not (found := re.match(r"v?(\d{1,3})\.(\d{1,3})\b", text)):
        raise ValueError(f"{text!r} is not a version such as 1.31")
    return int(found[1]), int(found[2])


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
    "--skip-scores/--no-skip-scores",
    default=None,
    help="Do not ask the extender for scores, which saves a call. Default: only if --policy is"
    " given, and none of its rules scores.",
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
@click.option(
    "--kubeconfig",
    metavar="PATH",
    help="kube-scheduler's kubeconfig. Default: its pod's service account, but for"
    f" default-scheduler, $KUBECONFIG or else {_KUBEADM_KUBECONFIG}.",
)
@click.option("--client-certificate", metavar="PATH", help="kube-scheduler's, for mutual TLS.")
@click.option("--client-key", metavar="PATH", help="Its key.")
@click.option("--certificate-authority", metavar="PATH", help="Who signed the extender's own.")
@click.option(
    "--kubernetes-version",
    type=_minor_version,
    metavar="VERSION",
    default="1.33",
    help="kube-scheduler's. Give it if it is older than the default, for a shorter backoff.",
)
@click.option("--policy", type=FILE, help="Fit the configuration to this policy.")
@plugin_option
def scheduler_config(
    weight: int,
    skip_scores: bool | None,
    url: str,
    scheduler_name: str,
    kubeconfig: str | None,
    client_certificate: str | None,
    client_key: str | None,
    certificate_authority: str | None,
    kubernetes_version: tuple[int, int],
    policy: Path | None,
    plugins: tuple[str, ...],
) -> None:
    """Print a KubeSchedulerConfiguration that fits this extender.

    Each PATH is written as it is given, for kube-scheduler to open.
    """
    tls_files = [each for each in (client_certificate, client_key, certificate_authority) if each]
    if tls_files and not (len(tls_files) == 3 and url.startswith("https:")):
        raise click.UsageError(
            "mutual TLS needs an https --url, and all of --client-certificate, --client-key"
            " and --certificate-authority"
        )
    if not kubeconfig and scheduler_name == "default-scheduler":
        kubeconfig = _static_pods_kubeconfig()
    rules: Policy = ()
    if policy is not None:
        from extender._cli.loading import policy_from, registry_with

        rules = policy_from(policy, registry_with(plugins))
    if skip_scores is None:
        skip_scores = policy is not None and not any(rule.scores_nodes for rule in rules)
    configuration = config.scheduler_config(
        url=url,
        weight=weight,
        scheduler_name=scheduler_name,
        unadvertised={name for r in rules for name in r.build_plugin().unadvertised_resources},
        all_nodes=any(rule.needs_all_nodes for rule in rules),
        skip_scores=skip_scores,
        version=kubernetes_version,
        kubeconfig=kubeconfig,
        tls=config.ClientTls(*tls_files) if tls_files else None,
    )
    click.echo(yaml.safe_dump(configuration, sort_keys=False), nl=False)


def _static_pods_kubeconfig() -> str:
    """The cluster's own scheduler has no service account to fall back on."""
    files = [each for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    if len(set(files)) > 1:
        raise click.UsageError("KUBECONFIG names several files; give --kubeconfig with one")
    return files[0] if files else _KUBEADM_KUBECONFIG
