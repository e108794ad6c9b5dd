"""The two ways in which a pod counts on a node before the watch shows it bound there."""

from dataclasses import dataclass
from typing import Literal

from extender._model.pod import Pod

HoldKind = Literal["shortlist", "turn", "claim", "nomination", "eviction"]


@dataclass(eq=False)
class Reservation:
    """A bind that was accepted."""

    pod: Pod  # as if bound; its resourceVersion is the Binding's precondition
    since: float = 0
    confirmed: bool = False  # the watch has shown the pod on that node


@dataclass(eq=False)
class Hold:
    """Room that is kept for a pod whose bind is still to come. No cap rests on it."""

    pod: Pod  # as if bound
    kind: HoldKind
    until: float
    victims: tuple[Pod, ...] = ()  # those that are leaving to make the room
    yields: bool = False  # to a pod of higher priority
