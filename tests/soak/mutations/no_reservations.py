"""As a --plugin, this breaks the extender: a pod counts only once the watch shows it bound."""

import msgspec

from extender import Plugin
from extender._cache.cluster import ClusterCache, Reservation


class NoReservations(Plugin):
    """No rule names it, but a --plugin file must have one."""


def reserve(self, pod, node_name, now):
    return Reservation(msgspec.structs.replace(pod, node_name=node_name))


assert ClusterCache.reserve  # after a rename, fail instead of patching nothing
ClusterCache.reserve = reserve
