"""Keeps a pod off the nodes where it needs an allocation that no rule would make.

That holds whatever a rule's `match` and `mode`: the pod would fail there, and so would each of its
replacements. It also holds once the rule is gone, while kube-scheduler may still be configured to
ignore the plugin's resources.
"""

from collections.abc import Collection, Mapping, Sequence

from extender._engine.rule import Rule
from extender._model.node import Node
from extender._model.pod import Pod
from extender._model.reasons import Refusal


class Unallocated:
    def __init__(self, rules: Sequence[Rule], pod: Pod, unserved: Sequence[str]) -> None:
        """`unserved` are the resources of plugins that no rule uses."""
        self._pod = pod
        self._unserved = [name for name in unserved if pod.requests[name]]
        self._needed = [rule for rule in rules if rule.host.needs_allocation(pod)]
        self._serving = [rule for rule in self._needed if rule.allocates and rule.applies_to(pod)]

    def refusal(self, node: Node) -> Refusal | None:
        """No eviction would help, so it is not the refusal of a rule, though it names one."""
        for name in self._unserved:
            if not node.allocatable[name]:
                return Refusal(f"the node has no {name}, and no rule allocates it")
        served = {rule.spec.plugin for rule in self._serving if rule.host.governs(node)}
        for rule in self._needed:
            if rule.spec.plugin not in served and (
                reason := rule.host.filter_unallocated(self._pod, node)
            ):
                return Refusal(f"rule {rule.name}: {reason}")
        return None

    def refused(self, nodes: Mapping[str, Node], names: Sequence[str]) -> Collection[str]:
        """Those of the named nodes that have a refusal."""
        everywhere = {r.spec.plugin for r in self._serving if r.host.governs_all(nodes)}
        if not self._unserved and all(rule.spec.plugin in everywhere for rule in self._needed):
            return ()
        return [name for name in names if name in nodes and self.refusal(nodes[name])]
