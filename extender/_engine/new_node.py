"""Whether the rules would accept a pod on a new node, and which labels that node must not have.

No plugin declares what its domains are, so they are found by trial: an empty copy of an existing
node is judged, and if it is refused, again with each of its labels changed.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from extender._engine.engine import Engine
from extender._model.filters import HOSTNAME
from extender._model.frozen import FrozenMap
from extender._model.node import Node
from extender._model.pod import Pod

_NEW = "kube-extender-new"
_ZONE, _INSTANCE_TYPE = "topology.kubernetes.io/zone", "node.kubernetes.io/instance-type"
_MAX_TEMPLATES, _MAX_VALUES = 30, 100

Requirements = list[dict[str, Any]]  # as in a node selector term


def requirements_for_new_node(
    engine: Engine, pod: Pod, names: Sequence[str]
) -> Requirements | None:
    """None if no new node like the named ones would help."""
    nodes = filter(None, map(engine.cache.nodes.get, names))
    # On a cloud, nodes of one instance type differ by some kilobytes of memory.
    kinds = {(n.labels.get(_INSTANCE_TYPE, n.allocatable), n.labels.get(_ZONE)): n for n in nodes}
    domain_keys: dict[str, Node] = {}  # each with a node that its change made acceptable
    useful: set[str] = set()  # this and the next are instance types
    useless: set[str] = set()
    for template in list(kinds.values())[:_MAX_TEMPLATES]:
        helps = _accepts(engine, pod, template, {})
        if not helps and (key := _domain_key(engine, pod, template)):
            domain_keys.setdefault(key, template)
            helps = True
        (useful if helps else useless).add(template.labels.get(_INSTANCE_TYPE, ""))
    if not useful:
        return None
    requirements: Requirements = []
    if too_small := sorted(useless - useful - {""}):
        requirements.append({"key": _INSTANCE_TYPE, "operator": "NotIn", "values": too_small})
    for key, template in sorted(domain_keys.items()):
        full = sorted({n.labels[key] for n in engine.cache.nodes.values() if key in n.labels})
        if len(full) <= _MAX_VALUES:  # with more, each node is taken to have its own
            full = [value for value in full if not _accepts(engine, pod, template, {key: value})]
        requirements.append({"key": key, "operator": "NotIn", "values": full})
        if not _accepts(engine, pod, template, {key: None}):
            requirements.append({"key": key, "operator": "Exists"})
    return requirements


def _domain_key(engine: Engine, pod: Pod, template: Node) -> str | None:
    """A label whose change satisfies the rules, and does not merely escape their nodeSelector."""
    selectors = [rule.spec.entry.match for rule in engine.rules_for(pod)]
    selecting = [match.node_selector for match in selectors if match and match.node_selector]
    for key in template.labels:
        changed = {**template.labels, key: _NEW}
        escapes = any(each.matches(template.labels) > each.matches(changed) for each in selecting)
        if not escapes and _accepts(engine, pod, template, {key: _NEW}):
            return key
    return None


def _accepts(engine: Engine, pod: Pod, template: Node, changes: Mapping[str, str | None]) -> bool:
    labels = {**template.labels, HOSTNAME: _NEW, **changes}
    kept = FrozenMap({key: value for key, value in labels.items() if value is not None})
    node = replace(
        engine.fresh_node(template), name=_NEW, uid="", labels=kept, draining=(), leaving=False
    )
    daemons = [replace(p, uid=f"{p.uid}/{_NEW}", node_name=_NEW) for p in template.pods if p.daemon]
    with engine.what_if(nodes=[node], pods=daemons):
        return engine.check(pod, _NEW) is None
