"""As a --plugin, this breaks the extender: a new holder of the Lease binds from the view it has."""

from extender import Plugin
from extender._scheduling.binding.handover import Handover


class NoCatchUp(Plugin):
    """No rule names it, but a --plugin file must have one."""


async def take_over(self, unannounced, seen):
    pass


assert Handover.take_over  # after a rename, fail instead of patching nothing
Handover.take_over = take_over
