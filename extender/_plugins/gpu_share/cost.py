"""What a pod costs its namespace's quotas: the most that its containers hold at one time."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from extender import Node, Pod
from extender._plugins.gpu_share import hami
from extender._plugins.gpu_share.cards import Amounts, Cards, excluding
from extender._plugins.gpu_share.ledger import shares_of
from extender._plugins.gpu_share.quotas import MEMORY, Use
from extender._plugins.gpu_share.request import Consumer, Request

OVER_MEMORY = "the namespace's quota of GPU memory would be exceeded"
OVER_CORES = "the namespace's quota of GPU cores would be exceeded"

_LARGEST_CARD = 2**31  # MiB, beyond what a register can list


def within(left: Amounts, request: Request, cards: Cards) -> Cards | str:
    """The cards, with those closed on which a percentage would cost too much. Or the reason."""
    at_most = _asked(request, _LARGEST_CARD)
    if at_most.cores > left.cores:
        return OVER_CORES
    if at_most.memory <= left.memory:
        return cards
    sizes = sorted({card.capacity.memory for card in cards.each}, reverse=True)
    for size in sizes:
        if _asked(request, size).memory <= left.memory:
            larger = (card.capacity.memory > size for card in cards.each)
            return cards if size == sizes[0] else excluding(cards, larger)
    return OVER_MEMORY


def figures(uses: Iterable[Use], request: Request, cards: Cards) -> str:
    """With what the pod would cost on the smallest of the cards."""
    asked = _asked(request, min(card.capacity.memory for card in cards.each))
    return "; ".join(
        f"quota {use.quota}: {use.used} + {getattr(asked, use.resource)} of {use.hard}"
        f" {'MiB' if use.resource == MEMORY else 'cores'}"
        for use in uses
    )


def granted(pod: Pod, request: Request, node: Node) -> Amounts:
    """Its author can rewrite the annotation, so it never costs less than it has asked for."""
    sizes = {}
    with suppress(ValueError):
        devices = hami.parse_register(node.annotations.get(hami.REGISTER, ""))
        sizes = {device.id: device.devmem for device in devices}
    largest = max(sizes.values(), default=0)
    try:
        named = {consumer.position: shares for consumer, shares in shares_of(pod, request)}
    except ValueError:
        return _asked(request, largest)

    def held(consumer: Consumer) -> Amounts:
        ask, memory, cores = consumer.ask, 0, 0
        for share in named.get(consumer.position, ()):
            size = sizes.get(share.uuid, largest)
            memory += max(share.memory or size, ask.memory_of(size))
            cores += max(share.cores, ask.cores)
        return Amounts(0, memory, cores)

    remaining = (each for each in request.consumers if not (each.init and pod.initialized))
    return _peak((consumer, held(consumer)) for consumer in remaining)


@lru_cache(maxsize=1024)
def _asked(request: Request, size: int) -> Amounts:
    return _peak(
        (each, Amounts(0, each.cards * each.ask.memory_of(size), each.cards * each.ask.cores))
        for each in request.consumers
    )


def _peak(holdings: Iterable[tuple[Consumer, Amounts]]) -> Amounts:
    running = peak = Amounts()
    for consumer, amounts in holdings:
        peak = peak.at_least(total := running.plus(amounts))
        if not consumer.init:
            running = total
    return peak
