"""Keeps the model of kube-scheduler's filters in step with the cache."""

from extender._cache.cluster import ClusterCache
from extender._cache.listener import Listener
from extender._model.filters import Cluster


class CachedCluster(Cluster, Listener):
    def __init__(self, cache: ClusterCache) -> None:
        registry = cache.registry
        super().__init__(
            cache.nodes,
            registry.pods,
            cache.namespaces,
            cache.dead,
            cache.nominated,
            registry.undecodable,
        )
