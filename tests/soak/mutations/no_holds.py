"""As a --plugin, this breaks the extender: no place is kept for a pod that is not bound yet."""

from extender import Plugin
from extender._cache.cluster import ClusterCache
from extender._scheduling.pending.choices import Choices


class NoHolds(Plugin):
    """No rule names it, but a --plugin file must have one."""


assert ClusterCache.set_hold  # after a rename, fail instead of patching nothing
assert Choices.is_settling
ClusterCache.set_hold = lambda self, uid, hold: None
Choices.is_settling = lambda self, pod: False
