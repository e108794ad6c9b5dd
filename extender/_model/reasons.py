"""The reasons that kube-scheduler copies into a pod's condition. Each is constant.

All bear a signature, by which a later process finds the pods that this one refused.
"""

import msgspec

SIGNATURE = "kube-extender"


class Refusal(msgspec.Struct, frozen=True, gc=False):
    text: str
    rule: str | None = None  # None if it holds under any policy, and no eviction would help
    plugin_failed: bool = False

    @property
    def summary(self) -> str:
        return f"rule {self.rule}: {self.text}" if self.rule else self.text

    def __str__(self) -> str:
        return f"{SIGNATURE}{' ' if self.rule else ': '}{self.summary}"


UNKNOWN_NODE = Refusal("node is not known")
DRAINING_NODE = Refusal("node is draining")
UNDECODABLE_POD = Refusal("node has a pod that cannot be decoded")
HELD_FOR_PREEMPTOR = Refusal("the room is held for a pod that others were evicted for")
SENT_ELSEWHERE = Refusal("the pod is being moved to another node")
CONTENDED = Refusal("waiting until another pod's volume or device is placed")


def is_schedulers_refusal(message: str) -> bool:
    """Whether kube-scheduler's own filters left no node to offer."""
    return message.startswith("0/") and not mentions_refusal(message)


def mentions_refusal(message: str) -> bool:
    return f"{SIGNATURE} rule " in message or f"{SIGNATURE}: " in message
