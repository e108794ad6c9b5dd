"""A rule's groups of pods, which span nodes: who is in each, and when it last changed."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import count

from extender._model.pod import Pod

# Groups share a fixed number of generations, so none has to be forgotten when its last pod goes.
# A collision only outdates a verdict early.
_BUCKETS = 4093


class Groups:
    def __init__(
        self, group_of: Callable[[Pod], Hashable | None], counted: Callable[[], Iterable[Pod]]
    ) -> None:
        self._group_of, self._counted = group_of, counted
        self._members: dict[Hashable, dict[str, Pod]] | None = None  # listed when first asked for
        self._generations: dict[int, int] = {}  # by bucket; no value comes twice
        self._serial = count(1)
        self._checkpoints: list[dict[int, int]] = []

    def members(self, group: Hashable) -> list[Pod]:
        if self._members is None:
            self._members = defaultdict(dict)
            for pod in self._counted():
                if (own := self._group_of(pod)) is not None:
                    self._members[own][pod.uid] = pod
        return list(self._members.get(group, {}).values())

    def generation(self, group: Hashable) -> int:
        return self._generations.get(hash(group) % _BUCKETS, 0)

    def add(self, pod: Pod) -> None:
        if (group := self._outdate(pod)) is not None and self._members is not None:
            self._members[group][pod.uid] = pod

    def remove(self, pod: Pod) -> None:
        if (group := self._outdate(pod)) is not None and self._members is not None:
            self._members[group].pop(pod.uid, None)
            if not self._members[group]:
                del self._members[group]

    def regroup(self) -> None:
        """A feed has changed, and any pod's group may have with it."""
        self._members = None

    def checkpoint(self) -> None:
        self._checkpoints.append({})

    def roll_back(self) -> None:
        self._generations |= self._checkpoints.pop()

    def abandon_checkpoints(self) -> None:
        for saved in self._checkpoints:
            saved.clear()

    def _outdate(self, pod: Pod) -> Hashable | None:
        if (group := self._group_of(pod)) is not None:
            bucket = hash(group) % _BUCKETS
            if self._checkpoints:
                self._checkpoints[-1].setdefault(bucket, self._generations.get(bucket, 0))
            self._generations[bucket] = next(self._serial)
        return group
