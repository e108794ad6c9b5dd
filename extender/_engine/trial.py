"""Asks one rule about pods that are already placed, as if each arrived now."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress

from extender._engine.engine import Engine
from extender._engine.rule import Rule
from extender._framework.plugin import overrides
from extender._model.pod import Pod
from extender._model.reasons import Refusal

Whole = Callable[[Pod], Pod | None]  # the pod with its whole spec, if that is at hand


def missing_data(rule: Rule) -> str | None:
    """Why the rule cannot be tried. What a stale feed says must never have a pod moved."""
    for name, feed in rule.host.feeds.items():
        if reason := feed._status().not_ready_reason:
            return rule.silence or f"waiting for its feed {name}: {reason}"
    return None


class Trial:
    """Its verdicts are for pods that `current` has returned since the last await.

    A placed pod lacks most of its spec, so a sound plugin may raise until `whole` supplies it. That
    is not logged.
    """

    def __init__(self, engine: Engine, rule: Rule, whole: Whole = lambda pod: None) -> None:
        self.whole = whole
        self.rule, self._host, self._plugin = rule, rule.host, rule.host.plugin
        self._engine, self._cache = engine, engine.cache

    @property
    def is_local(self) -> bool:
        """Whether the plugin means its verdicts to depend on one domain alone."""
        plugin = self.rule.spec.plugin
        return overrides(plugin, "shape") and not overrides(plugin, "group")

    def current(self, pod: Pod) -> Pod | None:
        """The pod as it is now, if it is placed and the rule holds it to account."""
        counted = self._cache.registry.pods.get(pod.uid)
        if counted is None or pod.uid not in self._cache.placed or not self._host.matches(counted):
            return None
        node = self._cache.nodes.get(counted.node_name)
        if node is None or node.leaving or not self._host.governs(node):
            return None
        if counted.decode_error or self._engine.exemption(counted):
            return None
        return self.whole(counted) or counted

    def holds_on(self, nodes: Collection[str]) -> list[str]:
        """A hold counts like a pod, often beside the victim that it replaces. It breaks nothing."""
        held = (hold.pod for hold in self._cache.holds.values())
        return [p.uid for p in held if p.node_name in nodes and p.uid not in self._cache.placed]

    @contextmanager
    def without(self, uids: Iterable[str]) -> Iterator[None]:
        """A what-if that only this rule is told of, so that its cost is that of one rule."""
        registry = self._cache.registry
        listeners, registry.listeners = registry.listeners, (self._host,)
        self._host.begin_what_if()
        lifted = [pod for uid in uids if (pod := registry.put(uid, None))]
        try:
            yield
        finally:
            for pod in reversed(lifted):
                registry.put(pod.uid, pod)
            self._host.end_what_if()
            registry.listeners = listeners

    def objection(self, pod: Pod) -> Refusal | None:
        """To the pod on its own node, with whatever counts there now, which may be itself."""
        try:
            reason = self._plugin.filter_placed(pod, self._cache.nodes[pod.node_name])
        except (Exception, SystemExit):
            return self.rule.failure
        if reason is None:
            return None
        return (
            Refusal(reason, self.rule.name)
            if reason and isinstance(reason, str)
            else self.rule.failure
        )

    def refuses(self, pod: Pod) -> bool:
        """Whether the rule would keep the pod from its own node. A failure is no verdict."""
        with self.without([pod.uid]):
            objection = self.objection(pod)
        return objection is not None and not objection.plugin_failed

    def offence(self, pod: Pod) -> tuple[Refusal, str | None] | None:
        """The objection and its figures, if the pod is part of the cause.

        It is if the figures differ with and without it, or there are none. So a node that is merely
        full, or closed by others, has no offenders.
        """
        with self.without([pod.uid]):
            if (objection := self.objection(pod)) is None:
                return None
            figures = self.figures(pod)
        is_cause = figures is None or objection.plugin_failed or figures != self.figures(pod)
        return (objection, figures) if is_cause else None

    def figures(self, pod: Pod) -> str | None:
        return self._host.figures(pod, self._cache.nodes[pod.node_name])

    def tally(self, pod: Pod) -> str | None:
        with suppress(Exception, SystemExit):
            tally = self._plugin.tally(pod, self._cache.nodes[pod.node_name])
            return None if tally is None else str(tally)
        return None

    def shape(self, pod: Pod) -> Hashable | None:
        return _key(self._plugin.shape, pod)

    def group(self, pod: Pod) -> Hashable | None:
        return _key(self._plugin.group, pod)


def _key(method: Callable[[Pod], Hashable | None], pod: Pod) -> Hashable | None:
    with suppress(Exception, SystemExit):
        hash(key := method(pod))
        return key
    return None
