"""The reasons that kube-scheduler copies into a pod's condition. Each is constant.

All bear a signature, by which a later process finds the pods that this one refused.
"""

SIGNATURE = "kube-extender"

UNKNOWN_NODE = f"{SIGNATURE}: node is not known"
DRAINING_NODE = f"{SIGNATURE}: node is draining"
UNDECODABLE_POD = f"{SIGNATURE}: node has a pod that cannot be decoded"


def rule_reason(rule: str, text: str) -> str:
    return f"{SIGNATURE} rule {rule}: {text}"


def plugin_text(reason: str) -> str:
    """Only the plugin's own words."""
    return reason.partition(": ")[2]


def without_prefix(reason: str) -> str:
    return reason.removeprefix(SIGNATURE).lstrip(": ")


def mentions_refusal(message: str) -> bool:
    return f"{SIGNATURE} rule " in message or f"{SIGNATURE}: " in message
