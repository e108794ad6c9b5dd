"""Takes figures from processes, and prints them."""

import os
import re
import statistics
from pathlib import Path


def peak_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def in_turns(contenders, rounds):
    """Each contender once a round, starting with another each time."""
    names = list(contenders)
    for turn in range(rounds):
        shift = turn % len(names)
        yield from names[shift:] + names[:shift]


def spread(values, digits=2):
    """The median, with the lowest and the highest."""
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def ratio(ours, theirs):
    """Taken within each round, so that a slow minute of the machine affects both sides."""
    return spread([a / b for a, b in zip(ours, theirs, strict=True)])


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    print("|---" * len(columns) + "|", flush=True)
