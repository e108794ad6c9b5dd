"""Reads why a pod is pending out of kube-scheduler's message."""

import re

import msgspec

from extender._model.reasons import SIGNATURE


class Reason(msgspec.Struct, frozen=True):
    """Each node is counted under the first filter that refused it, and the rules come last."""

    text: str
    nodes: int | None = None
    rule: str | None = None
    filter: str | None = None


_PREAMBLE = re.compile(r"0/\d+ nodes are available: ")
_POST_FILTERS = re.compile(r"\. (preemption: |no new claims to deallocate|still not schedulable).*")
_RULE = re.compile(rf"{SIGNATURE} rule ([^:]+): (.*)")
_FILTERS = {
    "NodeResourcesFit": r"^Insufficient |^Too many pods",
    "TaintToleration": r"untolerated taint",
    "NodeUnschedulable": r"were unschedulable",
    "VolumeBinding": r"volume node affinity|PersistentVolume|persistent ?volume|free storage",
    "VolumeZone": r"no available volume zone",
    "NodeVolumeLimits": r"max volume count",
    "NodeAffinity": r"node affinity/selector|\[NodeAffinity\]",
    "InterPodAffinity": r"affinity rules",
    "PodTopologySpread": r"topology spread",
    "NodePorts": r"free ports",
    "DynamicResources": r"allocate all claims|resourceclaim",
    "SchedulingGates": r"scheduling gates",
}


def reasons_in(message: str) -> list[Reason]:
    """The rules first, and then by how many nodes each refused."""
    message = " ".join(message.split())
    if not (preamble := _PREAMBLE.match(message)):
        return [_reason(message, None)]
    listing = _POST_FILTERS.sub("", message[preamble.end() :]).removesuffix(".")
    reasons = []
    for entry in re.split(r"[,;] (?=\d+ )", listing):
        count, _, text = entry.partition(" ")
        reasons.append(_reason(text, int(count)) if count.isdecimal() else _reason(entry, None))
    return sorted(reasons, key=lambda each: (not each.rule, -(each.nodes or 0)))


def _reason(text: str, nodes: int | None) -> Reason:
    if match := _RULE.search(text):
        return Reason(match[2], nodes, rule=match[1])
    name = next((name for name, pattern in _FILTERS.items() if re.search(pattern, text)), None)
    return Reason(text.removeprefix("node(s) "), nodes, filter=name)
