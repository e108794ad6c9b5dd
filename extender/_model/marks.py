"""The annotations that keep autoscalers from evicting a pod, and which of them are ours."""

from collections.abc import Mapping

OURS = "kube-extender/protected"  # lists the keys that we wrote
_MARKS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}

Annotations = Mapping[str, str]


def to_add(annotations: Annotations) -> dict[str, str]:
    """A key that is there already stays as it is, whatever its value."""
    missing = {key: value for key, value in _MARKS.items() if key not in annotations}
    return missing and missing | {OURS: ",".join(sorted([*missing, *_ours(annotations)]))}


def to_remove(annotations: Annotations) -> dict[str, None]:
    return dict.fromkeys([OURS, *_ours(annotations)]) if OURS in annotations else {}


def author_forbids_eviction(annotations: Annotations) -> bool:
    return any(
        annotations.get(key) == value and key not in _ours(annotations)
        for key, value in _MARKS.items()
    )


def author_allows_eviction(annotations: Annotations) -> bool:
    return any(annotations.get(key, value) != value for key, value in _MARKS.items())


def _ours(annotations: Annotations) -> list[str]:
    """A mark whose value someone has changed is theirs from then on."""
    listed = annotations.get(OURS, "").split(",")
    return [key for key, value in _MARKS.items() if key in listed and annotations.get(key) == value]
