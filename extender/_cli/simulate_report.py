"""The report of `extender simulate`. With two policies, each figure reads "first | second"."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from extender._cli.terminal import Cell, Row, plural, say, section, table
from extender._simulation.errors import Note
from extender._simulation.reasons import Reason
from extender._simulation.result import Outcome, Result, State, Use

T = TypeVar("T")

_MAX_WORKLOADS = 20
_MAX_MOVES = 20
_MAX_EXPLAINED = 8
_MAX_STOPS = 2
_MAX_REASONS = 4
_ORIGINS = {
    "added": "added",
    "displaced": "displaced",
    "fill": "fill",
    "evicted": "victim",
    "moved": "moved",
    "waiting": "was pending",
}


def print_report(results: Sequence[Result]) -> None:
    first = results[0]
    nodes = sum(use.nodes for use in first.before.zones.values())
    pods = sum(use.pods for use in first.before.zones.values())
    removed = f" {plural(len(first.removed_nodes), 'node')} removed." * bool(first.removed_nodes)
    say(f"The copy has {plural(pods, 'pod')} on {plural(nodes, 'node')}.{removed}")
    for result in results:
        counts = f"{result.placed:,} placed, {result.pending:,} pending, {result.evicted:,} evicted"
        moved = f", {result.moved:,} moved" * any(each.moved for each in results)
        say(Cell(f"Under {result.policy}: {counts}{moved}.", bold=True))
    if not any(result.workloads for result in results):
        say("There was no pod to place. Ask with --add, --fill or --without-nodes.")
    _print_workloads(results)
    for result in results:
        suffix = f" under {result.policy}" * (len(results) > 1)
        _print_moves(result, suffix)
        _print_reasons(result, suffix)
    _print_zones(results)
    _print_reports(results)
    if notes := list(dict.fromkeys(_note(note) for result in results for note in result.notes)):
        say()
        say(Cell("How the copy differs from the cluster:", bold=True))
        table([["-", note] for note in notes])


def _beside(items: Sequence[T], show: Callable[[T], object]) -> str:
    return " | ".join(str(show(item)) for item in items)


def _title(outcome: Outcome) -> str:
    return f"{outcome.kind.lower()} {outcome.namespace}/{outcome.name}"


def _notable(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """What went wrong comes first, and what was wrong already comes last."""
    return sorted(outcomes, key=lambda o: (o.origin == "waiting", not (o.stops or o.evicted)))


def _print_workloads(results: Sequence[Result]) -> None:
    by_policy = [{(_title(o), o.origin): o for o in result.workloads} for result in results]
    everything = _notable([outcome for result in results for outcome in result.workloads])
    has_moves = any(result.moved for result in results)
    rows: list[Row] = []
    for key in dict.fromkeys((_title(outcome), outcome.origin) for outcome in everything):
        sides = [each.get(key, Outcome("", "", "", key[1])) for each in by_policy]
        pending, evicted = any(o.pending for o in sides), any(o.evicted for o in sides)
        rows.append(
            [
                key[0],
                _ORIGINS[key[1]],
                _beside(sides, lambda o: o.placed),
                Cell(_beside(sides, lambda o: o.pending), "red" if pending else None),
                Cell(_beside(sides, lambda o: o.evicted), "yellow" if evicted else None),
                *[_beside(sides, lambda o: o.moved)] * has_moves,
            ]
        )
    headings = ["WORKLOAD", "PODS", "PLACED", "PENDING", "EVICTED", *["MOVED"] * has_moves]
    section(headings, rows[:_MAX_WORKLOADS], len(rows) - _MAX_WORKLOADS)


def _print_moves(result: Result, suffix: str) -> None:
    rows: list[Row] = [
        [move.pod, move.source, move.node, move.rule, move.waiting_pod or "a repair"]
        for move in result.moves[:_MAX_MOVES]
    ]
    section([f"MOVED{suffix}", "FROM", "TO", "RULE", "FOR"], rows, result.moved - _MAX_MOVES)
    for rule, why in result.unrepaired.items():
        say()
        say(Cell(f"rule {rule}: stays broken{suffix}", bold=True))
        say(why, indent=2)


def _print_reasons(result: Result, suffix: str) -> None:
    held = [outcome for outcome in _notable(result.workloads) if outcome.stops or outcome.delayed]
    for outcome in held[:_MAX_EXPLAINED]:
        for stop in outcome.stops[:_MAX_STOPS]:
            what = f"{stop.pods:,} pending" if stop.pods else f"no more than {outcome.placed:,} fit"
            say()
            say(Cell(f"{_title(outcome)}: {what}{suffix}", bold=True))
            table([_reason(reason) for reason in stop.reasons[:_MAX_REASONS]], indent=2)
            if (more := len(stop.reasons) - _MAX_REASONS) > 0:
                say(f"... and {plural(more, 'more reason')}", indent=2)
        if outcome.unhelped:
            say(outcome.unhelped, indent=2)
        if others := sum(stop.pods for stop in outcome.stops[_MAX_STOPS:]):
            say(f"... and {others:,} pending for other reasons; -o json has them all")
        for rule, pods in outcome.delayed.items():
            say()
            say(f"{_title(outcome)}: rule {rule} delays {pods:,} of the placed{suffix}")
    if (more := len(held) - _MAX_EXPLAINED) > 0:
        say()
        say(f"... and {plural(more, 'more workload')}{suffix}; -o json has them all")


def _reason(reason: Reason) -> Row:
    by = f"rule {reason.rule}" if reason.rule else reason.filter or "kube-scheduler"
    return [plural(reason.nodes, "node") if reason.nodes else "any node", by, reason.text]


def _print_zones(results: Sequence[Result]) -> None:
    before = results[0].before.zones
    zones = results[0].after.zones | before
    offered = {name for use in zones.values() for name in use.allocatable}
    gpus = sorted(name for name in offered if re.search(r"/.*(gpu|mig-)", name))

    def count(name: str) -> Callable[[Use], str]:
        return lambda use: f"{use.requests.get(name, 0):,g}/{use.allocatable.get(name, 0):,g}"

    def share(name: str) -> Callable[[Use], str]:
        return lambda use: f"{use.requests.get(name, 0) / (use.allocatable.get(name) or 1):.0%}"

    columns: dict[str, Callable[[Use], str]] = {
        "NODES": lambda use: f"{use.nodes:,}",
        "PODS": lambda use: f"{use.pods:,}",
        "CPU": share("cpu"),
        "MEMORY": share("memory"),
    } | {name: count(name) for name in gpus}
    rows = []
    for zone in sorted(zones):
        was = before.get(zone, Use())
        after = [result.after.zones.get(zone, Use()) for result in results]
        cells = (_change(show(was), [show(use) for use in after]) for show in columns.values())
        rows.append([zone or "<none>", *cells])
    section(["ZONE", *columns], rows)


def _change(before: str, after: Sequence[str]) -> str:
    if set(after) == {before}:
        return before
    return f"{before} -> {after[0] if len(set(after)) == 1 else _beside(after, str)}"


def _print_reports(results: Sequence[Result]) -> None:
    def totals(states: Sequence[State]) -> list[dict[tuple[str, str], str]]:
        return [dict(_totals(state.reports)) for state in states]

    before = {k: v for each in totals([r.before for r in results]) for k, v in each.items()}
    after = totals([result.after for result in results])
    before |= {key: "0/0" for each in after for key in each if key not in before}
    rows = [
        [*key, _change(was, [each.get(key, "-") for each in after])] for key, was in before.items()
    ]
    section(["RULE", "COUNTS", "USED"], rows)


def _totals(reports: dict[str, list[dict[str, Any]]]) -> Iterator[tuple[tuple[str, str], str]]:
    """The sums of a plugin's columns that read used/capacity, as GPUShare's do for each card."""
    for rule, rows in reports.items():
        used, capacity = Counter[str](), Counter[str]()
        for column, value in (cell for row in rows for cell in row.items()):
            if match := re.fullmatch(r"([0-9]{1,20})/([0-9]{1,20})", str(value)):
                used[column] += int(match[1])
                capacity[column] += int(match[2])
        for column in capacity:
            yield (rule, column), f"{used[column]:,}/{capacity[column]:,}"


def _note(note: Note) -> str:
    more = note.count - len(note.examples)
    names = ", ".join(note.examples) + (f" and {more:,} more" if more else "")
    return f"{note.subject} ({names}): {note.effect}."
