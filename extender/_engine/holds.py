"""Which holds count against which candidate.

While a preemptor's victims are still there, its room counts twice: once for them and once for it.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from extender._cache.cluster import ClusterCache
from extender._cache.placements import Hold, HoldKind
from extender._model.filters import Answer
from extender._model.pod import Pod

if TYPE_CHECKING:
    from extender._engine.engine import Engine

_UNANNOUNCED = ("eviction", "move", "successor")  # kube-scheduler knows nothing of these
_MADE_ROOM = ("nomination", *_UNANNOUNCED)


def hold_for(
    engine: "Engine",
    pod: Pod,
    node_name: str,
    kind: HoldKind,
    until: float,
    victims: Iterable[Pod] = (),
    *,
    yields: bool = False,
) -> Hold | None:
    """None if the pod cannot be allocated what it needs there, once the victims have gone."""
    victims = tuple(victims)
    with engine.what_if(without=[each.uid for each in victims]):
        if (assumed := engine.assume(pod, node_name)) is None:
            return None
    return Hold(assumed, kind, until, victims, yields, assumed.annotations is not pod.annotations)


def stand_in_for(pod: Pod) -> Pod:
    """The pod's successor, as far as it can be foreseen."""
    uid = stand_in_uid(pod.uid)
    return replace(pod, uid=uid, ready=False, terminating=False, deletion_deadline=None)


def stand_in_uid(uid: str) -> str:
    return f"{uid}/successor"


def leaving_for_holds(cache: ClusterCache) -> list[str]:
    """The UIDs of all the pods that some hold is waiting to see go."""
    return [victim.uid for hold in cache.holds.values() for victim in hold.victims]


def made_room(cache: ClusterCache, pod: Pod) -> Hold | None:
    """The pod's hold, if others had to leave for it."""
    hold = cache.holds.get(pod.uid)
    return hold if hold is not None and hold.kind in _MADE_ROOM else None


def promised_victims(cache: ClusterCache, pod: Pod) -> list[str]:
    """The UIDs of those that are leaving for other pods, whose holds stand for them."""
    return [
        victim.uid
        for uid, hold in cache.holds.items()
        if uid != pod.uid and not (hold.yields and pod.priority > hold.pod.priority)
        for victim in hold.victims
    ]


def holds_that_yield(cache: ClusterCache, pod: Pod, node_name: str) -> Iterator[str]:
    """The UIDs of the pods whose holds do not count against this one."""
    own = cache.holds.get(pod.uid)
    if own is not None and own.pod.node_name != node_name:
        own = None  # a hold gives a right to its own place, and to no other's
    for uid, hold in cache.holds.items():
        is_outranked = hold.yields and pod.priority > hold.pod.priority
        if (is_outranked or (own and _gives_way(cache, hold, own))) and uid not in cache.placed:
            yield uid


def _gives_way(cache: ClusterCache, hold: Hold, own: Hold) -> bool:
    pod, other = own.pod, hold.pod
    if own.kind == "claim":  # its volume cannot move, and any older hold was counted at its filter
        return hold.kind != "claim"
    equal_nominees = own.kind == hold.kind == "nomination" and pod.priority == other.priority
    if equal_nominees and (pod.created, pod.uid) < (other.created, other.uid):
        return True
    if own.allocated and hold.allocated and pod.node_name == other.node_name:
        return False  # or it could be given the other's cards
    # Room that counts twice must not delay a pod whose own victims have gone.
    is_free = own.kind in _MADE_ROOM and not _awaits_victims(cache, own)
    return is_free and _awaits_victims(cache, hold)


def _awaits_victims(cache: ClusterCache, hold: Hold) -> bool:
    return any(victim.uid in cache.placed for victim in hold.victims)


def crowded_nodes(engine: "Engine", pod: Pod, names: Collection[str]) -> list[str]:
    """Those that kube-scheduler would refuse the pod, if only it knew of the room that we made."""
    cache, counted = engine.cache, engine.cache.registry.pods
    held = [
        hold.pod
        for uid, hold in cache.holds.items()
        if hold.kind in _UNANNOUNCED and uid in counted and uid not in cache.placed
    ]
    if not held or pod.node_name or engine.exemption(pod):
        return []
    # Only anti-affinity reaches beyond a pod's own node.
    is_wide = any(each.footprint.anti_affinity for each in (pod, *held))
    suspects = set(names) if is_wide else {each.node_name for each in held}.intersection(names)
    if own := cache.holds.get(pod.uid):
        suspects.discard(own.pod.node_name)
    if closed := _closed(engine, pod, suspects):
        with engine.what_if(without=[each.uid for each in held]):
            closed -= _closed(engine, pod, closed)
    return sorted(closed)


def _closed(engine: "Engine", pod: Pod, names: Collection[str]) -> set[str]:
    if not names:
        return set()
    filters, nodes = engine.filters(pod), engine.cache.nodes
    return {name for name in names if name in nodes and filters.answer(nodes[name]) is Answer.NO}
