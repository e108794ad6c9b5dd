"""A pod's volumes. Only those that are bound, or that tie it to no node, are known."""

from collections.abc import Callable, Iterator, Sequence

from extender._model.filters.answer import Objection, no, unknown
from extender._model.filters.node_affinity import HOSTNAME, Terms, matches_terms
from extender._model.node import Node
from extender._model.pod import Pod

# No filter reads these, but for the two kinds of claim. Disks that are named in the pod conflict.
_KNOWN_FIELDS = frozenset(
    {"name", "persistentVolumeClaim", "ephemeral", "configMap", "secret", "projected", "csi", "nfs"}
    | {"downwardAPI", "emptyDir", "hostPath", "image", "gitRepo", "cephfs", "glusterfs"}
)
_INLINE = unknown("the pod names a disk without a claim")
_UNBOUND = unknown("a volume claim of the pod is not known to be bound and free")
_ELSEWHERE = no("a volume of the pod cannot be reached from the node")
_RENAMED = unknown("older versions of Kubernetes take a volume's host name for a node's name")
_ATTACH_LIMIT = unknown("the node may be at its limit of attached volumes")


class Volumes:
    def __init__(
        self, pod: Pod, terms: Sequence[Terms] | None, attach_limit: Callable[[str], float]
    ) -> None:
        self._pod, self._terms, self._attach_limit = pod, terms, attach_limit
        self._is_inline = any(not each.keys() <= _KNOWN_FIELDS for each in pod.spec.volumes)
        self._names_host = any(
            expression.get("key") == HOSTNAME
            for each in terms or ()
            for term in each
            for expression in term.get("matchExpressions") or ()
        )

    def objections(self, node: Node) -> Iterator[Objection]:
        if self._is_inline:
            yield _INLINE
        if self._terms is None:
            yield _UNBOUND
        elif not all(matches_terms(each, node) for each in self._terms):
            yield _ELSEWHERE
        elif self._names_host and node.labels.get(HOSTNAME) != node.name:
            yield _RENAMED
        elif self._pod.footprint.disks:
            # An upper bound: pods may share a volume, and each driver has a limit of its own.
            others = sum(each.footprint.disks for each in node.pods if each.uid != self._pod.uid)
            if others + self._pod.footprint.disks > self._attach_limit(node.name):
                yield _ATTACH_LIMIT
