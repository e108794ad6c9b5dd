"""The two ways in which a pod counts on a node before the watch shows it bound there."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from extender._model.pod import Pod

HoldKind = Literal[
    "shortlist", "turn", "claim", "return", "nomination", "eviction", "move", "successor"
]


@dataclass(eq=False)
class Reservation:
    """A bind that was accepted."""

    pod: Pod  # as if bound; its resourceVersion is the Binding's precondition
    since: float = 0
    confirmed: bool = False  # the watch has shown the pod on that node


class Successor(NamedTuple):
    """A pod that does not exist yet: the next new one of a controller."""

    controller: str  # its UID
    name: str = ""  # a StatefulSet's pod comes back under its own
    created_after: float = -math.inf

    def matches(self, pod: Pod) -> bool:
        is_sibling = pod.owner is not None and pod.owner.uid == self.controller
        return is_sibling and self.name in ("", pod.name) and pod.created > self.created_after


@dataclass(frozen=True, eq=False)
class Hold:
    """Room that is kept for a pod whose bind is still to come. No cap rests on it."""

    pod: Pod  # as if bound
    kind: HoldKind
    until: float
    victims: tuple[Pod, ...] = ()  # those that are leaving to make the room
    yields: bool = False  # to a pod of higher priority
    allocated: bool = False  # it includes something that a plugin gave the pod, such as cards
    successor: Successor | None = None  # who may take it over, if `pod` only stands in for that

    def sends_away_from(self, node_name: str) -> bool:
        return self.kind == "successor" and node_name != self.pod.node_name
