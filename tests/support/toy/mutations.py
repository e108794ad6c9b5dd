"""Each takes one safeguard out of the extender, while its context is open."""

from unittest.mock import patch

from extender._engine import engine, holds
from extender._scheduling.pending.holds import HoldKeeper


def hold_gives_a_right_everywhere():
    def holds_that_yield(cache, pod, node_name):
        own = cache.holds.get(pod.uid)
        return holds.holds_that_yield(cache, pod, own.pod.node_name if own else node_name)

    return patch.object(engine, "holds_that_yield", holds_that_yield)


def free_room_goes_to_the_oldest():
    return patch.object(HoldKeeper, "_precedence", lambda _, r: (-r.pod.priority, r.pod.created))


def destination_is_not_held():
    """The successor is still sent there."""
    original = holds.holds_that_yield

    def holds_that_yield(cache, pod, node_name):
        yield from original(cache, pod, node_name)
        yield from (
            u
            for u, hold in cache.holds.items()
            if hold.kind == "successor" and u not in cache.placed
        )

    return patch.object(engine, "holds_that_yield", holds_that_yield)
