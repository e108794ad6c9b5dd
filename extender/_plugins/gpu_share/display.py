"""What operators see of the ledgers in `extender explain` and `extender status`."""

from collections.abc import Iterator, Mapping

from extender._plugins.gpu_share.cards import Card, Obstacle, obstacle
from extender._plugins.gpu_share.ledger import Ledger
from extender._plugins.gpu_share.quotas import CORES, MEMORY, Quotas
from extender._plugins.gpu_share.request import Ask, Request, Uuids

Row = dict[str, str | float]

_GONE: Row = {"model": "?", "slots": "0/0", "MiB": "0/0", "cores": "0/0"}
_UNKNOWN: Row = dict.fromkeys(("model", "slots", "MiB", "cores"), "?")
_UNITS = "slots", "MiB", "cores"
_MAX_HOLDERS = 3


def figures(request: Request, uuids: Uuids | None, ledger: Ledger) -> str | None:
    """Each card's state, for the container that has the fewest cards to spare."""
    if ledger.problems:
        return _problem(ledger)
    if not ledger.devices:
        return None
    cards = ledger.cards_for(uuids).each
    consumer = min(
        request.consumers,
        key=lambda each: sum(not obstacle(card, each.ask) for card in cards) - each.cards,
    )
    indexes: dict[str, list[str]] = {}
    for device, card in zip(ledger.devices, cards, strict=True):
        indexes.setdefault(_state(card, consumer.ask), []).append(str(device.index))
    states = [f"GPU {','.join(alike)}: {state}" for state, alike in indexes.items()]
    return "; ".join([f"wants {consumer.cards} of {len(cards)} GPUs", *states])


def _state(card: Card, ask: Ask) -> str:
    used, needed, capacity = card.used, card.needed_by(ask), card.capacity
    memory = f"{used.memory} + {needed.memory} of {capacity.memory} MiB"
    cores = f"{used.cores} + {needed.cores} of {capacity.cores} cores"
    match obstacle(card, ask):
        case Obstacle.CLOSED | Obstacle.EXCLUDED:
            return card.closed or f"{card.model} in mode {card.mode} is not accepted"
        case Obstacle.SLOTS:
            return f"{used.slots} of {capacity.slots} slots"
        case Obstacle.SHARED:
            return f"shared, with {used.slots} of {capacity.slots} slots"
    return f"{memory}, {cores}"


def overfull(ledger: Ledger) -> str:
    return "; ".join(
        f"GPU {device.index}: {used} of {capacity} {unit}"
        for device, card in zip(ledger.devices, ledger.cards.each, strict=True)
        for used, capacity, unit in zip(card.used, card.capacity, _UNITS, strict=True)
        if used > capacity
    )


def rows(ledgers: Mapping[str, Ledger], vanished: Mapping[tuple[str, str], list[str]]) -> list[Row]:
    """One for each card. `status` shows only the first rows, so those in trouble come first."""
    lost: list[Row] = [
        {"node": node, "gpu": uuid, **_GONE, "state": f"vanished, held by {_some(pods)}"}
        for (node, uuid), pods in vanished.items()
    ]
    listed = [row for name in sorted(ledgers) for row in _rows_of(name, ledgers[name])]
    rank = {"unhealthy": 0, "cordoned": 2, "in MIG mode": 2, "open": 2}
    return lost + sorted(listed, key=lambda row: rank.get(str(row["state"]), 1))


def _rows_of(name: str, ledger: Ledger) -> Iterator[Row]:
    problem = _problem(ledger)
    if problem and not ledger.devices:
        yield {"node": name, "gpu": "?", **_UNKNOWN, "state": problem}
    for device, card in zip(ledger.devices, ledger.cards.each, strict=True):
        slots, memory, cores = map("{}/{}".format, card.used, card.capacity)
        use = {"model": card.model, "slots": slots, "MiB": memory, "cores": cores}
        state = (problem if device.health else None) or card.closed or "open"
        yield {"node": name, "gpu": device.id, **use, "state": state}


def _some(pods: list[str]) -> str:
    more = len(pods) - _MAX_HOLDERS
    return ", ".join(pods[:_MAX_HOLDERS]) + (f" and {more} more" if more > 0 else "")


def namespace_rows(quotas: Quotas) -> list[Row]:
    """One for each quota, and one for what each namespace holds in all."""
    found: dict[tuple[str, str], dict[str, str]] = {
        (namespace, ""): {MEMORY: str(used.memory), CORES: str(used.cores)}
        for namespace, used in quotas.used_by_namespace()
    }
    for use in quotas.all_uses():
        found.setdefault((use.namespace, use.quota), {})[use.resource] = f"{use.used}/{use.hard}"
    return [
        {
            "namespace": namespace,
            "quota": quota or "<all pods>",
            "MiB": cells.get(MEMORY, "-"),
            "cores": cells.get(CORES, "-"),
            **({"problem": flaw} if (flaw := quotas.flaws(namespace).get(quota)) else {}),
        }
        for (namespace, quota), cells in sorted(found.items())
    ]


def _problem(ledger: Ledger) -> str | None:
    return min(ledger.problems.values(), default=None)
