"""What can be told of the nodes that kube-scheduler did not offer.

It may have stopped looking before them, or have refused them for a reason that the model does not
know, such as an unbound volume or a profile's own affinity.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable

from extender._engine.engine import Engine
from extender._model.filters import Answer
from extender._model.node import Node
from extender._model.pod import Pod
from extender._model.reasons import SIGNATURE
from extender._scheduling.pending.record import Wait

LEAST_SAMPLE = 100  # kube-scheduler never stops looking before it has this many nodes
_MAX_MISSES, _MAX_MISSES_OF_A_KIND = 10, 3

_SUMMARY = re.compile(r"0/(\d{1,9}) nodes are available: (.*?)(?:\. |\.?$)")
_COUNT = re.compile(r"(?:^|, )(\d{1,9}) ")
# These plugins can give one node several reasons.
_OVERLAPPING = re.compile("Insufficient|Too many pods"), re.compile("[Vv]olume|storage")


def were_all_judged(message: str, offered: int) -> bool:
    """Whether a pod's condition, from our refusal of so many nodes, accounts for every node."""
    if not (summary := _SUMMARY.match(message)):
        return False
    _, *parts = _COUNT.split(summary[2])
    ours, theirs = 0, Counter[Hashable]()
    for count, reason in zip(map(int, parts[::2]), parts[1::2], strict=True):
        if reason.startswith(SIGNATURE):
            ours += count
        else:
            plugin = next((each for each in _OVERLAPPING if each.search(reason)), reason)
            theirs[plugin] = max(theirs[plugin], count)
    return ours == offered and ours + theirs.total() >= int(summary[1])


def worth_trying(engine: Engine, pod: Pod, wait: Wait, names: Iterable[str]) -> list[str]:
    """Of unoffered nodes. Hints that fail where the model sees no cause rule out their kind."""
    nodes = engine.cache.nodes
    names = [name for name in names if name in nodes and name not in wait.declined]
    if len(wait.declined) < _MAX_MISSES_OF_A_KIND:
        return names
    filters, declined = engine.filters(pod), filter(None, map(nodes.get, wait.declined))
    misses = Counter(_kind(node) for node in declined if filters.answer(node) is not Answer.NO)
    if misses.total() >= _MAX_MISSES:
        return []
    if barred := {kind for kind, count in misses.items() if count >= _MAX_MISSES_OF_A_KIND}:
        barred -= {_kind(nodes[name]) for name in engine.unpack(wait.offer) if name in nodes}
    return [name for name in names if not (barred and _kind(nodes[name]) in barred)]


def _kind(node: Node) -> Hashable:
    return frozenset(label for label in node.labels.items() if node.name not in label[1])
