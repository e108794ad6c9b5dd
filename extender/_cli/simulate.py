"""`extender simulate`."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from extender._cli.options import (
    kubeconfig_option,
    output_option,
    plugin_option,
    require_sandbox,
)
from extender._cli.terminal import plural, print_json, silence_logs

_INPUT = click.Path(exists=True, allow_dash=True, path_type=Path)


class _PodsPending(click.ClickException):
    exit_code = 3


@click.command()
@click.argument("path", metavar="POLICY", type=_INPUT)
@click.option(
    "--snapshot",
    "snapshots",
    type=_INPUT,
    multiple=True,
    help="What kubectl get -A -o yaml, or kubectl cluster-info dump -A, wrote. May be repeated.",
)
@click.option("--live", is_flag=True, help="Copy a running cluster instead. Only reads.")
@kubeconfig_option
@click.option(
    "--add",
    type=_INPUT,
    multiple=True,
    help="Apply this file or folder, and place its pods. May be repeated.",
)
@click.option("--fill", type=_INPUT, help="Find how many more pods of this workload fit.")
@click.option(
    "-n", "--namespace", default="", help="For the objects of --add and --fill that name none."
)
@click.option(
    "--without-nodes",
    multiple=True,
    metavar="SELECTOR",
    help="Remove the nodes with these labels, and place their pods again. May be repeated.",
)
@click.option("--compare", type=_INPUT, metavar="POLICY", help="Try this policy too.")
@click.option("--rule-objects", is_flag=True, help="Add the cluster's SchedulingRules.")
@plugin_option
@click.option(
    "--fail-on-pending",
    is_flag=True,
    help=f"Exit with {_PodsPending.exit_code} if the change leaves a pod pending under POLICY.",
)
@output_option
def simulate(
    path: Path,
    snapshots: tuple[Path, ...],
    live: bool,
    kubeconfig: Path | None,
    add: tuple[Path, ...],
    fill: Path | None,
    namespace: str,
    without_nodes: tuple[str, ...],
    compare: Path | None,
    rule_objects: bool,
    plugins: tuple[str, ...],
    fail_on_pending: bool,
    output: str,
) -> None:
    """Try a policy on a copy of a cluster, with a real kube-scheduler.

    Needs Linux and the extra "sandbox". The first run downloads Kubernetes from conda-forge.
    """
    if live == bool(snapshots):
        raise click.UsageError("give either --snapshot FILE or --live")
    if not all(selector.strip() for selector in without_nodes):
        raise click.UsageError("--without-nodes needs a selector, such as kubernetes.io/hostname=a")
    require_sandbox()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _one_line_errors(), _progress_bar() as progress:
        import asyncio

        import msgspec

        from extender._cli import loading
        from extender._cli.simulate_report import print_report
        from extender._simulation import kinds, run
        from extender._simulation.live import read_live
        from extender._simulation.plugin_data import resources_read
        from extender._simulation.snapshot import Snapshot
        from extender._simulation.workloads import read_filler, read_workloads

        silence_logs()
        progress("Reading the cluster", 0, 0)
        registry = loading.registry_with(plugins)
        snapshot = None if live else Snapshot.read(snapshots)
        in_cluster = []
        if rule_objects:
            in_cluster = (
                snapshot.take_rules() if snapshot else loading.list_rule_objects(kubeconfig)
            )
        candidates = []
        for each in [path, compare] if compare else [path]:
            rules = loading.rules_from([each], registry, in_cluster)
            text = loading.policy_text(rules)
            candidates.append(run.Candidate(loading.name_of(each), rules, text, plugins))
        if snapshot is None:
            also = resources_read(sum((each.rules for each in candidates), ()))
            if add:
                also |= {kind.resource for kind in (*kinds.CONTROLLERS, kinds.AUTOSCALERS[0])}
            snapshot = asyncio.run(read_live(kubeconfig, also))
        added = read_workloads(add, snapshot, namespace)
        filler = read_filler(fill, snapshot, namespace) if fill else None
        question = run.Question(snapshot, added, filler, without_nodes)
        results = [run.simulate(question, candidate, progress) for candidate in candidates]

    if output == "json":
        first, *others = msgspec.to_builtins(results)
        print_json(first | {"compare": others[0]} if others else first)
    else:
        print_report(results)
    stranded = sum(each.pending for each in results[0].workloads if each.origin != "waiting")
    if fail_on_pending and stranded:
        raise _PodsPending(f"{plural(stranded, 'pod')} would stay pending")


@contextmanager
def _one_line_errors() -> Iterator[None]:
    from extender._simulation.errors import SimulationError
    from extender.sandbox import SandboxError

    try:
        yield
    except (SimulationError, SandboxError, TimeoutError) as error:
        raise click.ClickException(str(error)) from error


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda doing, done, total: None
        return
    from rich import progress
    from rich.console import Console

    columns = "{task.description}", progress.BarColumn(), "{task.fields[count]}"
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None, count="")

        def show(doing: str, done: int, total: int) -> None:
            count = f"{done:,} of {total:,}" if total else ""
            bar.reset(task, description=doing, completed=done, total=total or 1, count=count)

        yield show
