"""Prefers the nodes that already hold the model a pod asks for, so that it starts sooner."""

from collections.abc import Hashable

import msgspec

from extender import Args, Node, Plugin, Pod, WatchFeed


class Spec(msgspec.Struct):
    models: frozenset[str] = frozenset()


class ModelCache(msgspec.Struct):
    """The part of the custom resource that the rule reads. The decoder skips the rest."""

    spec: Spec


class CachedModelArgs(Args):
    annotation: str = "example.com/model"


class CachedModel(Plugin[CachedModelArgs]):
    def __init__(self, args: CachedModelArgs) -> None:
        super().__init__(args)
        # Optional, because a preference is no reason to stop scheduling.
        self.caches = WatchFeed("example.com/v1", "modelcaches", into=ModelCache, required=False)

    def score(self, pod: Pod, node: Node) -> float:
        return 100 if self._model(pod) in self._cached(node) else 0

    def figures(self, pod: Pod, node: Node) -> str:
        return f"cached: {', '.join(sorted(self._cached(node))) or 'nothing'}"

    def shape(self, pod: Pod) -> Hashable:
        return self._model(pod)

    def _model(self, pod: Pod) -> str:
        return pod.annotations.get(self.args.annotation, "")

    def _cached(self, node: Node) -> frozenset[str]:
        cache = self.caches.get(node.name)
        return cache.spec.models if cache else frozenset()
