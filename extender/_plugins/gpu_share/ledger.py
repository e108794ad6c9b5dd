"""Who holds what on one node's cards, rebuilt from the annotations of the node and its pods.

A pod's author can write its annotations but not change its GPU resources. So an annotation counts
only for as many cards as each container asks for, and for no less than the amounts that it names.
"""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property

import msgspec

from extender import Node, Pod
from extender._plugins.gpu_share import hami
from extender._plugins.gpu_share.cards import Amounts, Card, Cards, excluding
from extender._plugins.gpu_share.links import Links
from extender._plugins.gpu_share.request import ALL_CORES, Consumer, Request, Uuids

_NOTHING = Amounts()


class Ledger:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.devices: tuple[hami.Device, ...] = ()
        self.lock: hami.Lock | None = None
        # While there is any, what is free is unknown. By the pod's UID, or "" for the node's own.
        self.problems: dict[str, str] = {}
        self._holdings: dict[str, dict[str, Amounts]] = {}  # by the pod's UID and the card's UUID
        try:
            self.devices = hami.parse_register(node.annotations.get(hami.REGISTER, ""))
        except ValueError as error:
            self.problems[""] = f"the annotation {hami.REGISTER} is malformed: {error}"
        if hami.LOCK in node.annotations:
            with suppress(ValueError):  # the next bind replaces it
                self.lock = hami.parse_lock(node.annotations[hami.LOCK])
        self._links: Links = ()
        if hami.LINKS in node.annotations:
            with suppress(ValueError):  # they only rank the cards
                uuids = tuple(device.id for device in self.devices)
                self._links = hami.parse_links(node.annotations[hami.LINKS], uuids)
        cordoned = hami.split(node.annotations.get(hami.CORDON, ""))
        self._empty = {each.id: _empty_card(each, each.id in cordoned) for each in self.devices}

    @cached_property
    def cards(self) -> Cards:
        """In the order of `devices`."""
        used: defaultdict[str, Amounts] = defaultdict(Amounts)
        for holding in self._holdings.values():
            for uuid, amounts in holding.items():
                used[uuid] = used[uuid].plus(amounts)
        return Cards(
            tuple([card.using(used[uuid]) for uuid, card in self._empty.items()]), self._links
        )

    @property
    def tenants(self) -> int:
        """How many pods have cards here."""
        return len(self._holdings)

    @property
    def any_card(self) -> Card:
        return next(iter(self._empty.values()))

    def cards_for(self, uuids: Uuids | None) -> Cards:
        """With those that the pod's lists of UUIDs exclude as closed."""
        if uuids is None:
            return self.cards
        return excluding(self.cards, (not uuids.accept(uuid) for uuid in self._empty))

    def add(self, pod: Pod, request: Request) -> None:
        try:
            self._holdings[pod.uid] = self._holding(pod, request)
        except ValueError as error:
            self.problems[pod.uid] = f"the annotation {hami.ALLOCATED} of pod {pod.key} {error}"
        vars(self).pop("cards", None)

    def remove(self, pod: Pod) -> None:
        self._holdings.pop(pod.uid, None)
        self.problems.pop(pod.uid, None)
        vars(self).pop("cards", None)

    def overfills(self, pod: Pod, request: Request) -> bool:
        """Whether the shares of a placed pod, which is not counted now, would overfill a card."""
        try:
            holding = self._holding(pod, request)
        except ValueError:
            return False
        return any(
            card.using(card.used.plus(holding[uuid])).is_overfull
            for uuid, card in zip(self._empty, self.cards.each, strict=True)
            if uuid in holding
        )

    def _holding(self, pod: Pod, request: Request) -> dict[str, Amounts]:
        """The most that the pod can use of each card at any time from now on."""
        running: dict[str, Amounts] = {}
        peak: dict[str, Amounts] = {}
        for consumer, shares in shares_of(pod, request):
            if consumer.init and pod.initialized:
                continue
            for share in shares:
                if share.uuid in self._empty:  # a card that has left the node is in nobody's way
                    amounts = _charge(self._empty[share.uuid], consumer, share)
                    total = running.get(share.uuid, _NOTHING).plus(amounts)
                    peak[share.uuid] = total.at_least(peak.get(share.uuid, _NOTHING))
                    if not consumer.init:
                        running[share.uuid] = total
        return peak


def as_registered(node: Node, count_name: str) -> Node:
    """The node without its lock and its cordons, and with every card healthy."""
    notes = {key: v for key, v in node.annotations.items() if key not in (hami.LOCK, hami.CORDON)}
    allocatable = dict(node.allocatable)
    with suppress(ValueError):
        if devices := hami.parse_register(notes.get(hami.REGISTER, "")):
            healthy = [msgspec.structs.replace(device, health=True) for device in devices]
            notes[hami.REGISTER] = msgspec.json.encode(healthy).decode()
            allocatable[count_name] = sum(device.count for device in devices)
    return msgspec.structs.replace(node, annotations=notes, allocatable=allocatable)


def shares_of(pod: Pod, request: Request) -> list[tuple[Consumer, list[hami.Share]]]:
    if hami.ALLOCATED not in pod.annotations:
        raise ValueError("is missing")
    try:
        entries = hami.parse_shares(pod.annotations[hami.ALLOCATED])
    except ValueError as error:
        raise ValueError(f"is malformed: {error}") from error
    consumers = list(request.consumers)
    if len(entries) < len(consumers):  # up to 2.8, HAMi gives init containers nothing
        inits = len(pod.spec.init_containers)
        consumers = [each for each in consumers if each.position >= inits] or consumers
    pairs = list(zip(consumers, entries, strict=False))
    if len(pairs) < len(consumers) or any(len(shares) < each.cards for each, shares in pairs):
        raise ValueError("names fewer cards than the pod asks for")
    return [(consumer, shares[: consumer.cards]) for consumer, shares in pairs]


def _charge(card: Card, consumer: Consumer, share: hami.Share) -> Amounts:
    ask, whole = consumer.ask, card.capacity
    memory, cores = share.memory or whole.memory, share.cores
    # For a container that names no memory, HAMi may have had a default of less than a whole card.
    if names_memory := ask.memory or ask.percentage:
        memory = max(memory, ask.memory_of(whole.memory))
    if names_memory or ask.cores < ALL_CORES:
        cores = max(cores, ask.cores)
    return Amounts(1, min(memory, whole.memory), min(cores, whole.cores))


def _empty_card(device: hami.Device, cordoned: bool) -> Card:
    mode = device.mode or "hami-core"
    closed = "cordoned" if cordoned else "in MIG mode" if mode == "mig" else ""
    capacity = Amounts(device.count, device.devmem, device.devcore)
    return Card(device.type, mode, device.numa, capacity, closed if device.health else "unhealthy")
