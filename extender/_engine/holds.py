"""Which holds count against which candidate."""

from collections.abc import Iterator

from extender._cache.cluster import ClusterCache
from extender._cache.placements import Hold
from extender._model.affinity import has_resources_for
from extender._model.node import Node
from extender._model.pod import Pod


def holds_that_yield(cache: ClusterCache, pod: Pod, node_name: str) -> Iterator[str]:
    """The UIDs of the pods whose holds do not count against this one."""
    own = cache.holds.get(pod.uid)
    for uid, hold in cache.holds.items():
        if uid not in cache.placed and _yields(cache, hold, pod, own, node_name):
            yield uid


def promised_victims(cache: ClusterCache, pod: Pod) -> list[str]:
    """The UIDs of other preemptors' victims. Their holds stand for them, so they count twice."""
    return [
        victim.uid
        for uid, hold in cache.holds.items()
        if uid != pod.uid and not (hold.yields and pod.priority > hold.pod.priority)
        for victim in hold.victims
    ]


def _yields(cache: ClusterCache, hold: Hold, pod: Pod, own: Hold | None, node_name: str) -> bool:
    if hold.yields and pod.priority > hold.pod.priority:
        return True
    if own is None:
        return False
    if own.kind == "claim":  # its volume cannot move, and any older hold was counted at its filter
        return hold.kind != "claim" and own.pod.node_name == node_name
    equal_nominees = own.kind == hold.kind == "nomination" and pod.priority == hold.pod.priority
    if equal_nominees and (pod.created, pod.uid) < (hold.pod.created, hold.pod.uid):
        return True
    # While its victims are there, a preemptor's room counts twice. That must not delay another
    # whose own victims have gone.
    is_preemptor = own.kind in ("nomination", "eviction")
    return is_preemptor and not _awaits_victims(cache, own) and _awaits_victims(cache, hold)


def _awaits_victims(cache: ClusterCache, hold: Hold) -> bool:
    return any(victim.uid in cache.placed for victim in hold.victims)


def crowds_out_preemptor(cache: ClusterCache, pod: Pod, node: Node) -> bool:
    """kube-scheduler does not know of our evictions, and would give the node's resources away."""
    held = [
        hold.pod
        for uid, hold in cache.holds.items()
        if hold.kind == "eviction" and hold.pod.node_name == node.name
        if uid in cache.registry.pods
    ]
    if not held:
        return False
    own = cache.holds.get(pod.uid)
    if own is not None and own.pod.node_name == node.name:
        return False
    return not has_resources_for(pod, node, {name for other in held for name in other.requests})
