"""The gauges: by model, by node, by namespace, and by card under the names that HAMi gives them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from extender import Gauge
from extender._plugins.gpu_share.cards import free_portion
from extender._plugins.gpu_share.fragmentation import Mix, unusable
from extender._plugins.gpu_share.ledger import Ledger
from extender._plugins.gpu_share.quotas import Quotas

_MIB = 2**20
_BY_MODEL = {
    "gpu_cards": "Cards that the nodes have registered.",
    "gpu_allocated_cards": "Capacity that pods hold: of each card, its memory or its cores.",
    "gpu_fragmented_cards": "Free capacity that a pod drawn from the present mix could not use.",
    "gpu_closed_cards": "Cards that take no new pod: unhealthy, cordoned, or with unknown use.",
}
_OTHERS = {
    "gpu_malformed_nodes": "Nodes whose GPUs a bad annotation has closed.",
    "gpu_unhealthy_cards": "Cards that the device plugin reports as unhealthy.",
    "gpu_vanished_cards": "Cards that pods hold, and that their node no longer lists.",
    "gpu_namespace_memory_bytes": "GPU memory that a namespace's pods hold.",
    "gpu_namespace_cores": "GPU cores that a namespace's pods hold, 100 to a card.",
    "gpu_quota_used": "What counts against a ResourceQuota, in MiB or in cores.",
    "gpu_quota_allowed": "What a ResourceQuota allows, in MiB or in cores.",
    "hami_gpu_memory_limit_bytes": "The card's memory.",
    "hami_gpu_memory_allocated_bytes": "The card's memory that pods hold.",
    "hami_gpu_core_allocated_ratio": "The card's cores that pods hold, from 0 to 100.",
    "hami_gpu_shared_count": "Containers on the card.",
    "hami_node_gpu_memory_allocated_ratio": "The card's memory that pods hold, from 0 to 1.",
}


def by_model(ledgers: Collection[Ledger], mix: Mix) -> Iterator[Gauge]:
    totals: dict[str, Counter[str]] = {}
    for ledger in ledgers:
        node = ledger.node
        short_of_cpu = mix.short_of_cpu(node.allocatable["cpu"] - node.requests["cpu"])
        for card, count in Counter(ledger.cards.each).items():
            allocated, closed = card.portion(card.used), bool(card.closed or ledger.problems)
            usable = (free_portion(card) - unusable(mix, card)) * (1 - short_of_cpu)
            values = 1, allocated, 0 if closed else 1 - allocated - usable, closed
            totals.setdefault(card.model, Counter()).update(
                {name: count * value for name, value in zip(_BY_MODEL, values, strict=True)}
            )
    for model, total in totals.items():
        for name, meaning in _BY_MODEL.items():
            yield Gauge(name, meaning, round(total[name], 3), {"model": model})


def faults(ledgers: Collection[Ledger], vanished: Iterable[tuple[str, str]]) -> Iterator[Gauge]:
    """`vanished` are nodes and UUIDs."""
    yield _gauge("gpu_malformed_nodes", sum(bool(ledger.problems) for ledger in ledgers), {})
    lost = Counter(node for node, _ in vanished)
    for ledger in ledgers:
        if ledger.devices or ledger.node.name in lost:
            labels = {"node": ledger.node.name}
            yield _gauge("gpu_unhealthy_cards", sum(not d.health for d in ledger.devices), labels)
            yield _gauge("gpu_vanished_cards", lost[ledger.node.name], labels)


def by_namespace(quotas: Quotas) -> Iterator[Gauge]:
    # Prometheus gives the label `namespace` to the extender's own.
    for namespace, used in quotas.used_by_namespace():
        labels = {"pod_namespace": namespace}
        yield _gauge("gpu_namespace_memory_bytes", used.memory * _MIB, labels)
        yield _gauge("gpu_namespace_cores", used.cores, labels)
    for use in quotas.all_uses():
        labels = {"pod_namespace": use.namespace, "quota": use.quota, "resource": use.resource}
        yield _gauge("gpu_quota_used", use.used, labels)
        yield _gauge("gpu_quota_allowed", use.hard, labels)


def by_card(ledgers: Collection[Ledger]) -> Iterator[Gauge]:
    for ledger in ledgers:
        for device, card in zip(ledger.devices, ledger.cards.each, strict=True):
            labels = {
                "node": ledger.node.name,
                "device_uuid": device.id,
                "device_index": str(device.index),
                "device_type": device.type,
                "zone": "vGPU",
            }
            slots, memory, cores = card.used
            with_cores = labels | {"device_cores": str(device.devcore)}
            yield _hamis("hami_gpu_memory_limit_bytes", device.devmem * _MIB, labels)
            yield _hamis("hami_gpu_memory_allocated_bytes", memory * _MIB, with_cores)
            yield _hamis("hami_gpu_core_allocated_ratio", cores, labels)
            yield _hamis("hami_gpu_shared_count", slots, labels)
            if device.devmem:
                yield _hamis("hami_node_gpu_memory_allocated_ratio", memory / device.devmem, labels)


def _gauge(name: str, value: float, labels: dict[str, str]) -> Gauge:
    return Gauge(name, _OTHERS[name], value, labels)


def _hamis(name: str, value: float, labels: dict[str, str]) -> Gauge:
    return Gauge(name, _OTHERS[name], value, labels, foreign=True)
