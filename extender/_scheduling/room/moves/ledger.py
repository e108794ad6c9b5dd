"""The moves under way, in the form that the binder Lease stores.

The evicted pod cannot carry that record, and the Lease is the one place that no tenant can write.
"""

from collections.abc import Mapping

import msgspec

from extender._cache.placements import Successor
from extender._model.frozen import Amounts, FrozenMap
from extender._model.pod import Owner, Pod
from extender._model.spec import EMPTY
from extender._model.wire import DECODE_ERRORS
from extender._scheduling.room.moves.movable import BUSY
from extender._scheduling.room.moves.proposal import Purpose

NOTE = "kube-extender/moves"
_MAX_TEXT = 2000  # of a pod's labels and annotations; the Lease has room for 256 KiB in all
_MAX_MOVES, _MAX_MOVED, _MAX_FAILED = 24, 500, 50


class _Stored(msgspec.Struct, rename="camel", omit_defaults=True, eq=False):
    pass


class Likeness(_Stored):
    """Enough of a successor to hold its place while neither it nor its predecessor exists."""

    owner: Owner
    scheduler_name: str
    priority: int
    requests: dict[str, int]
    limits: dict[str, int]
    labels: dict[str, str]
    annotations: dict[str, str]  # with what the plugins have allocated to it

    @classmethod
    def of(cls, pod: Pod) -> "Likeness":
        assert pod.owner
        amounts = dict(pod.requests), dict(pod.limits)
        texts = _shortest(pod.labels, _MAX_TEXT // 2), _shortest(pod.annotations, _MAX_TEXT)
        return cls(pod.owner, pod.scheduler_name, pod.priority, *amounts, *texts)


class Move(_Stored):
    pod: str  # namespace/name
    uid: str
    workload: str
    source: str
    node: str
    likeness: Likeness
    created_after: float = 0  # its successor is the first of its siblings to be created later
    evicted_at: float = 0  # stored before the eviction is sent
    successor: str = ""  # its UID, once it exists
    landed_at: float = 0
    deadline: float = 0  # for the successor to land

    @property
    def step(self) -> str:
        if self.landed_at:
            return "starting"
        return "evicted" if self.evicted_at else "held"

    def awaited(self) -> Successor:
        owner = self.likeness.owner
        name = self.pod.partition("/")[2] if owner.kind == "StatefulSet" else ""
        return Successor(owner.uid, name, self.created_after)

    def stand_in(self, predecessor: Pod | None) -> Pod:
        """As if it were bound."""
        like, (namespace, _, name) = self.likeness, self.pod.partition("/")
        pod = predecessor or Pod(
            namespace=namespace,
            name=name,
            uid=self.uid,
            labels=FrozenMap(like.labels),
            owner=like.owner,
            scheduler_name=like.scheduler_name,
            priority=like.priority,
            requests=Amounts(like.requests),
            limits=Amounts(like.limits),
            limits_or_requests=Amounts(like.requests | like.limits),
            spec=EMPTY,
        )
        annotations = FrozenMap({**pod.annotations, **like.annotations})
        return msgspec.structs.replace(pod, node_name=self.node, annotations=annotations)


class Plan(_Stored):
    purpose: Purpose
    rule: str
    moves: list[Move]  # those that are not over, in order
    deadline: float  # for the next step
    waiting: str = ""  # namespace/name
    waiting_uid: str = ""  # while room is still held for it
    node: str = ""
    victims: list[str] = []  # the UIDs that it waits for
    has_begun: bool = False


class Failure(_Stored):
    until: float
    reason: str
    owner: str = ""  # the UID of the failed pod's controller: in a Deployment, its revision


class Ledger(_Stored):
    plans: list[Plan] = []
    moved: dict[str, float] = {}  # by a successor's UID: until when it is not moved again
    failed: dict[str, Failure] = {}  # by workload

    @classmethod
    def decode(cls, text: str) -> "Ledger":
        try:
            return msgspec.json.decode(text, type=cls)
        except DECODE_ERRORS:
            return cls()

    def encode(self) -> str:
        is_empty = not (self.plans or self.moved or self.failed)
        return "" if is_empty else msgspec.json.encode(self).decode()

    @property
    def moves(self) -> list[Move]:
        return [move for plan in self.plans for move in plan.moves]

    @property
    def is_full(self) -> bool:
        is_busy = len(self.moves) >= _MAX_MOVES or len(self.moved) >= _MAX_MOVED
        return is_busy or len(self.failed) >= _MAX_FAILED

    def expire(self, now: float) -> None:
        self.moved = {uid: until for uid, until in self.moved.items() if until > now}
        self.failed = {name: each for name, each in self.failed.items() if each.until > now}

    def resting(self, rolling_out: Owner | None = None) -> dict[str, str]:
        """The workloads and the UIDs that are not to be moved, with why.

        A failure does not count against the rollout of another revision, which may be the fix.
        """
        failed = (
            workload
            for workload, failure in self.failed.items()
            if rolling_out is None or failure.owner in ("", rolling_out.uid)
        )
        return (
            dict.fromkeys(self.moved, "the pod has only just been moved")
            | dict.fromkeys(failed, "a move of the workload has failed in the last hour")
            | dict.fromkeys((move.workload for move in self.moves), BUSY)
        )


def _shortest(texts: Mapping[str, str], room: int) -> dict[str, str]:
    kept = {}
    for key, value in sorted(texts.items(), key=lambda each: len(each[1])):
        if (room := room - len(key) - len(value)) >= 0:
            kept[key] = value
    return kept
