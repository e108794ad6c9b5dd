"""Keeps the place of a StatefulSet's pod while the pod is being replaced.

Its volumes tie it to that node or zone. If a waiting pod took the last slot there in the moment
between the pod's end and its successor's creation, the successor could never run.
"""

from extender._cache.placements import Hold, Successor
from extender._engine.engine import Engine
from extender._engine.holds import stand_in_for
from extender._model.pod import Pod

_SECONDS = 20.0


def hold_for_return(engine: Engine, departed: Pod) -> Hold | None:
    owner, cache = departed.owner, engine.cache
    if not (owner and owner.kind == "StatefulSet" and departed.footprint.disks):
        return None
    node = cache.nodes.get(departed.node_name)
    if node is None or node.unreachable or not engine.rules_for(departed):
        return None
    if any(each.uid == departed.uid for hold in cache.holds.values() for each in hold.victims):
        return None  # its room is another pod's
    successor = Successor(owner.uid, name=departed.name)
    until = engine.now() + _SECONDS
    return Hold(stand_in_for(departed), "return", until, yields=True, successor=successor)
