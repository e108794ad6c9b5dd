import importlib
import os
import pkgutil
import platform
from pathlib import Path

import click

# Every module here that has `run(rounds)` is a benchmark.
_MODULES = {
    each.name: importlib.import_module(f"bench.{each.name}")
    for each in pkgutil.iter_modules([Path(__file__).parent])
    if each.name != "__main__"
}
BENCHMARKS = {name: module for name, module in _MODULES.items() if hasattr(module, "run")}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
def main(names, rounds):
    """Run the named benchmarks, or all, and print Markdown tables. Keep the machine idle."""
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}.")
    print(f"Each figure is the median of {rounds} rounds, with the lowest and the highest.")
    for name in names or BENCHMARKS:
        BENCHMARKS[name].run(rounds)


if __name__ == "__main__":
    main()
