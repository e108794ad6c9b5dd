"""As a --plugin, this breaks the extender: a move's destination is open to any other pod."""

from extender import Plugin
from extender._engine import engine


class NoDestinationHold(Plugin):
    """No rule names it, but a --plugin file must have one."""


def holds_that_yield(cache, pod, node_name, original=engine.holds_that_yield):
    yield from original(cache, pod, node_name)
    for uid, hold in cache.holds.items():
        if hold.kind == "successor" and uid not in cache.placed:
            yield uid


engine.holds_that_yield = holds_that_yield
