"""Finds the next move that brings running pods into line with a rule."""

from collections.abc import Iterable

from extender._engine.breaches import Breach
from extender._engine.engine import Engine
from extender._engine.excess import is_in_excess
from extender._engine.holds import leaving_for_holds
from extender._engine.rule import Rule
from extender._engine.steps import Steps
from extender._scheduling.room.moves.destination import destination_for
from extender._scheduling.room.moves.movable import BUSY, Movable
from extender._scheduling.room.moves.proposal import Proposal, Route, successor_of
from extender._scheduling.room.moves.room_search import NOWHERE

_MAX_DEAD_ENDS = 10  # in one breach


def find_repair(
    engine: Engine, rule: Rule, breaches: Iterable[Breach], movable: Movable
) -> Steps[Proposal | None]:
    """It ends early with None while `movable.unread` lists pods."""
    for breach in breaches:
        dead_ends = 0
        # The excess is the fewest that would do. Others are tried only if those cannot go at all.
        for index, listed in enumerate([*breach.excess, *breach.pods]):
            yield
            pod = engine.cache.placed.get(listed.uid)
            if pod is None or pod.terminating or not movable.allows(pod):
                if pod and index < len(breach.excess) and movable.objection(pod) == BUSY:
                    break
                continue
            if (whole := movable.with_spec(pod)) is None:
                movable.unread.append(pod)
                return None
            if not is_in_excess(engine, rule, whole, leaving_for_holds(engine.cache)):
                continue
            with engine.what_if(without=[pod.uid]):
                node = destination_for(engine, successor_of(whole, engine.now()), pack=False)
            if node is not None:
                return Proposal("repair", rule.name, [Route(whole, node)])
            movable.bar(pod, NOWHERE)
            if (dead_ends := dead_ends + 1) == _MAX_DEAD_ENDS:
                break
    return None
