import os
import platform

import click

from bench import burst, scale, startup, throughput

BENCHMARKS = {"throughput": throughput, "scale": scale, "startup": startup, "burst": burst}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
def main(names, rounds):
    """Run the named benchmarks, or all, and print Markdown tables. Keep the machine idle."""
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}.")
    print(f"Each figure is the median of {rounds} rounds, with the lowest and the highest.")
    for name in names or BENCHMARKS:
        BENCHMARKS[name].run(rounds)


main()
