"""What operators see of the ledgers: in `extender explain`, `extender status` and the metrics."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from extender import Gauge
from extender._plugins.gpu_share.cards import Card, Obstacle, free_portion, obstacle
from extender._plugins.gpu_share.fragmentation import Mix, unusable
from extender._plugins.gpu_share.ledger import Ledger
from extender._plugins.gpu_share.request import Ask, Request, Uuids

_MEANINGS = {
    "gpu_cards": "Cards that the nodes have registered.",
    "gpu_allocated_cards": "Capacity that pods hold: of each card, its memory or its cores.",
    "gpu_fragmented_cards": "Free capacity that a pod drawn from the present mix could not use.",
    "gpu_closed_cards": "Cards that take no new pod: unhealthy, cordoned, or with unknown use.",
}


def figures(request: Request, uuids: Uuids | None, ledger: Ledger) -> str | None:
    """Each card's state, for the container that has the fewest cards to spare."""
    if ledger.problems:
        return _problem(ledger)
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


def rows(ledgers: Mapping[str, Ledger]) -> Iterator[dict[str, str | float]]:
    for name, ledger in sorted(ledgers.items()):
        problem = _problem(ledger)
        if problem and not ledger.devices:
            unknown = dict.fromkeys(("gpu", "model", "slots", "MiB", "cores"), "?")
            yield {"node": name, **unknown, "state": problem}
        for device, card in zip(ledger.devices, ledger.cards.each, strict=True):
            slots, memory, cores = map("{}/{}".format, card.used, card.capacity)
            use = {"model": card.model, "slots": slots, "MiB": memory, "cores": cores}
            yield {"node": name, "gpu": device.id, **use, "state": problem or card.closed or "open"}


def gauges(ledgers: Collection[Ledger], mix: Mix) -> Iterator[Gauge]:
    totals: dict[str, Counter[str]] = {}
    for ledger in ledgers:
        short_of_cpu = mix.short_of_cpu(
            ledger.node.allocatable["cpu"] - ledger.node.requests["cpu"]
        )
        for card in ledger.cards.each:
            allocated, closed = card.portion(card.used), bool(card.closed or ledger.problems)
            usable = (free_portion(card) - unusable(mix, card)) * (1 - short_of_cpu)
            values = 1, allocated, 0 if closed else 1 - allocated - usable, closed
            totals.setdefault(card.model, Counter()).update(
                dict(zip(_MEANINGS, values, strict=True))
            )
    for model, total in totals.items():
        for name, meaning in _MEANINGS.items():
            yield Gauge(name, meaning, round(total[name], 3), {"model": model})
    malformed = sum(bool(ledger.problems) for ledger in ledgers)
    yield Gauge("gpu_malformed_nodes", "Nodes whose GPUs a bad annotation has closed.", malformed)


def _problem(ledger: Ledger) -> str | None:
    return min(ledger.problems.values(), default=None)
