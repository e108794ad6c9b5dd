"""All that is remembered of one pending pod. It goes when the pod is bound or deleted."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from extender._engine.arrays.slots import NodeSet
from extender._engine.contention import Options
from extender._model.pod import Pod

_FRESH_OFFER = 4.0
_WAKE_GRACE_SECONDS = 3.0  # for how long a woken pod keeps its room from the next in line


class Passed(NamedTuple):
    """What filter leaves for bind, whose request carries no pod."""

    pod: Pod
    feasible: str
    reasons: str | None
    refusals: int
    nodes: NodeSet | None  # those that passed, if a rule in audit applies to the pod


@dataclass(eq=False, slots=True)
class Wait:
    """No node has been found for the pod."""

    since: float
    offer: NodeSet | None = None  # the nodes that the rules refused; None if we were not asked
    offered: int = 0  # how many those are
    is_sample: bool = False  # kube-scheduler may have stopped looking before the last node
    by_scheduler: bool = False  # kube-scheduler's own filters left no node to offer
    refused_at: float = 0.0
    refusals: int = 0
    refused_by: frozenset[str] = frozenset()  # the names of the rules
    alike: int = 0  # shared with the pods that were refused for the same
    contended: bool = False  # it had room, but had to wait for another pod's choice
    # The preemptions that we turned down: by node, the victims that kube-scheduler proposed.
    vetoed: Mapping[str, Sequence[str]] = field(default_factory=dict)
    blames_us: bool = False  # its condition shows our refusal
    woken_at: float = 0.0
    is_being_woken: bool = False
    unanswered: int = 0  # wake-ups since kube-scheduler last asked about it
    failed_patches: int = 0
    wake_error: str | None = None
    judged_at: float = 0.0  # by itself, and not through another pod that seems alike
    hint: str = ""  # the node outside the sample that kube-scheduler was last pointed at
    was_hint_offered: bool = False  # so kube-scheduler accepts that node, and the rules did not
    declined: frozenset[str] = frozenset()  # the hints that it tried, and refused
    declined_at: float = 0.0
    unusable: NodeSet | None = None  # the rules accepted these at its last turn, but not the model
    turn_until: float = 0.0  # of a turn that no refusal has ended
    chosen: str = ""  # the node that an eviction would open, once it has been offered again
    evict_after: float = 0.0
    failed_plans: int = 0  # of moves
    notes: dict[str, str] = field(default_factory=dict)  # on making room for it, by remedy

    @property
    def is_ours(self) -> bool:
        """Whether the rules have a part in it."""
        return not self.by_scheduler or bool(self.vetoed)

    @property
    def is_hint_spent(self) -> bool:
        return self.was_hint_offered or self.hint in self.declined

    @property
    def defies_model(self) -> bool:
        """Whether a hint has failed, so that no node outside its sample is sure to take it."""
        return self.is_sample and bool(self.declined)

    def is_due(self, now: float) -> bool:
        backoff = min(5 * 2 ** min(self.unanswered, 6), 300) if self.unanswered else 1
        return not self.is_being_woken and now - self.woken_at >= backoff

    def has_fresh_offer(self, now: float) -> bool:
        """Whether kube-scheduler's own filters can be trusted to pass the same nodes still."""
        return self.offer is not None and now - self.refused_at <= _FRESH_OFFER

    def is_about_to_fit(self, now: float) -> bool:
        return self.contended and self.has_fresh_offer(now)

    def is_in_line(self, now: float) -> bool:
        """A woken pod that does not come back stands aside until it is due again."""
        return not self.unanswered or now - self.woken_at <= _WAKE_GRACE_SECONDS or self.is_due(now)


@dataclass(eq=False, slots=True)
class Choice:
    """kube-scheduler is choosing, or has chosen, the place of the pod's volume or device."""

    first_since: float  # of a run of attempts, which together get one hold's time
    since: float
    passed: Options | None = None  # unless the choice was made before this process was asked
    shown: bool = False
    retry_at: float = 0
    earlier_messages: set[str] = field(default_factory=set)


class Promise(NamedTuple):
    """Our answer to the preempt verb, from which kube-scheduler picks one node."""

    since: float
    victims: Mapping[str, Sequence[str]]


class Nomination(NamedTuple):
    node: str
    until: float


@dataclass(eq=False, slots=True)
class PendingPod:
    pod: Pod  # the watch's copy, or a verb's until the watch has one
    is_seen: bool  # by the watch
    asked_at: float = 0.0  # when a verb last named it
    size: int = 0  # the bytes of the copy that came with a verb, while that is kept
    passed: Passed | None = None
    shortlist: Sequence[str] = ()  # the nodes that it was last sent to
    tries: Counter[str] | None = None  # how often it has come back from each
    denied_at: float | None = None  # when admission last refused its Binding
    wait: Wait | None = None
    choice: Choice | None = None
    promise: Promise | None = None
    nomination: Nomination | None = None
    evicting_until: float | None = None  # the most that its annotation can earn it

    def note_return(self) -> Mapping[str, int]:
        """It is being filtered. Returns how often it has come back from each node."""
        if self.shortlist:
            self.tries, self.shortlist = (self.tries or Counter()) + Counter(self.shortlist), ()
        return self.tries or {}


class Waiter(NamedTuple):
    """A record with its wait, which is still its own only while `is_current`."""

    record: PendingPod
    wait: Wait

    @property
    def pod(self) -> Pod:
        return self.record.pod

    @property
    def is_current(self) -> bool:
        return self.record.wait is self.wait
