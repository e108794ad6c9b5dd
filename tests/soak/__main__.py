"""`make soak`."""

import sys

import click

from tests.soak.faults import WEIGHTS
from tests.soak.soak import MUTATIONS, run

_SHOWN = 5


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="Fixes the faults, their order and their parameters.")
@click.option("--faults", type=click.IntRange(min=4), default=200)
@click.option("--binds", type=click.IntRange(min=1), default=10_000)
@click.option("--only", type=click.Choice(list(WEIGHTS)), help="Repeat one fault, with no overlap.")
@click.option(
    "--mutation",
    type=click.Choice(sorted(path.stem for path in MUTATIONS.glob("*.py"))),
    help="Take a safeguard out of the extenders. The soak should then fail.",
)
def main(**options):
    """Churn pods and nodes under faults, then check the API server's history."""
    report = run(**options, say=click.echo)
    click.echo(f"\nSeed {options['seed']}: {report.faults.total()} faults, {report.binds} binds")
    for name, value in (*sorted(report.faults.items()), *report.figures.items()):
        click.echo(f"  {name:40} {value}")
    for claim, violations in report.violations.items():
        click.echo(
            f"FAIL  {claim} ({len(violations)} violations)" if violations else f"ok    {claim}"
        )
        for violation in violations[:_SHOWN]:
            click.echo(f"        {violation}")
    sys.exit(not report.passed)


main()
