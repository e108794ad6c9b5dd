"""As a --plugin, this breaks the extender: a pod counts only once the watch shows it bound."""

from extender import Plugin
from extender._cache.cluster import ClusterCache
from extender._cache.placements import Reservation


class NoReservations(Plugin):
    """No rule names it, but a --plugin file must have one."""


def reserve(self, pod):
    return Reservation(pod)


assert ClusterCache.reserve  # after a rename, fail instead of patching nothing
ClusterCache.reserve = reserve
